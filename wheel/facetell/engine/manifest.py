"""A bundle's manifest: its runs, and the hash of every file."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from facetell import __version__
from facetell.errors import FacetellError
from facetell.files import sha256, write_json

FORMAT = 1
MANIFEST_FILE = "facetell-bundle.json"


def write_manifest(folder: Path, runs: Sequence[str], files: Iterable[Path]) -> None:
    hashes = {path.name: sha256(path) for path in sorted(files)}
    write_json(folder / MANIFEST_FILE, {"format": FORMAT, "facetell": __version__, "runs": runs, "hashes": hashes})


def run_files(path: Path) -> list[Path]:
    """The runs of a bundle, or the path itself if it is not one. Each run goes on to check its own weights."""
    file = path / MANIFEST_FILE
    if not file.is_file():
        return [path]
    try:
        manifest = json.loads(file.read_bytes())
        if manifest["format"] > FORMAT:
            raise FacetellError(f"{file}: this bundle needs a newer facetell")
        for name in manifest["runs"]:
            if not (path / name).is_file() or sha256(path / name) != manifest["hashes"][name]:
                raise FacetellError(f"{path / name}: missing, or changed since the bundle was made")
        return [path / name for name in manifest["runs"]]
    except (ValueError, KeyError, TypeError) as error:
        raise FacetellError(f"{file}: damaged ({error!r})") from None
