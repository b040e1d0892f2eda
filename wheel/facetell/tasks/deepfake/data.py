"""List labelled media from DFDC's layout, from real/ and fake/ folders, or from a CSV, and group them."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from facetell.engine.data.groups import assign_groups, find_originals, join_groups, join_nearest_real
from facetell.engine.data.inventory import LeftOut, is_media, list_files, notice_in, one_split, select
from facetell.engine.data.labels import ANY_COLUMNS, Columns, find_label_table, read_labels
from facetell.engine.data.locate import FileIndex, folded, locate, portable
from facetell.engine.data.tables import require_unique, whole_number, within_limit
from facetell.errors import FacetellError
from facetell.media.thumbnails import SIDE

log = logging.getLogger(__name__)

_MANY_FOLDERS = 5  # fewer are likely to be methods or sources, not people or videos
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
    label: str = ""  # as a table spells it
    stated_fold: str = ""


def list_items(
    data: Path, left_out: LeftOut | None = None, columns: Columns = ANY_COLUMNS, *, test: bool = False
) -> pd.DataFrame:
    """A table of id, path and target, with each item's original, group and part as far as the data states them.

    Of a folder with both training and test folders, `test` tells which to take.
    """
    data, left_out = data.absolute(), left_out or LeftOut()
    if not data.exists():
        raise FacetellError(f"{data}: no such file or folder")
    if not data.is_dir():
        table = pd.DataFrame(_from_csv(data, columns))
    else:
        files = list_files(data, left_out)
        media = select(files, is_media, left_out)
        if metadata := [path for path in files if path.name.lower() == "metadata.json"]:
            table = pd.DataFrame(_from_dfdc(data, one_split(data, metadata, left_out, test=test), media))
            left_out.add(set(map(str, media)) - set(table.get("path", ())), "not in a metadata.json that is used")
        elif any(_class_of_folder(path.relative_to(data)) is not None for path in media) or not (
            file := find_label_table(data, is_media)
        ):
            table = pd.DataFrame(_from_folders(data, media, left_out, test))
        else:
            table = pd.DataFrame(_from_csv(file, columns))
            left_out.add(set(map(str, media)) - set(table["path"]), f"not in {file.name}")
    if table.empty:
        raise FacetellError(
            f"{data}: found no labelled media. Expected DFDC's metadata.json, real/ and fake/ folders, or a CSV"
        )
    # Where a class has many folders, each is likely to hold one person or one video.
    folders = table["id"].str.rpartition("/")[0]
    many = folders.groupby(table["target"]).transform("nunique") >= _MANY_FOLDERS
    return table.assign(name_group=folders.where(many, "")).sort_values("id", ignore_index=True)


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


def _from_folders(root: Path, files: list[Path], left_out: LeftOut, test: bool) -> Iterator[_Item]:
    targets = {}
    for path in files:
        if (target := _class_of_folder(path.relative_to(root))) is not None:
            targets[path] = target
    left_out.add(set(files) - set(targets), "outside real/ and fake/")
    for path in one_split(root, list(targets), left_out, test=test):
        yield _Item(path.relative_to(root).as_posix(), str(path), targets[path])


def _from_csv(file: Path, columns: Columns) -> Iterator[_Item]:
    records = read_labels(file, is_media, columns)
    names = {line: portable(row.name) for line, row in records.items()}
    require_unique(file, names)
    ids = {Path("/", name): name for name in names.values()}
    index, paths = FileIndex(ids), locate(file, names, is_media, labelled=True)
    targets = {line: _target(row.label, file, f"line {line}") for line, row in records.items()}
    by_folder = {line: target for line, name in names.items() if (target := _class_of_folder(Path(name))) is not None}
    if 2 * len(contrary := [line for line in by_folder if by_folder[line] != targets[line]]) > len(by_folder):
        label = records[contrary[0]].label
        message = f"{file}, line {contrary[0]}: {names[contrary[0]]} is labelled {label}, against its folder's name"
        if label.lower() not in _CLASSES:
            raise FacetellError(f"{message}. Here 0 is real and 1 is fake: write the labels as real and fake")
        log.warning("%s, as are %d others", message, len(contrary) - 1)

    def id_of(original: str, line: int) -> str:
        """However it is spelt, or a fake could be trained on while its original is held out."""
        if Path("/", original) in ids:
            return ids[Path("/", original)]
        found = [ids[path] for path in index.matches(original) if ids[path] != names[line]]
        if len(found) > 1:
            raise FacetellError(f"{file}, line {line}: the original {original} may be {found[0]} or {found[1]}")
        return found[0] if found else original

    for line, row in records.items():
        target = targets[line]
        original = id_of(portable(row.original), line) if target and row.original else ""
        yield _Item(
            names[line],
            str(paths[line]),
            target,
            original,
            row.group,
            label=whole_number(row.label),
            stated_fold=row.fold,
        )


def _class_of_folder(path: Path) -> int | None:
    return next((_CLASSES[name.lower()] for name in reversed(path.parent.parts) if name.lower() in _CLASSES), None)


def _target(label: str, file: Path, where: str) -> int:
    if (key := whole_number(label.strip().lower())) not in _LABELS:
        raise FacetellError(f"{file}, {where}: the label {label!r} is none of real, fake, 0 (real) and 1 (fake)")
    return _LABELS[key]


def with_groups(table: pd.DataFrame) -> pd.DataFrame:
    """With `group` filled in, and `original` too if the data states none."""
    table, is_fake = assign_groups(table), (table["target"] == 1).to_numpy()
    if (table["stated_group"] == "").all():
        table = join_nearest_real(table, is_fake)
    if (table["original"] == "").all():
        table = table.assign(original=find_originals(table, is_fake))
    return table


def states_other_groups(source: pd.DataFrame, index: pd.DataFrame) -> bool:
    """Whether the data now states groups, and others than those that a cache was made with."""
    both = index.merge(source[["id", "group"]], on="id", suffixes=("", "_now"))
    if len(both) < len(index) or (both["group_now"] == "").any():
        return False
    if "stated_group" in both:
        return bool((both["stated_group"] != both["group_now"]).any())
    families = both["original"].where(both["original"] != "", both["id"])
    pairs = both.assign(group_now=join_groups(both["group_now"], families))[["group", "group_now"]].drop_duplicates()
    return bool(len(pairs) > pairs.nunique().min())


def with_stated_groups(index: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    blank = [np.zeros((2, SIDE, SIDE, 3), np.uint8)] * len(index)
    stated = index.assign(
        group=index["id"].map(source.set_index("id")["group"]), thumbnails=index.get("thumbnails", blank)
    )
    return index.assign(**assign_groups(stated)[["group", "stated_group", "grouped_by"]])


def fold_groups(table: pd.DataFrame, folds: int) -> pd.DataFrame:
    """Grouped by DFDC's parts where there are enough of them, since actors recur within a part."""
    parts = join_groups(table["part"], table["group"])
    return table.assign(group=parts, grouped_by="DFDC's parts") if len(set(parts)) >= max(folds, 2) else table
