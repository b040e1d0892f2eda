"""Progress bars that also suit a log file or a notebook, and word from inside one long file."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from facetell import ranks

listeners: list[Callable[[str], None]] = []  # of `report`. A worker passes it on to its parent.


class _Bar(tqdm):
    """Tells a worker's parent too that the work is going on."""

    def display(self, *arguments: Any, **options: Any) -> Any:
        report(self.desc)
        return super().display(*arguments, **options)


def progress(label: str, total: float, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears only after two seconds, and is redrawn less often in a log or a notebook."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return _Bar(items, label, total, mininterval=interval, delay=2, disable=not ranks.is_leader(), **options)


def report_progress(name: str, done: int, total: int) -> None:
    """Say that the work on one file is going on."""
    report(f"{name} {done / total:.0%}")


def report(news: str) -> None:
    for listener in listeners:
        listener(news)
