"""Find the file that a table means by a name."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from facetell.errors import FacetellError
from facetell.files import list_files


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


class Locator:
    """Paths in a table start at its own folder. Downloads often nest files one folder more or less than it says."""

    def __init__(self, table: Path, suffixes: Collection[str]) -> None:
        self._table = table.absolute()
        self._suffixes = suffixes

    def find(self, name: str, line: int) -> Path:
        """The file, or the place where it should be."""
        stated = self._table.parent / portable(name)
        if stated.is_file():
            return stated
        # One leading folder may go, but never the last: Training/1.png must not stand in for Test/1.png.
        parts = Path(portable(name)).parts
        found = self._index.matches(name) or (self._index.matches("/".join(parts[1:])) if len(parts) > 2 else [])
        if len(found) > 1:
            raise FacetellError(f"{self._table}, line {line}: {name} may be {found[0]} or {found[1]}")
        return found[0] if found else stated

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex(list_files(self._table.parent, self._suffixes))


def portable(path: str) -> str:
    return Path(path.replace("\\", "/")).as_posix()


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower()  # macOS stores an accent apart from its letter
