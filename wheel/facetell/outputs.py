"""The one rule for every output: write into a new or empty place, or over what facetell made for the same purpose.

A folder is known by a hidden marker in it, and a file by a hidden receipt beside it that holds its hash.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from facetell import files, ranks
from facetell.errors import FacetellError

_MARKER = ".facetell-"
# A copy may lose hidden files, so a stored format is also known by the file that describes it, and by its fields.
_DESCRIPTIONS = {
    "run.json": ("run", {"format", "task", "settings", "models"}),
    "cache.json": ("cache", {"format", "detector", "frames", "crop_margin"}),
    "facetell-bundle.json": ("bundle", {"format", "runs", "hashes"}),
    "blend.json": ("blend", {"format", "runs"}),
    "kernel-metadata.json": ("kernel", {"code_file", "dataset_sources"}),
}


def purpose_of(folder: Path, names: Iterable[str] | None = None) -> str | None:
    """What facetell made the folder for, or None. `names` are its files, where the caller has listed them."""
    for name in os.listdir(folder) if names is None else names:  # noqa: PTH208
        if name.startswith(_MARKER):
            return name.removeprefix(_MARKER)
        if name == "survey.journal":
            return "cache"
        if name in _DESCRIPTIONS:
            purpose, fields = _DESCRIPTIONS[name]
            if fields <= set(_stored(folder / name)) and (purpose != "kernel" or _holds_our_notebook(folder)):
                return purpose
    return None


def check_folder(folder: Path, purpose: str) -> None:
    """Raise unless the folder is new, empty but for hidden files and facetell's own folders, or made for this."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise FacetellError(f"{folder}: a file is in the way of the {purpose} folder. Choose another place")
    if (made_for := purpose_of(folder)) not in (None, purpose):
        raise FacetellError(f"{folder} is a {made_for} folder, not a {purpose} folder. Choose a new or empty one")
    for entry in () if made_for else sorted(folder.iterdir()):
        if not (entry.name.startswith(".") or (entry.is_dir() and purpose_of(entry) in ("run", "cache"))):
            raise FacetellError(f"{folder} holds {entry.name}, which is no part of a {purpose}. Choose an empty folder")


def claim_folder(folder: Path, purpose: str) -> None:
    """Check the folder, make it, and mark it as facetell's."""
    try:
        check_folder(folder, purpose)
    except FacetellError:
        if not (folder / f"{_MARKER}{purpose}").exists():  # another process may have claimed it during the check
            raise
    folder.mkdir(parents=True, exist_ok=True)
    if not (marker := folder / f"{_MARKER}{purpose}").exists():
        marker.touch()


class OutputFiles:
    """The files that one command may write. Making this object refuses any of them that is not ours to replace.

    The first of `paths` names the receipt. A `journal` with no receipt beside it vouches for files from before 0.4.
    """

    def __init__(
        self, purpose: str, paths: Sequence[Path], inputs: Iterable[Path] = (), journal: Path | None = None
    ) -> None:
        self._purpose = purpose
        self._receipt = paths[0].with_name(f".{paths[0].name}.facetell")
        _refuse_inputs(purpose, paths, inputs)
        self._hashes = {path.name: [files.sha256(path)] for path in paths if path.is_file()}
        receipt = _stored(self._receipt)
        vouched_for = not receipt and journal is not None and _is_our_journal(journal)
        recorded = receipt.get("hashes", {}) if receipt.get("purpose") == purpose else {}
        for path in filter(os.path.lexists, paths):
            if path.is_symlink() or not path.is_file():
                raise FacetellError(f"{path}: the {purpose} needs a file of its own, not a folder, a link or a device")
            if not (
                vouched_for or path.stat().st_size == 0 or self._hashes[path.name][0] in recorded.get(path.name, ())
            ):
                cause = (
                    "has changed since facetell wrote it" if path.name in recorded else f"is not an earlier {purpose}"
                )
                raise FacetellError(f"{path} exists, and {cause}. Move it away, or choose another name")
        if ranks.is_leader():
            self._save_receipt()

    @contextmanager
    def atomic(self, path: Path) -> Iterator[Path]:
        """Give a scratch path that replaces `path`. The receipt knows both versions, in case of a kill between."""
        with files.atomic(path) as scratch:
            yield scratch
            self._hashes[path.name] = [*self._hashes.get(path.name, [])[-1:], files.sha256(scratch)]
            self._save_receipt()

    def write_csv(self, path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        with self.atomic(path) as scratch:
            files.write_csv(scratch, header, rows)

    def _save_receipt(self) -> None:
        files.write_json(self._receipt, {"purpose": self._purpose, "hashes": self._hashes})


def _refuse_inputs(purpose: str, outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    # Resolving is slow, and there may be a million inputs.
    names = {path.name.casefold() for path in outputs}
    alike = {path.resolve() for path in inputs if path.name.casefold() in names or path.is_symlink()}
    for path in outputs:
        if path.resolve() in alike:
            raise FacetellError(f"{path}: the {purpose} needs a file of its own, not an input")


def _is_our_journal(path: Path) -> bool:
    return path.is_file() and re.match(rb'\s*(\["[0-9a-f]{24}", |$)', path.read_bytes()) is not None


def _holds_our_notebook(folder: Path) -> bool:
    notebooks = (folder / name for name in ("submission.ipynb", "training.ipynb"))
    return any(notebook.is_file() and b"facetell-bundle.json" in notebook.read_bytes() for notebook in notebooks)


def _stored(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(stored := json.loads(path.read_bytes()), dict):
            return stored
    return {}
