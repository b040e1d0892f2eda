"""The results of a submission so far, and the files that keep them: the CSV, its side files and a journal."""

import csv
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facetell import ranks
from facetell.engine.calibration import Calibration
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import Item
from facetell.engine.data.submission import SubmissionRows
from facetell.engine.parallel.journal import Journal
from facetell.engine.task import Effort, Task
from facetell.errors import FINAL_STATUSES
from facetell.files import as_text, fingerprint, stamp
from facetell.outputs import OutputFiles

_WRITE_EVERY = 1.0  # seconds at least
_WRITING_SHARE = 0.02  # of the time at most, however many rows there are


@dataclass(frozen=True)
class Result:
    """What became of one item."""

    status: str  # "ok", or the kind of failure
    reason: str = ""
    score: list[float] | None = None
    effort: Effort | None = None
    counts: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    novelty: float = math.nan
    evidence: Mapping[str, Any] = field(default_factory=dict)


class Row(NamedTuple):
    id: str
    item: Item | None
    answer: Any  # the task's, or its fallback
    result: Result

    @property
    def reason(self) -> str:
        return self.result.reason or self.answer.reason

    def record(self) -> dict[str, Any]:
        """Its object in a JSON result."""
        return {"id": self.id, "status": self.result.status, "reason": self.reason, **self.answer.record()}


_MISSING = Result("missing", "no input file has this name")


class Results:
    """Every row's result. `identity` stands for the models and settings: only results under the same one are reused."""

    def __init__(
        self, task: Task, rows: SubmissionRows, identity: str = "", calibration: Calibration | None = None
    ) -> None:
        self.task = task
        self.calibration = calibration
        self.rows = rows
        self.by_item: dict[Item, Result] = {}
        self.unanswered = Result("pending", "not reached")
        self.journal: Journal | None = None
        self.keys = {item: fingerprint(identity, item, stamp(item.path)) for _, item in rows.items if item}
        self.own_items = ranks.own(list(self.keys))  # those that this rank is to answer
        self._answers = {item: task.answer(task.fallback(item)) for _, item in rows.items}

    def __iter__(self) -> Iterator[Row]:
        for name, item in self.rows.items:
            yield Row(name, item, self._answers[item], self.by_item.get(item, self.unanswered) if item else _MISSING)

    def resume(self, journal: Journal, only: Effort | None, is_whole: Callable[[Result], bool] = bool) -> None:
        """Take up the results of an earlier attempt: all that still hold, or `only` those of one effort."""
        self.journal, items = journal, {key: item for item, key in self.keys.items()}
        for key, stored in journal.load(items).items():
            result = Result(**stored | {"effort": Effort(**stored["effort"])})
            if only in (None, result.effort) and is_whole(result):
                self._keep(items[key], result)

    def record(self, item: Item, result: Result) -> None:
        earlier = self.by_item.get(item)
        if earlier and earlier.status == "ok" and result.status != "ok":
            return  # a cheap answer beats a failed attempt at a better one
        self._keep(item, result)
        if self.journal and result.status in FINAL_STATUSES:
            self.journal.record(self.keys[item], vars(result) | {"effort": result.effort and asdict(result.effort)})

    def merge(self) -> None:
        """Collective: take in the other ranks' results."""
        if ranks.count() > 1:
            own = {item: self.by_item[item] for item in self.own_items if item in self.by_item}
            for item, result in ranks.merged(own).items():
                self._keep(item, result)

    def revise(self, revision: Callable[[list[Any]], list[Any]]) -> None:
        self._answers = dict(zip(self._answers, revision(list(self._answers.values())), strict=True))

    def report(self) -> tuple[list[str], list[list[Any]]]:
        """The header and the rows of X.report.csv."""
        counted = list(dict.fromkeys(name for result in self.by_item.values() for name in result.counts))
        verdict, rows = ["verdict"] * any(answer.verdict for answer in self._answers.values()), []
        for row in self:
            result = row.result
            spent = result.effort.span if result.effort else None, round(result.seconds, 3)
            verdicts = [as_text(row.answer.verdict)] if verdict else []
            rows.append([row.id, result.status, row.reason, *map(result.counts.get, counted), *spent, *verdicts])
        return ["id", "status", "reason", *counted, "span", "seconds", *verdict], rows

    def statuses(self) -> Counter[str]:
        return Counter(row.result.status for row in self)

    def _keep(self, item: Item, result: Result) -> None:
        self.by_item[item] = result
        if result.score is not None:
            self._answers[item] = self.task.conclude(
                np.array(result.score), result.novelty, result.evidence, self.calibration
            )


class SubmissionFiles:
    """X.csv or X.json, and the files beside it. Making this object refuses any that is not ours to replace."""

    def __init__(self, task: Task, out: Path, inputs: Iterable[Path] = ()) -> None:
        self.out = out
        self._is_json = out.suffix.lower() == ".json"
        # The two may stand side by side, so X.json has X.json.report.csv.
        stem, kinds = (out.name, ()) if self._is_json else (out.stem, (task.details_file,))
        self.side = {kind: out.with_name(f"{stem}.{kind}.csv") for kind in (*kinds, "report", "skipped") if kind}
        self.journal = Journal(out.with_name(f".{out.name}.journal"))
        self._files = OutputFiles("submission", [out, *self.side.values()], inputs, self.journal.path)
        self._due = 0.0
        self._keeps_earlier = False

    def __str__(self) -> str:
        return f"{self.out}, with {' and '.join(path.name for path in self.side.values() if path.exists())}"

    def start(self, results: Results) -> None:
        """Write a complete submission at once, unless that would replace the answers of another job."""
        if self.out.exists() and self.side["report"].exists():
            with self.side["report"].open(newline="", encoding="utf-8", errors="surrogateescape") as file:
                earlier = {cells[0] for cells in csv.reader(file) if cells[1:2] == ["ok"]}
            self._keeps_earlier = not earlier <= {as_text(row.id) for row in results if row.result.status == "ok"}
        self.update(results)

    def update(self, results: Results, *, only_if_due: bool = False) -> None:
        started = time.monotonic()
        if self._keeps_earlier or (only_if_due and started < self._due):
            return
        if not self._is_json:
            self._write(
                self.out, results.rows.columns, results.rows.lines(results.rows.cells(row.answer) for row in results)
            )
        elif ranks.is_leader():
            lines = ",\n".join(json.dumps(row.record(), allow_nan=False) for row in results)
            with self._files.atomic(self.out) as scratch:
                scratch.write_text(f"[\n{lines}\n]\n", "ascii")
        self.write_report(results)
        self._due = started + max(_WRITE_EVERY, (time.monotonic() - started) / _WRITING_SHARE)

    def write_report(self, results: Results) -> None:
        header, report = results.report()
        self._write(self.side["report"], header, ([as_text(name), *rest] for name, *rest in report))

    def finish(self, results: Results, left_out: LeftOut) -> None:
        """Write every file of a job that has succeeded."""
        self._keeps_earlier = False
        self.update(results)
        rows = [{"id": as_text(row.id), **details} for row in results for details in row.answer.details()]
        if rows and not self._is_json:
            self._write(self.side[results.task.details_file], list(rows[0]), (row.values() for row in rows))
        if ranks.is_leader():
            left_out.write(self._files, self.side["skipped"])
        self.journal.prune(set(results.keys.values()))

    def _write(self, path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        if ranks.is_leader():
            self._files.write_csv(path, header, rows)
