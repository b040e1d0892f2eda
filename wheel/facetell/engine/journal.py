"""A file of finished work that survives a kill, so that a rerun does only what is left."""

import glob
import json
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from facetell import ranks
from facetell.files import atomic, writing


def resume(path: Path, keys: Container[str]) -> dict[str, Any]:
    """Together: the last value recorded for each of the keys, by any rank. All else is dropped from the file."""
    return ranks.gathered(_compacted(path, keys) if ranks.is_leader() else {})[0]


def record(path: Path, key: str, value: Any) -> None:
    # A file for each rank, since appending over a network file system is not atomic.
    own = path if ranks.is_leader() else path.with_name(f"{path.name}.rank{ranks.rank()}")
    with writing(own), own.open("a") as file:
        file.write(json.dumps([key, value]) + "\n")


def _compacted(path: Path, keys: Container[str]) -> dict[str, Any]:
    values, of_others = {}, sorted(path.parent.glob(glob.escape(path.name) + ".rank*"))
    for file in filter(Path.exists, (path, *of_others)):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill may have torn the last line
                key, value = json.loads(line)
                if key in keys:
                    values[key] = value
    with atomic(path) as scratch:
        scratch.write_text("".join(json.dumps(pair) + "\n" for pair in values.items()))
    for file in of_others:
        file.unlink()
    return values
