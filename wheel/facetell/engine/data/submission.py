"""The rows of a submission: which ids it must have, and the item that answers each."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any

from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import Item, ItemsById
from facetell.engine.data.locate import FileIndex, in_training_folder
from facetell.engine.data.tables import Table, read_table, whole_number
from facetell.errors import FacetellError

log = logging.getLogger(__name__)

SAMPLE_NAME = re.compile(r"(?i)(sample.*submission|submission.*(sample|format|example)).*\.csv")


@dataclass(frozen=True)
class SubmissionRows:
    columns: Sequence[str]
    items: Sequence[tuple[str, Item | None]]  # by id. None where the sample names a file that is not there.
    id_column: int = 0
    cells: Callable[[Any], Sequence[Any]] = methodcaller("cells")  # of an answer
    sample: Table | None = None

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


def follow_sample(sample: Path, columns: Sequence[str] | None, named: ItemsById, left_out: LeftOut) -> SubmissionRows:
    """The sample submission's rows and column names, with the item that each of its ids means.

    It must have as many columns as `columns`, if those are given.
    """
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
    id_column = max(range(len(table.header)), key=ids_matched)
    rows, taken = [], {exact[cells[id_column]].path for cells in table.rows.values() if cells[id_column] in exact}
    for line, cells in table.rows.items():
        found = [path for path in matches(cells[id_column]) if cells[id_column] in exact or path not in taken]
        found = [path for path in found if not in_training_folder(path)] or found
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
    return SubmissionRows(table.header, rows, id_column, sample=table)


def sample_header(sample: Path) -> list[str]:
    """In lower case. Empty if it cannot be read, which predicting will report."""
    with suppress(FacetellError):
        return read_sample(sample, None).names
    return []


def answers_in(sample: Table, id_column: int | None = None) -> dict[str, set[str]]:
    """The cells of each column but the ids, which are by default in the first of the most varied."""
    cells = [set(column) for column in zip(*sample.rows.values(), strict=True)]
    id_column = max(range(len(cells)), key=lambda column: len(cells[column])) if id_column is None else id_column
    return {
        name: own for column, (name, own) in enumerate(zip(sample.header, cells, strict=True)) if column != id_column
    }


def read_sample(
    sample: Path, columns: Sequence[str] | None, matches: Callable[[str], list[Path]] | None = None
) -> Table:
    """Its header is the first row of the right width that is no data, and that data follows.

    Data has a number, or an id that `matches` a file. A header's classes may be numbers too, but then all different.
    """

    def is_data(cells: list[str]) -> bool:
        return any((matches and matches(cell)) or re.fullmatch(r"-?\d*[.,]?\d+", cell) for cell in cells)

    def is_header(cells: list[str], following: list[str]) -> bool:
        is_numbered = len(set(cells)) == len(cells) > 2 and all(cell.isdigit() for cell in cells[1:])
        fits = len(cells) == len(columns) if columns else len(cells) >= 2
        is_named = not is_data(cells[:1] if is_numbered else cells)
        return (
            fits
            and all(cells)
            and is_named
            and (not following or is_data(following) or (not (matches or columns) and len(following) == len(cells)))
        )

    return read_table(
        sample, is_header, f"{len(columns)} columns, like {','.join(columns)}" if columns else "an id and its answer"
    )


def _unpadded(name: str) -> str:
    name = whole_number(name)
    return (name.lstrip("0") or "0") if name.isdigit() else name  # a spreadsheet drops leading zeros
