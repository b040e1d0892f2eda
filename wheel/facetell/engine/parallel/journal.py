"""A file of finished work that survives a kill, so that a rerun does only what is left."""

import glob
import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facetell import ranks
from facetell.files import atomic, writing


@dataclass(frozen=True)
class Journal:
    """Lines of [key, value]. A key is a hash of all that its value depends on, so a stale value is never found."""

    path: Path

    def load(self, keys: Container[str]) -> dict[str, Any]:
        """Collective: the last value recorded for each of the keys, by any rank."""
        own = {key: value for key, value in self._entries() if key in keys} if ranks.is_leader() else {}
        return ranks.gathered(own)[0]

    def record(self, key: str, value: Any) -> None:
        # A file for each rank, since appending over a network file system is not atomic.
        own = self.path if ranks.is_leader() else self.path.with_name(f"{self.path.name}.rank{ranks.rank()}")
        with writing(own), own.open("a") as file:
            file.write(f"\n{json.dumps([key, value])}\n")  # on a new line, even after one that a kill has torn

    def complete(
        self,
        keys: Collection[str],
        compute: Callable[[Container[str]], Iterable[tuple[str, Any]]],
        is_final: Callable[[Any], bool],
    ) -> dict[str, Any]:
        """Collective: a value for every key. `compute` is given the finished keys, and yields this rank's other ones.

        A value that is not final, such as a failure that the user may mend, is computed again by the next attempt.
        """
        stored, new = self.load(keys), {}
        for key, value in compute(stored):
            new[key] = value
            if is_final(value):
                self.record(key, value)
        return stored | ranks.merged(new)

    def prune(self, keys: Container[str]) -> None:
        """Drop all other entries. Call it only after a success, since a failed job's forerunner may be run again."""
        if ranks.is_leader() and (parts := self._parts()):
            with atomic(self.path) as scratch, scratch.open("w") as file:
                file.writelines(f"{json.dumps(entry)}\n" for entry in self._entries() if entry[0] in keys)
            for part in set(parts) - {self.path}:
                part.unlink()

    def _parts(self) -> list[Path]:
        of_others = sorted(self.path.parent.glob(glob.escape(self.path.name) + ".rank*"))
        return list(filter(Path.exists, [self.path, *of_others]))

    def _entries(self) -> Iterator[tuple[str, Any]]:
        for part in self._parts():
            with part.open("rb") as lines:
                for line in filter(bytes.strip, lines):
                    with suppress(ValueError, TypeError):
                        key, value = json.loads(line)
                        yield key, value
