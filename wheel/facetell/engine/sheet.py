"""The rows of a submission: which ids it must have, and the item that answers each."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from facetell.engine.data.inventory import LeftOut, list_media
from facetell.engine.listing import LISTING_SUFFIXES
from facetell.engine.locate import FileIndex
from facetell.engine.tables import Table, read_table, whole_number
from facetell.engine.task import ANYWHERE, Item, Task
from facetell.errors import FacetellError

log = logging.getLogger(__name__)

Named = list[tuple[str, Item]]


@dataclass(frozen=True)
class Sheet:
    columns: Sequence[str]
    rows: Sequence[tuple[str, Item | None]]  # None where the sample names a file that is not there
    id_column: int = 0
    numbered: bool = False  # each cell of each answer has a row of its own
    numbers: Sequence[str] | None = None  # the ids of those rows, where a sample gives them
    left_out: LeftOut = field(default_factory=LeftOut)
    inputs: Sequence[Path] = ()  # every file that was named or found, whether or not it has a row

    def filled(self, answers: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        """The submission's rows, given each item's cells."""
        ids: Iterable[Any] = (name for name, _ in self.rows)
        if self.numbered:
            ids, answers = self.numbers or count(), ([cell] for cells in answers for cell in cells)
        place = self.id_column
        return ([*cells[:place], name, *cells[place:]] for name, cells in zip(ids, answers, strict=False))


def lay_out(task: Task, inputs: Sequence[Path], sample: Path | None) -> Sheet:
    left_out = LeftOut()
    found = _find(task, inputs, left_out)
    if sample is None:
        sheet = Sheet(task.columns, found, numbered=task.answers_faces)
    else:
        sheet = _count_out(task, found, sample) if task.answers_faces else _follow(task, found, sample, left_out)
    files = [*inputs, *filter(None, [sample]), *(item.path for _, item in found)]
    return replace(sheet, left_out=left_out, inputs=files)


def _find(task: Task, inputs: Sequence[Path], left_out: LeftOut) -> Named:
    files, listed = [], []
    for path in inputs:
        if not path.exists():
            raise FacetellError(f"{path}: no such file or folder")
        if path.is_dir():
            files += list_media(path, task.accepts, left_out)
        elif path.suffix.lower() in LISTING_SUFFIXES:
            listed += task.listed(path)
        else:
            files.append(path)
    if not (files or listed):
        left_out.report()
        raise FacetellError(f"no input file in {', '.join(map(str, inputs)) or 'an empty list'}")
    files = list(dict.fromkeys(Path(os.path.abspath(path)) for path in files))  # noqa: PTH100 (links keep their names)
    return listed + list(zip(_ids(files), map(Item, files), strict=True))


def _ids(files: list[Path]) -> list[str]:
    """File names, or paths from the shared folder where two files have the same name."""
    if max(Counter(path.name for path in files).values(), default=1) == 1:
        return [path.name for path in files]
    shared = os.path.commonpath(files)
    return [path.relative_to(shared).as_posix() for path in files]


def _follow(task: Task, named: Named, sample: Path, left_out: LeftOut) -> Sheet:
    index, by_id = FileIndex({item.path for _, item in named}), defaultdict(list)
    for name, item in named:
        by_id[_unpadded(name)].append(item.path)
    exact = dict(named)

    def matches(name: str) -> list[Path]:
        return [exact[name].path] if name in exact else by_id.get(_unpadded(name)) or sorted(index.matches(name))

    def evidence(column: int) -> int:
        """Distinct cells count, because a placeholder such as 0 may be an id as well."""
        return sum(bool(matches(cell)) for cell in {cells[column] for cells in table.rows.values()})

    table = _read_sample(task, sample, matches)
    id_column = max(range(len(task.columns)), key=evidence)
    rows, taken = [], {exact[cells[id_column]].path for cells in table.rows.values() if cells[id_column] in exact}
    for line, cells in table.rows.items():
        found = [path for path in matches(cells[id_column]) if cells[id_column] in exact or path not in taken]
        if len(found) > 1:
            raise FacetellError(f"{sample}, line {line}: {cells[id_column]} may be {found[0]} or {found[1]}")
        rows.append((cells[id_column], Item(found[0]) if found else None))
    used = {item for _, item in rows if item}
    if not used:
        raise FacetellError(
            f"{sample}: none of its ids (such as {rows[0][0]!r}) names an input (such as {named[0][0]!r}). "
            "If a CSV gives each file its id, pass that as the input"
        )
    if absent := [(line, name) for line, (name, item) in zip(table.rows, rows, strict=True) if item is None]:
        log.warning(
            "%s: %d id(s) name no input and get the fallback, from line %d (%r)", sample, len(absent), *absent[0]
        )
    left_out.add((item.path for _, item in named if item not in used), f"not in {sample.name}")
    return Sheet(table.header, rows, id_column)


def _count_out(task: Task, named: Named, sample: Path) -> Sheet:
    """Such a sample has numbers for ids, so all that it can tell is whether the count is right."""
    rows = [(name, item if item.box else item._replace(near=ANYWHERE)) for name, item in named]
    table = _read_sample(task, sample, lambda _: [])
    each = len(task.fallback(rows[0][1]))
    if len(table.rows) != each * len(rows):
        raise FacetellError(f"{sample} has {len(table.rows)} rows, but {len(rows)} faces give {each} numbers each")
    columns = list(zip(*table.rows.values(), strict=True))
    id_column = max(range(len(columns)), key=lambda column: len(set(columns[column])))
    return Sheet(table.header, rows, id_column, numbered=True, numbers=list(map(whole_number, columns[id_column])))


def _read_sample(task: Task, sample: Path, matches: Callable[[str], list[Path]]) -> Table:
    width = len(task.columns)

    def is_data(cells: list[str]) -> bool:
        return any(matches(cell) or re.fullmatch(r"-?\d*[.,]?\d+", cell) for cell in cells)

    def is_header(cells: list[str], following: list[str]) -> bool:
        return len(cells) == width and all(cells) and not is_data(cells) and (not following or is_data(following))

    return read_table(sample, is_header, f"{width} columns, like {','.join(task.columns)}")


def _unpadded(name: str) -> str:
    name = whole_number(name)
    return (name.lstrip("0") or "0") if name.isdigit() else name  # a spreadsheet drops leading zeros
