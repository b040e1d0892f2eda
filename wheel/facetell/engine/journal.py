"""A file of finished work that survives a kill, so that a rerun does only what is left."""

import json
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from facetell.files import atomic


def resume(path: Path, keys: Container[str]) -> dict[str, Any]:
    """The last value recorded for each of the keys. All else is dropped from the file."""
    values = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError, TypeError):  # a kill may have torn the last line
            key, value = json.loads(line)
            if key in keys:
                values[key] = value
    with atomic(path) as scratch:
        scratch.write_text("".join(json.dumps(pair) + "\n" for pair in values.items()))
    return values


def record(path: Path, key: str, value: Any) -> None:
    with path.open("a") as file:
        file.write(json.dumps([key, value]) + "\n")
