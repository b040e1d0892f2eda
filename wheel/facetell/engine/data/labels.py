"""Find a competition's table of labels, and tell which of its columns holds the files and which the labels."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facetell.engine.data.inventory import Accepts
from facetell.engine.data.locate import file_column, read_file_table
from facetell.engine.data.submission import SAMPLE_NAME, sample_header
from facetell.engine.data.tables import FOLD, GROUP, LABEL, Table, require_unique, whole_number
from facetell.errors import FacetellError, named, unknown
from facetell.outputs import purpose_of

log = logging.getLogger(__name__)

_LABEL = (*LABEL, "source", "generator")
_NOT_LABELS = (*FOLD, *GROUP, "prompt", "original", "", "index", "unnamed: 0")
_DEPTH = 3  # of folders that a download may be wrapped in


class Columns(NamedTuple):
    """The user's choices, where a table leaves room for doubt."""

    id: str | None = None
    label: str | None = None
    group: str | None = None


ANY_COLUMNS = Columns()


class Labelled(NamedTuple):
    name: str  # of the file, as the table has it
    label: str
    group: str
    fold: str
    original: str


def find_label_table(data: Path, accepts: Accepts) -> Path | None:
    """The table that `data` is or holds. One of any name will do where a sample submission shows a competition."""
    if not data.exists():
        raise FacetellError(f"{data}: no such file or folder")
    if not data.is_dir():
        return data
    for level in _tables_by_level(data):
        others = [path for path in level if not re.search(r"(?i)submission|^test|solution", path.name)]
        has_sample = any(SAMPLE_NAME.fullmatch(path.name) for path in level)
        for candidates in (
            [path for path in others if path.stem.lower() in ("train", "training")],
            (path for path in others if re.search(r"(?i)train|label", path.stem) and _names_files(path, accepts)),
            (path for path in others if has_sample and _names_files(path, accepts)),
        ):
            fitting = list(candidates)
            if len(fitting) > 1:
                raise FacetellError(f"both {fitting[0]} and {fitting[1]} look like the labels. Name one")
            if fitting:
                return fitting[0]
    return None


def _names_files(table: Path, accepts: Accepts) -> bool:
    """A table of another kind, such as a list of the classes, may lie beside folders that hold the labels."""
    with suppress(FacetellError):
        return bool(read_file_table(table, accepts, labelled=True))
    return False


def find_sample(data: Path) -> Path | None:
    """The sample submission in a competition's folder, or beside its table."""
    levels = _tables_by_level(data) if data.is_dir() else [sorted(data.parent.glob("*.[cC][sS][vV]"))]
    return next((path for level in levels for path in level if SAMPLE_NAME.fullmatch(path.name)), None)


def read_labels(file: Path, accepts: Accepts, chosen: Columns) -> dict[int, Labelled]:
    """By line number."""
    table = read_file_table(file, accepts, labelled=True)
    if misspelt := [name for name in chosen if name and name.lower() not in table.names]:
        raise unknown(f"column of {file}", misspelt[0], table.header)
    sample = sample_header(found) if (found := find_sample(file)) else []
    files = (chosen.id or file_column(file, table, accepts, sample)).lower()
    source, labels = _labels(file, table, files, chosen, sample)
    names = table.column(file, files)
    require_unique(file, names)
    group = (chosen.group or table.first_of(*GROUP, "prompt") or "").lower()
    fold = table.first_of(*FOLD) or ""
    fold = fold if fold and any(table.column(file, fold, filled=False).values()) else ""
    found_columns = {"files": files, "labels": source, "groups": group, "folds": fold}
    unused = [
        name for name in table.names if name and name not in (files, *source.split(", "), group, fold, "original")
    ]
    log.info(
        "%s: %s%s",
        file,
        ", ".join(f"{kind} from {name}" for kind, name in found_columns.items() if name),
        f". Not using {named(unused)}" * bool(unused),
    )
    groups, folds = (table.column(file, name) if name else {} for name in (group, fold))
    originals = table.column(file, "original", filled=False) if "original" in table.names else {}
    return {
        line: Labelled(
            name, labels[line], groups.get(line, ""), whole_number(folds.get(line, "")), originals.get(line, "")
        )
        for line, name in names.items()
    }


def _labels(file: Path, table: Table, files: str, chosen: Columns, sample: list[str]) -> tuple[str, dict[int, str]]:
    """The column or columns that hold the labels, and each line's."""
    free = [name for name in table.names if name not in (files, (chosen.group or "").lower(), *_NOT_LABELS)]
    asked = [name for name in free if name in sample[1:]]  # the sample's own columns of answers

    def values(name: str) -> set[str]:
        return {whole_number(cell).lower() for cell in table.column(file, name, filled=False).values()}

    if len(asked) > 1 and not chosen.label:
        return ", ".join(asked), _from_one_hot(file, table, asked)
    for fitting in (
        [chosen.label.lower()] if chosen.label else [],
        asked,
        [name for name in free if len(sample) > 2 and values(name) == set(sample[1:])],
        [name for name in _LABEL if name in free][:1],
        free,
    ):
        if len(fitting) == 1:
            return fitting[0], table.column(file, fitting[0])
    if not free:
        raise FacetellError(f"{file}: has no column of labels, only {named(table.header)}")
    raise FacetellError(f"{file}: which of {named(free)} holds the labels? Say so with --set label_column=NAME")


def _from_one_hot(file: Path, table: Table, names: list[str]) -> dict[int, str]:
    columns = {table.header[table.names.index(name)]: table.column(file, name) for name in names}
    labels = {}
    for line in table.rows:
        cells = {name: whole_number(column[line]) for name, column in columns.items()}
        if sorted(cells.values()) != ["0"] * (len(cells) - 1) + ["1"]:
            raise FacetellError(
                f"{file}, line {line}: expected a 1 in exactly one of {named(cells)}, and 0 in the rest"
            )
        labels[line] = max(cells, key=cells.__getitem__)
    return labels


def _tables_by_level(folder: Path) -> Iterator[list[Path]]:
    for depth in range(_DEPTH):
        tables = sorted(folder.glob("[!.]*/" * depth + "[!.]*.[cC][sS][vV]"))
        yield [path for path in tables if purpose_of(path.parent) not in ("run", "cache", "blend")]
