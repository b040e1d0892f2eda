"""A file of finished work that survives a kill, so that a rerun does only what is left."""

import glob
import json
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from facetell import ranks
from facetell.files import atomic, writing


def resume(path: Path, keys: Container[str]) -> dict[str, Any]:
    """Together: the last value recorded for each of the keys, by any rank."""
    return ranks.gathered({key: value for key, value in _entries(path) if key in keys} if ranks.is_leader() else {})[0]


def record(path: Path, key: str, value: Any) -> None:
    # A file for each rank, since appending over a network file system is not atomic.
    own = path if ranks.is_leader() else path.with_name(f"{path.name}.rank{ranks.rank()}")
    with writing(own), own.open("a") as file:
        file.write(f"\n{json.dumps([key, value])}\n")  # on a new line, even after one that a kill has torn


def prune(path: Path, keys: Container[str]) -> None:
    """Drop all other entries. For a job that has succeeded, since one that fails may be followed by the earlier one."""
    if ranks.is_leader() and (parts := _parts(path)):
        with atomic(path) as scratch, scratch.open("w") as file:
            file.writelines(f"{json.dumps(entry)}\n" for entry in _entries(path) if entry[0] in keys)
        for part in set(parts) - {path}:
            part.unlink()


def _parts(path: Path) -> list[Path]:
    return [*filter(Path.exists, [path]), *sorted(path.parent.glob(glob.escape(path.name) + ".rank*"))]


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    for part in _parts(path):
        with part.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):
                    key, value = json.loads(line)
                    yield key, value
