"""Read a CSV as people save it: any separator, letter case, blank rows, a title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from facetell.errors import FacetellError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # rows
_MAX_BYTES = 2**30

Columns = Sequence[Sequence[str]]  # each column's accepted names
ID = ("id", "image_id", "imageid")
PATH = ("path", "filepath", "file_path", "file", "filename", "file_name", "video", "image", "image_path")
LABEL = ("label", "target", "class", "y")
GROUP = ("group",)
FOLD = ("fold", "kfold")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: dict[int, list[str]]  # by line number. Cells stay text, so that ids keep their leading zeros.

    @property
    def names(self) -> list[str]:
        return [name.lower() for name in self.header]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def column(self, path: Path, name: str, *, filled: bool = True) -> dict[int, str]:
        """Its cells by line number. `path` is for errors."""
        if self.names.count(name) > 1:
            raise FacetellError(f"{path}: the header has two columns named {name}")
        place = self.names.index(name)
        cells = {line: row[place] for line, row in self.rows.items()}
        if filled and (empty := [line for line, cell in cells.items() if not cell]):
            raise FacetellError(f"{path}, line {empty[0]}: the {name} is empty")
        return cells


def within_limit(path: Path) -> Path:
    if path.stat().st_size > _MAX_BYTES:
        raise FacetellError(f"{path}: over the limit of 1 GB for a table")
    return path


def read_text(path: Path) -> str:
    try:
        return within_limit(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FacetellError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FacetellError(f"{path}: not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet)") from None


def read_table(path: Path, is_header: Callable[[list[str], list[str]], bool], expected: str) -> Table:
    """The rows under the first one that `is_header` accepts, given its cells in lower case and the next row."""
    text = read_text(path)
    try:
        for separator in _SEPARATORS:
            filled = _filled_rows(text, separator)
            top = list(islice(filled, _HEADER_WITHIN))
            for below, (_, header) in enumerate(top, 1):
                if is_header([cell.lower() for cell in header], top[below][1] if below < len(top) else []):
                    return _checked(path, Table(header, dict([*top[below:], *filled])))
    except csv.Error as error:
        raise FacetellError(f"{path}: not a CSV file ({error})") from None
    start = text[:1000].strip().partition("\n")[0][:60]
    raise FacetellError(
        f"{path}: found no header with {expected}. " + (f"It starts {start!r}" if start else "It is empty")
    )


def read_records(path: Path, required: Columns, optional: Columns | None = None) -> dict[int, dict[str, str]]:
    """Each row's cells by line number and lower-case column name. A column with several accepted names gets the first.

    No cell may be empty in a required column, nor in an optional one that is there.
    """
    table = read_table(
        path,
        lambda cells, _: all(any(name in cells for name in names) for names in required),
        f"the column{'s' * (len(required) > 1)} {' and '.join(names[0] for names in required)}",
    )
    header = [name.lower() for name in table.header]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise FacetellError(f"{path}: the header has two columns named {repeated[0]}")
    wanted: dict[str, str] = {}
    for names in (*required, *(optional or ())):
        if found := [name for name in names if name in header and name not in wanted.values()]:
            wanted[names[0]] = found[0]
    records = {}
    for line, cells in table.rows.items():
        record = dict(zip(header, cells, strict=True))
        if empty := [name for name in wanted.values() if not record[name]]:
            raise FacetellError(f"{path}, line {line}: the {empty[0]} is empty")
        records[line] = record | {key: record[name] for key, name in wanted.items()}
    return records


def require_unique(path: Path, names: Mapping[int, str]) -> None:
    """`names` are by line number."""
    lines: dict[str, int] = {}
    for line, name in names.items():
        if lines.setdefault(name, line) != line:
            raise FacetellError(f"{path}, line {line}: {name} is already on line {lines[name]}")


def whole_number(cell: str) -> str:
    """3 for the 3.0 or 3.00E+00 that a table with a gap or a number format is saved with. Other text stays as it is."""
    if not re.fullmatch(r"\d+(\.0+|,0|,00)|\d([.,]\d+)?[eE][-+]\d\d?", cell):  # 1,000 may be a thousand
        return cell
    value = Decimal(cell.replace(",", "."))
    return str(int(value)) if value == int(value) else cell


def _filled_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _checked(path: Path, table: Table) -> Table:
    width = len(table.header)
    if not table.rows:
        raise FacetellError(f"{path}: no rows under the header")
    if table.rows[last := max(table.rows)][0].lower() in ("total", "grand total", "sum"):
        raise FacetellError(f"{path}, line {last}: a row of totals. Delete it")
    for line, cells in table.rows.items():
        if len(cells) > width:
            raise FacetellError(f"{path}, line {line}: {len(cells)} cells under a header of {width}")
        cells += [""] * (width - len(cells))
    return table


def lists_a_test_set(path: Path) -> bool:
    """A test.csv that gives each file an id, or an XML file of test boxes."""
    if not (re.fullmatch(r"(?i)test\.csv|(.*[\W_])?test([\W_].*)?\.xml", path.name) and path.is_file()):
        return False
    try:
        return path.suffix.lower() == ".xml" or bool(read_records(path, [ID, PATH]))
    except FacetellError:  # another kind of table
        return False
