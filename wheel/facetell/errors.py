"""The errors that facetell raises on purpose."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

_MOST_CHOICES = 50


class FacetellError(Exception):
    """A problem that the user can fix. The message says what it is."""


class DiskFullError(FacetellError, OSError):
    """A file could not be written. What was there before is whole."""


class ItemError(FacetellError):
    """A problem with one input file. A job over many files reports it and goes on."""

    status = "error"

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class UnreadableError(ItemError):
    status = "unreadable"


class MissingError(UnreadableError):
    status = "missing"


class NoFaceError(ItemError):
    status = "no_face"


# Any other status is of a failure that the user may mend without changing the file, so it is never remembered.
FINAL_STATUSES = ("ok", NoFaceError.status)


def unknown(kind: str, name: str, known: Iterable[str]) -> FacetellError:
    """The error for a misspelt name, which points to the nearest right one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0)[0]
    listed = f" Choose from {', '.join(choices)}" if len(choices) <= _MOST_CHOICES else ""
    return FacetellError(f"unknown {kind} {name!r}: did you mean {nearest!r}?{listed}")


def named(names: Collection[str], most: int = 10) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(islice(names, most)) + rest
