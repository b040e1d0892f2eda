"""List labelled media from the DFDC layout, from real/ and fake/ folders, or from a CSV."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from facetell.engine.folds import join_groups
from facetell.engine.layout import notice_in, one_split
from facetell.engine.locate import FileIndex, Locator, folded, portable
from facetell.engine.tables import GROUP, LABEL, PATH, read_records, require_unique, whole_number, within_limit
from facetell.errors import FacetellError
from facetell.files import list_files
from facetell.media.images import PICTURE_SUFFIXES
from facetell.media.video import VIDEO_SUFFIXES
from facetell.tasks.deepfake.groups import groups_from_names, originals_from_names

log = logging.getLogger(__name__)

_SUFFIXES = VIDEO_SUFFIXES | PICTURE_SUFFIXES
_CLASSES = {"real": 0, "fake": 1}
_LABELS = _CLASSES | {"0": 0, "1": 1}


class _Item(NamedTuple):
    id: str
    path: str
    target: int
    original: str = ""  # the id of the item that a fake was made from, whether or not that is here
    group: str = ""
    part: str = ""  # DFDC's
    notice: str = ""  # what a model that learns from it must say


def list_items(data: Path, *, test: bool = False) -> pd.DataFrame:
    """A table of id, path, target, original, group and part. A fake shares a group with its original.

    Of a folder with both training and test folders, `test` tells which to take.
    """
    data = data.absolute()
    if not data.exists():
        raise FacetellError(f"{data}: no such file or folder")
    if not data.is_dir():
        table = pd.DataFrame(_from_csv(data))
    else:
        files = list_files(data, _SUFFIXES | {".json"})
        if metadata := [path for path in files if path.name.lower() == "metadata.json"]:
            table = pd.DataFrame(_from_dfdc(data, metadata, files))
        else:
            table = pd.DataFrame(_from_folders(data, [path for path in files if path.suffix.lower() != ".json"], test))
            if not table.empty:
                table["original"] = originals_from_names(table)
    if table.empty:
        raise FacetellError(
            f"{data}: found no labelled media. Expected DFDC's metadata.json, real/ and fake/ folders, or a CSV"
        )
    groups = table["group"] if (table["group"] != "").all() else groups_from_names(table)
    families = table["original"].where(table["original"] != "", table["id"])
    return table.assign(group=join_groups(groups, families)).sort_values("id", ignore_index=True)


def _from_dfdc(root: Path, metadata: list[Path], files: list[Path]) -> Iterator[_Item]:
    parts = {file.parent: _read_metadata(file) for file in metadata}
    # Names are unique in DFDC, and an original may lie in another part. Where they are not, the folder tells.
    copies = Counter(name for entries in parts.values() for name in entries)
    on_disk = {folded(str(path)): str(path) for path in files} | {str(path): str(path) for path in files}
    for folder, entries in parts.items():
        part = folder.relative_to(root).as_posix()
        notice = notice_in(folder)
        for name, (target, original) in entries.items():
            name_id, original_id = (f"{part}/{file}" if copies[file] > 1 else file for file in (name, original))
            stated = f"{folder}/{name}"
            path = on_disk.get(stated) or on_disk.get(folded(stated), stated)
            yield _Item(name_id, path, target, original_id, original or name, part, notice)


def _read_metadata(file: Path) -> dict[str, tuple[int, str]]:
    try:
        entries = json.loads(within_limit(file).read_bytes(), object_pairs_hook=partial(_once_each, file))
        return {
            name: (target := _target(str(entry["label"]), file, name), (target and entry.get("original")) or "")
            for name, entry in entries.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FacetellError(f"{file}: not DFDC metadata, which gives each file name a label ({error!r})") from None


def _once_each(file: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would let the last of two entries win. Field names may be in any letter case, unlike file names."""
    entries = {(key if isinstance(value, dict) else key.lower()): value for key, value in pairs}
    if len(entries) < len(pairs):
        [(name, _)] = Counter(key.lower() for key, _ in pairs).most_common(1)
        raise FacetellError(f"{file}: {name} is listed twice")
    return entries


def _from_folders(root: Path, files: list[Path], test: bool) -> Iterator[_Item]:
    targets = {}
    for path in files:
        if labels := [name for name in path.parent.relative_to(root).as_posix().lower().split("/") if name in _CLASSES]:
            targets[path] = _CLASSES[labels[-1]]
    if 0 < len(targets) < len(files):
        log.warning("%s: %d file(s) lie outside real/ and fake/ and are left out", root, len(files) - len(targets))
    for path in one_split(root, list(targets), test=test):
        yield _Item(path.relative_to(root).as_posix(), str(path), targets[path])


def _from_csv(file: Path) -> Iterator[_Item]:
    records, locator = read_records(file, [PATH, LABEL], [GROUP]), Locator(file, _SUFFIXES)
    names = {line: portable(row["path"]) for line, row in records.items()}
    require_unique(file, names)
    ids = {Path("/", name): name for name in names.values()}
    index = FileIndex(ids)

    def id_of(original: str, line: int) -> str:
        """However it is spelt, or a fake could be trained on while its original is held out."""
        if Path("/", original) in ids:
            return ids[Path("/", original)]
        found = [ids[path] for path in index.matches(original) if ids[path] != names[line]]
        if len(found) > 1:
            raise FacetellError(f"{file}, line {line}: the original {original} may be {found[0]} or {found[1]}")
        return found[0] if found else original

    for line, row in records.items():
        target = _target(row["label"], file, f"line {line}")
        original = id_of(portable(row["original"]), line) if target and row.get("original") else ""
        yield _Item(names[line], str(locator.find(row["path"], line)), target, original, row.get("group", ""))


def _target(label: str, file: Path, where: str) -> int:
    if (key := whole_number(label.strip().lower())) not in _LABELS:
        raise FacetellError(f"{file}, {where}: the label {label!r} is none of real, fake, 0 (real) and 1 (fake)")
    return _LABELS[key]
