"""The results of a submission so far, and the files that keep them: the CSV, its report and a journal."""

import csv
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from facetell import ranks
from facetell.engine import journal
from facetell.engine.sheet import Sheet
from facetell.engine.task import Effort, Item, Task
from facetell.errors import NoFaceError
from facetell.files import as_text, fingerprint, stamp
from facetell.outputs import OutputFiles

_WRITE_EVERY = 1.0  # seconds at least
_WRITING_SHARE = 0.02  # of the time at most, however many rows there are

Revision = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class Result:
    status: str
    reason: str = ""
    score: list[float] | None = None
    effort: Effort | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0.0


_MISSING = Result("missing", "no input file has this name")


class Ledger:
    """`identity` stands for the models and settings. Journalled results count only under the same one."""

    def __init__(self, task: Task, sheet: Sheet, out: Path | None, identity: str) -> None:
        self.task = task
        self.sheet = sheet
        self.out = out
        self.results: dict[Item, Result] = {}
        self.unanswered = Result("pending", "not reached")
        self._answers = {item: task.answer(task.fallback(item)) for _, item in sheet.rows}
        self._keys = {item: fingerprint(identity, item, stamp(item.path)) for _, item in sheet.rows if item}
        self._journal = out and _journal_of(out)
        self._write_due = 0.0
        self._earlier_answers = 0  # that are on disk and not among `results`
        if out:
            self._files = claim_submission(task, out, sheet.inputs)

    @property
    def items(self) -> list[Item]:
        """Those that this rank is to answer."""
        return list(ranks.own(list(self._keys)))

    def resume(self, only: Effort | None) -> None:
        """Take up the results of an earlier attempt: all that still hold, or `only` those of one effort."""
        if self._journal is None:
            return
        items = {key: item for item, key in self._keys.items()}
        for key, stored in journal.resume(self._journal, items).items():
            effort = Effort(**stored.pop("effort"))
            if only in (None, effort):
                self._keep(items[key], Result(effort=effort, **stored))
        if self.out and self.out.exists() and (report := beside(self.out, "report")).exists():
            with report.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
                earlier = {row[0] for row in csv.reader(file) if row[1:2] == ["ok"]}
            self._earlier_answers = len(
                earlier - {as_text(name) for name, _, result in self.rows() if result.status == "ok"}
            )

    def record(self, item: Item, result: Result) -> None:
        earlier = self.results.get(item)
        if earlier and earlier.status == "ok" and result.status != "ok":
            return  # a cheap answer beats a failed attempt at a better one
        self._keep(item, result)
        if self._journal and result.status in ("ok", NoFaceError.status):  # any other cause may be mended
            journal.record(self._journal, self._keys[item], asdict(result))

    def merge(self) -> None:
        """Together: take in the other ranks' results."""
        if ranks.count() > 1:
            own = {item: self.results[item] for item in self.items if item in self.results}
            for item, result in ranks.merged(own).items():
                self._keep(item, result)

    def revise(self, revision: Revision) -> None:
        """Change all the answers in the light of each other."""
        self._answers = dict(zip(self._answers, revision(list(self._answers.values())), strict=True))

    def write_if_due(self) -> None:
        if time.monotonic() >= self._write_due:
            self.write()

    def write(self) -> None:
        """Bring the files up to date, unless that would replace the answers of another job before this one is done."""
        started = time.monotonic()
        if self.out and ranks.is_leader() and not self._earlier_answers:
            self._files.write_csv(
                self.out, self.sheet.columns, self.sheet.filled(answer.cells for _, answer, _ in self.rows())
            )
            header, report = self.report()
            self._files.write_csv(
                beside(self.out, "report"), header, ([as_text(name), *rest] for name, *rest in report)
            )
        self._write_due = started + max(_WRITE_EVERY, (time.monotonic() - started) / _WRITING_SHARE)

    def finish(self) -> None:
        """Write every file of a job that has succeeded."""
        self._earlier_answers = 0
        self.write()
        if not (self.out and self._journal and ranks.is_leader()):
            return
        if rows := [{"id": as_text(name), **row} for name, answer, _ in self.rows() for row in answer.details]:
            self._files.write_csv(beside(self.out, self.task.details), list(rows[0]), (row.values() for row in rows))
        if self.sheet.left_out.reasons:
            self._files.write_csv(beside(self.out, "skipped"), self.sheet.left_out.header, self.sheet.left_out.rows())
        else:
            beside(self.out, "skipped").unlink(missing_ok=True)
        journal.prune(self._journal, set(self._keys.values()))

    def rows(self) -> Iterator[tuple[str, Any, Result]]:
        for name, item in self.sheet.rows:
            yield name, self._answers[item], self.results.get(item, self.unanswered) if item else _MISSING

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

    def _keep(self, item: Item, result: Result) -> None:
        self.results[item] = result
        if result.score is not None:
            self._answers[item] = self.task.answer(np.array(result.score))


def claim_submission(task: Task, out: Path, inputs: Iterable[Path]) -> OutputFiles:
    side_files = [beside(out, kind) for kind in ("report", "skipped", task.details) if kind]
    return OutputFiles("submission", [out, *side_files], inputs, _journal_of(out))


def _journal_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.journal")


def beside(out: Path, kind: str) -> Path:
    return out.with_suffix(f".{kind}.csv")
