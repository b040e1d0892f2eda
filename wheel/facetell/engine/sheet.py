"""The rows of a submission: which ids it must have, and the file that answers each."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from facetell.engine.tables import read_table
from facetell.engine.task import Task
from facetell.errors import FacetellError
from facetell.files import list_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    columns: Sequence[str]
    rows: list[tuple[str, Path | None]]  # None where the sample names a file that is not there
    id_column: int = 0


def lay_out(task: Task, inputs: Sequence[Path], sample: Path | None) -> Sheet:
    files = _find(task, inputs)
    if sample is None:
        return Sheet(task.columns, list(zip(_ids(files), files, strict=True)))
    return _follow(task, files, sample)


def _find(task: Task, inputs: Sequence[Path]) -> list[Path]:
    files = []
    for path in inputs:
        if not path.exists():
            raise FacetellError(f"{path}: no such file or folder")
        files += list_files(path, task.suffixes) if path.is_dir() else [path]
    if not files:
        kinds = " ".join(sorted(task.suffixes))
        raise FacetellError(f"no input file in {', '.join(map(str, inputs)) or 'an empty list'} (looked for {kinds})")
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in files))  # noqa: PTH100 (links keep their names)


def _ids(files: list[Path]) -> list[str]:
    """File names, or paths from the shared folder where two files have the same name."""
    if max(Counter(path.name for path in files).values()) == 1:
        return [path.name for path in files]
    shared = os.path.commonpath(files)
    return [path.relative_to(shared).as_posix() for path in files]


def _follow(task: Task, files: list[Path], sample: Path) -> Sheet:
    by_name = defaultdict(list)
    for path in files:
        for name in {path.name, path.stem}:
            by_name[_folded(name)].append(path)

    def matches(name: str) -> list[Path]:
        """The files that an id may mean: a name with or without its extension, or the end of a path."""
        tail = "/" + name.replace("\\", "/").removeprefix("./").lstrip("/")
        found = by_name.get(_folded(tail.rpartition("/")[2]), [])
        for spell in (str, _folded):
            ends = [
                path
                for path in found
                if any(spell(form.as_posix()).endswith(spell(tail)) for form in (path, path.with_suffix("")))
            ]
            if ends:
                return ends
        return []

    width = len(task.columns)

    def is_data(cells: list[str]) -> bool:
        return any(matches(cell) or re.fullmatch(r"-?\d*[.,]?\d+", cell) for cell in cells)

    def is_header(cells: list[str], following: list[str]) -> bool:
        return len(cells) == width and all(cells) and not is_data(cells) and (not following or is_data(following))

    table = read_table(sample, is_header, f"{width} columns, like {','.join(task.columns)}")
    id_column = max(range(width), key=lambda column: sum(bool(matches(cells[column])) for cells in table.rows.values()))
    rows = []
    for line, cells in table.rows.items():
        found = matches(cells[id_column])
        if len(found) > 1:
            raise FacetellError(f"{sample}, line {line}: {cells[id_column]} may be {found[0]} or {found[1]}")
        rows.append((cells[id_column], found[0] if found else None))
    used = {path for _, path in rows if path}
    if not used:
        raise FacetellError(
            f"{sample}: none of its ids (such as {rows[0][0]!r}) names an input (such as {files[0].name!r})"
        )
    if len(used) < len(files):
        log.warning("%d input file(s) are not in %s and are left out", len(files) - len(used), sample)
    return Sheet(table.header, rows, id_column)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()  # macOS stores an accent apart from its letter
