"""Find the file that a table means by a name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from facetell.engine.data.inventory import Accepts, list_files
from facetell.engine.data.tables import ID, PATH, Table, read_table
from facetell.errors import FacetellError, named

_LONGEST_PATH = 1024
_TRIED_ROWS = 200


class FileIndex:
    def __init__(self, files: Iterable[Path]) -> None:
        self._by_name = defaultdict(list)
        for path in files:
            # By folder too, since every video may have a 0001.png.
            for name in {path.name, path.stem}:
                for key in (name, f"{path.parent.name}/{name}"):
                    self._by_name[folded(key)].append(path)

    def matches(self, name: str) -> list[Path]:
        """The files that a name may mean: one with or without its extension, or the end of a path."""
        tail = "/" + name.replace("\\", "/").removeprefix("./").lstrip("/")
        found = self._by_name.get(folded("/".join(tail.split("/")[1:][-2:])), [])
        for spell in (str, folded):
            ends = [
                path
                for path in found
                if any(spell(form.as_posix()).endswith(spell(tail)) for form in (path, path.with_suffix("")))
            ]
            if ends:
                return ends
        return []


def read_file_table(path: Path, accepts: Accepts, *, labelled: bool = False) -> Table:
    """A table with a row for each file. Its header has a usual name, or else is followed by a row that names a file."""
    index = cache(lambda: _index_beside(path, accepts))

    def is_header(cells: list[str], following: list[str]) -> bool:
        if len(cells) < 1 + labelled or len(cells) < len(following):
            return False
        if set(cells) & set(PATH):
            return True
        if set(cells) & set(ID):  # as a list of classes has, too
            return not following or any(map(index().matches, filter(None, following))) or not labelled
        return any(map(index().matches, filter(None, following))) and not any(map(index().matches, filter(None, cells)))

    return read_table(path, is_header, "a column of files, such as path" + ", and one of labels" * labelled)


def file_column(path: Path, table: Table, accepts: Accepts, sample: Sequence[str] = ()) -> str:
    """The column that names the files: one with a usual name, or else the one of which most cells name one."""
    if usual := table.first_of(*PATH):
        return usual
    index, rows = _index_beside(path, accepts), list(islice(table.rows.values(), _TRIED_ROWS))
    hits = {
        name: sum(bool(index.matches(cell)) for cell in {row[place] for row in rows} if 0 < len(cell) < _LONGEST_PATH)
        for place, name in enumerate(table.names)
    }
    best = [name for name, count in hits.items() if count and count >= max(hits.values()) - 1]
    for fitting in (best, [name for name in best if name in sample[:1]], [name for name in best if name in ID]):
        if len(fitting) == 1:
            return fitting[0]
    if not best:
        raise FacetellError(f"{path}: none of the columns {named(table.header)} names files in or below its folder")
    raise FacetellError(f"{path}: which of {named(best)} names the files? Say so with --set id_column=NAME")


def _index_beside(table: Path, accepts: Accepts) -> FileIndex:
    return FileIndex(filter(accepts, list_files(table.absolute().parent)))


def in_training_folder(path: Path) -> bool:
    return _splits_in(path.parts[-3:-1]) == {"train"}


def locate(table: Path, names: Mapping[int, str], accepts: Accepts, *, labelled: bool = False) -> dict[int, Path]:
    """The file that each line of a table names, or the place where it should be.

    Paths start at the table's folder. Downloads often nest files deeper or less deep than the table says, but then
    all of them alike: a file that is absent is never replaced by one of the same name from somewhere else.
    """
    folder = table.absolute().parent
    if line := next((line for line, name in names.items() if len(name) > _LONGEST_PATH), None):
        raise FacetellError(f"{table}, line {line}: {names[line][:30]!r}... is no path. Save each picture as a file")
    stated = {line: folder / portable(name) for line, name in names.items()}
    absent = [line for line, path in stated.items() if not os.path.isfile(path)]  # noqa: PTH113 (never raises)
    if not absent:
        return stated
    index, taken = FileIndex(list_files(folder)), set(stated.values())
    candidates = {line: list(_candidates(table, names[line], index, accepts, taken)) for line in absent}
    votes = Counter(base for found in candidates.values() for base in {base for base, _ in found})
    votes[folder] += len(stated) - len(absent)
    usual = {folder} if votes[folder] else {base for base, count in votes.items() if count == max(votes.values())}
    if labelled:  # a competition may number its training and test files alike, and only the first have labels
        usual = {base for base in usual if "test" not in _splits(base, folder)} or usual
    for line, found in candidates.items():
        # Bare names may be spread over subfolders, such as one for each class.
        spread = "/" not in portable(names[line]) and not votes[folder]
        paths = [path for base, path in found if base in usual]
        if spread and not paths:
            paths = [
                path for base, path in found if any(_splits(base, folder) == _splits(one, folder) for one in usual)
            ]
        if len(paths) > 1:
            raise FacetellError(f"{table}, line {line}: {names[line]} may be {paths[0]} or {paths[1]}")
        stated[line] = paths[0] if paths else stated[line]
    return stated


def _candidates(
    table: Path, name: str, index: FileIndex, accepts: Accepts, taken: set[Path]
) -> Iterator[tuple[Path, Path]]:
    """Each file that the name may mean, after the folder that the name would then start at."""
    folder, parts = table.absolute().parent, Path(portable(name)).parts
    found = [(parts, path) for path in index.matches(name)]
    if not found and len(parts) > 1 and (parts[0] == folder.name or (len(parts) > 2 and not _splits_in(parts[:1]))):
        found = [(parts[1:], path) for path in index.matches("/".join(parts[1:]))]
    own = _splits_in([table.name])
    for tail, path in found:
        base = path.parents[min(len(tail), len(path.parents)) - 1]
        # test.csv does not mean a file under train/, nor does data/a/1.png mean other/a/1.png.
        if path in taken or (own and _splits(base, folder) - own) or (tail != parts and base != folder):
            continue
        if accepts(path):
            yield base, path


def _splits(base: Path, folder: Path) -> set[str]:
    return _splits_in(base.parts[len(folder.parts) :])


def _splits_in(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"(?<![a-z])(train|test)", name.lower())}


def portable(path: str) -> str:
    return Path(path.replace("\\", "/")).as_posix()


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower()  # macOS stores an accent apart from its letter
