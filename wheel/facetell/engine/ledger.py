"""The results of a submission so far, and the files that keep them: the CSV, its report and a journal."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from facetell.engine import journal
from facetell.engine.sheet import Sheet
from facetell.engine.task import Effort, Task
from facetell.engine.workers import LOST
from facetell.files import as_text, fingerprint, stamp, write_csv

_WRITE_EVERY = 1.0  # seconds at least
_WRITING_SHARE = 0.02  # of the time at most, however many rows there are


@dataclass(frozen=True)
class Result:
    status: str
    reason: str = ""
    cells: list[Any] | None = None
    effort: Effort | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0.0


_MISSING = Result("missing", "no input file has this name")


class Ledger:
    """`identity` stands for the models and settings. Journalled results count only under the same one."""

    def __init__(self, task: Task, sheet: Sheet, out: Path | None, identity: str) -> None:
        self.sheet = sheet
        self.out = out
        self.results: dict[Path, Result] = {}
        self.unanswered = Result("pending", "not reached")
        self._fallback = task.fallback
        self._keys = {path: fingerprint(identity, path, stamp(path)) for _, path in sheet.rows if path}
        self._journal = out and out.with_name(f".{out.name}.journal")
        self._write_due = 0.0

    @property
    def files(self) -> list[Path]:
        return list(self._keys)

    def resume(self, only: Effort | None) -> None:
        """Take up the results of an earlier attempt: all that still hold, or `only` those of one effort."""
        if self._journal is None:
            return
        paths = {key: path for path, key in self._keys.items()}
        for key, stored in journal.resume(self._journal, paths).items():
            effort = Effort(**stored.pop("effort"))
            if only in (None, effort):
                self.results[paths[key]] = Result(effort=effort, **stored)

    def record(self, path: Path, result: Result) -> None:
        earlier = self.results.get(path)
        if earlier and earlier.status == "ok" and result.status != "ok":
            return  # a cheap answer beats a failed attempt at a better one
        self.results[path] = result
        if self._journal and result.status not in LOST:  # those deserve another try in a rerun
            journal.record(self._journal, self._keys[path], asdict(result))

    def write_if_due(self) -> None:
        if time.monotonic() >= self._write_due:
            self.write()

    def write(self) -> None:
        started = time.monotonic()
        if self.out:
            place = self.sheet.id_column
            rows = ([*cells[:place], name, *cells[place:]] for name, cells, _ in self.rows())
            write_csv(self.out, self.sheet.columns, rows)
            header, report = self.report()
            write_csv(report_path(self.out), header, ([as_text(name), *rest] for name, *rest in report))
        self._write_due = started + max(_WRITE_EVERY, (time.monotonic() - started) / _WRITING_SHARE)

    def rows(self) -> Iterator[tuple[str, list[Any], Result]]:
        for name, path in self.sheet.rows:
            result = self.results.get(path, self.unanswered) if path else _MISSING
            yield name, result.cells or list(self._fallback), result

    def report(self) -> tuple[list[str], list[list[Any]]]:
        counted = list(dict.fromkeys(name for result in self.results.values() for name in result.counts))
        rows = [
            [
                *(name, result.status, result.reason),
                *(result.counts.get(figure) for figure in counted),
                *(result.effort and result.effort.span, round(result.seconds, 3)),
            ]
            for name, _, result in self.rows()
        ]
        return ["id", "status", "reason", *counted, "span", "seconds"], rows

    def statuses(self) -> Counter[str]:
        return Counter(result.status for _, _, result in self.rows())


def report_path(out: Path) -> Path:
    return out.with_suffix(".report.csv")
