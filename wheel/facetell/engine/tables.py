"""Read a CSV as people save it: any separator, letter case, blank rows, a title above the header."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from facetell.errors import FacetellError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # rows
_MAX_BYTES = 2**30


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: dict[int, list[str]]  # by line number. Cells stay text, so that ids keep their leading zeros.


def read_table(path: Path, is_header: Callable[[list[str], list[str]], bool], expected: str) -> Table:
    """The rows under the first one that `is_header` accepts, given its cells in lower case and the next row."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise FacetellError(f"{path}: over the limit of 1 GB for a table")
        text = path.read_text(encoding="utf-8-sig")
        for separator in _SEPARATORS:
            filled = _filled_rows(text, separator)
            top = list(islice(filled, _HEADER_WITHIN))
            for below, (_, header) in enumerate(top, 1):
                if is_header([cell.lower() for cell in header], top[below][1] if below < len(top) else []):
                    return _checked(path, Table(header, dict([*top[below:], *filled])))
    except OSError as error:
        raise FacetellError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FacetellError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise FacetellError(f"{path}: not a CSV file ({error})") from None
    raise FacetellError(f"{path}: found no header with {expected}")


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
    for line, cells in table.rows.items():
        if len(cells) > width:
            raise FacetellError(f"{path}, line {line}: {len(cells)} cells under a header of {width}")
        cells += [""] * (width - len(cells))
    return table
