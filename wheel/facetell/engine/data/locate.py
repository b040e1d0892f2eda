"""Find the file that a table means by a name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from facetell.engine.data.inventory import Accepts, list_files
from facetell.errors import FacetellError

_LONGEST_PATH = 1024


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


def locate(table: Path, names: Mapping[int, str], accepts: Accepts) -> dict[int, Path]:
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
