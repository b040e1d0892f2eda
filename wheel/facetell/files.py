"""Hashing files, and writing them atomically."""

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

from facetell.errors import DiskFullError, FacetellError, MissingError, UnreadableError
from facetell.lazy import LazyModule

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA = re.compile(r"'*[-+=@\t\r]")
_HASHED_BYTES = 16_384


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


@contextmanager
def versioned_json(path: Path, newest: int) -> Iterator[dict[str, Any]]:
    """The fields of a stored format's JSON file. A field that the block misses or rejects means that it is damaged."""
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored.pop("format")) > newest:
            raise FacetellError(f"{path}: format {version} needs a newer facetell")
        yield stored
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FacetellError(f"{path}: damaged ({type(error).__name__}: {error})") from None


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


def allow_in_tables(names: str) -> None:
    """Let pandas hold these file names. Where Arrow is installed it stores text in that, which takes only UTF-8."""
    if re.search(r"[\udc80-\udcff]|\\udc[89a-f]", names):  # bytes that are not UTF-8, as Python and JSON escape them
        LazyModule("pandas").set_option("mode.string_storage", "python")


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
    """A file's size and modification time, which show a change without reading it. None for a missing file.

    For a folder, they are summed over it and all that lies directly in it.
    """
    try:
        status = path.stat()
        parts = [status, *(own.lstat() for own in path.iterdir())] if stat.S_ISDIR(status.st_mode) else [status]
    except OSError:
        return None
    return sum(part.st_size for part in parts), sum(part.st_mtime_ns for part in parts)


def partial_hash(path: Path) -> str:
    """A hash of the size and of a piece from the middle. Unlike the stamp, it is the same for a copy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - _HASHED_BYTES, 0) // 2)
        return fingerprint(size, hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest())


def require_content(path: Path) -> None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise MissingError(path, "no such file") from None
    except OSError as error:
        raise UnreadableError(path, f"cannot open it: {error.strerror}") from None
    if stat.S_ISREG(status.st_mode) and status.st_size == 0:
        raise UnreadableError(path, "the file is empty")
