"""Finding, fingerprinting and safely writing files."""

import csv
import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from facetell.errors import DiskFullError, MissingError, UnreadableError

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA = re.compile(r"'*[-+=@\t\r]")
_SKETCH_BYTES = 16_384


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file when the disk is full, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise DiskFullError(f"{path}: {os.strerror(error.errno)}. Make room, and run the same command again") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a scratch path that replaces `path` once the block has finished without error."""
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            scratch.replace(path)
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            scratch.unlink()


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a file name as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """The reverse of `as_text`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def copy(source: Path, target: Path) -> None:
    with atomic(target) as scratch:
        shutil.copyfile(source, scratch)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*values: Any) -> str:
    """A short name that changes when any of the values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def stamp(path: Path) -> tuple[int, int] | None:
    """What tells a changed file from the one seen before, without reading it. None for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def sketch(path: Path) -> str:
    """Tells a changed file from a copy, whose stamp may differ too, by its size and a piece from its middle."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - _SKETCH_BYTES, 0) // 2)
        return fingerprint(size, hashlib.sha256(file.read(_SKETCH_BYTES)).hexdigest())


def require_content(path: Path) -> None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise MissingError(path, "no such file") from None
    except OSError as error:
        raise UnreadableError(path, f"cannot open it: {error.strerror}") from None
    if stat.S_ISREG(status.st_mode) and status.st_size == 0:
        raise UnreadableError(path, "the file is empty")
