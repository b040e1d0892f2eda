"""The rows of a submission: which ids it must have, and the item that answers each."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import Item, ItemsById
from facetell.engine.data.locate import FileIndex
from facetell.engine.data.tables import Table, read_table, whole_number
from facetell.errors import FacetellError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SubmissionRows:
    columns: Sequence[str]
    items: Sequence[tuple[str, Item | None]]  # by id. None where the sample names a file that is not there.
    id_column: int = 0

    def lines(self, answers: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        """The lines of the CSV, given each item's cells."""
        return self.with_ids((name for name, _ in self.items), answers)

    def with_ids(self, ids: Iterable[Any], answers: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        place = self.id_column
        return ([*cells[:place], name, *cells[place:]] for name, cells in zip(ids, answers, strict=False))

    @property
    def answer_columns(self) -> list[str]:
        """The names of an item's cells. Empty if an item has more than one line."""
        return [name for column, name in enumerate(self.columns) if column != self.id_column]


def follow_sample(sample: Path, columns: Sequence[str], named: ItemsById, left_out: LeftOut) -> SubmissionRows:
    """The sample submission's rows and column names, with the item that each of its ids means."""
    index, by_id = FileIndex({item.path for _, item in named}), defaultdict(list)
    for name, item in named:
        by_id[_unpadded(name)].append(item.path)
    exact = dict(named)

    def matches(name: str) -> list[Path]:
        return [exact[name].path] if name in exact else by_id.get(_unpadded(name)) or sorted(index.matches(name))

    def ids_matched(column: int) -> int:
        """Only distinct cells count, because a placeholder such as 0 may be an id as well."""
        return sum(bool(matches(cell)) for cell in {cells[column] for cells in table.rows.values()})

    table = read_sample(sample, columns, matches)
    id_column = max(range(len(columns)), key=ids_matched)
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
    return SubmissionRows(table.header, rows, id_column)


def read_sample(sample: Path, columns: Sequence[str], matches: Callable[[str], list[Path]] = lambda _: []) -> Table:
    """Its header is the first row of the right width that holds neither a number nor an id that `matches` a file."""
    width = len(columns)

    def is_data(cells: list[str]) -> bool:
        return any(matches(cell) or re.fullmatch(r"-?\d*[.,]?\d+", cell) for cell in cells)

    def is_header(cells: list[str], following: list[str]) -> bool:
        return len(cells) == width and all(cells) and not is_data(cells) and (not following or is_data(following))

    return read_table(sample, is_header, f"{width} columns, like {','.join(columns)}")


def _unpadded(name: str) -> str:
    name = whole_number(name)
    return (name.lstrip("0") or "0") if name.isdigit() else name  # a spreadsheet drops leading zeros
