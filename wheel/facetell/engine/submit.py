"""Answer many files within a time budget, with a valid submission on disk at every moment."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facetell import __version__
from facetell.engine.ledger import Ledger, Result, Revision, beside
from facetell.engine.plan import Plan
from facetell.engine.predictor import Predictor, check_ensemble, usual_effort
from facetell.engine.run import Run
from facetell.engine.runtime import choose_runtime
from facetell.engine.sheet import lay_out
from facetell.engine.task import Effort, Item
from facetell.engine.workers import DEFAULT_TIMEOUT, Workers, check_worker_count
from facetell.errors import FacetellError
from facetell.files import fingerprint
from facetell.progress import progress

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Summary:
    ledger: Ledger
    reused: int
    seconds: float

    def table(self) -> pd.DataFrame:
        """The report, with each file's answer after its id where that is one row of the submission."""
        import pandas as pd

        sheet, (header, rows) = self.ledger.sheet, self.ledger.report()
        report = pd.DataFrame(rows, columns=header)
        if sheet.numbered:
            return report
        names = [name for column, name in enumerate(sheet.columns) if column != sheet.id_column]
        answers = pd.DataFrame([answer.cells for _, answer, _ in self.ledger.rows()], columns=names)
        return pd.concat([report[["id"]], answers, report.drop(columns="id")], axis=1)

    def text(self) -> str:
        """The answers, for a person to read."""
        import pandas as pd

        rows: list[dict[str, Any]] = []
        for name, answer, result in self.ledger.rows():
            failure = [{"status": result.status, "reason": result.reason}]
            rows += [{"id": name, **row} for row in (answer.shown if result.status == "ok" else failure)]
        table = pd.DataFrame(rows) if self.ledger.task.details else self.table()
        shown = table.convert_dtypes().astype(object).fillna("").to_string(index=False)
        return f"{shown}\n{self.ledger.task.caveat}".rstrip()

    def __str__(self) -> str:
        out, details = self.ledger.out, self.ledger.task.details
        statuses = ", ".join(f"{count} {status}" for status, count in self.ledger.statuses().most_common())
        reused = f", {self.reused} from an earlier attempt" if self.reused else ""
        others = out and " and ".join(beside(out, kind).name for kind in (details, "report") if kind)
        where = f". Wrote {out}, with {others}" if out else ""
        left_out = self.ledger.sheet.left_out
        counts = (len(left_out.reasons), "left out"), (left_out.plain, "text or hidden")
        unused = "".join(f". {count} other file(s): {kind}" for count, kind in counts if count)
        return f"{len(self.ledger.sheet.rows)} item(s) in {self.seconds:.1f} s: {statuses}{reused}{unused}{where}"


def submit(
    runs: Sequence[Run],
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    sample: Path | None = None,
    deadline: float = math.inf,
    frames: int | None = None,
    span: float = 1.0,
    timeout: float = DEFAULT_TIMEOUT,
    workers: int | None = None,
    runtime: str = "auto",
    revision: Revision | None = None,
) -> Summary:
    """`deadline` is on the monotonic clock, and infinite where there is no budget."""
    began = time.monotonic()
    check_ensemble(runs)
    task, usual, runtime = runs[0].task, usual_effort(runs, frames, span), choose_runtime(runtime)
    sheet = lay_out(task, inputs, sample)
    check_worker_count(workers)
    sheet.left_out.report(out and beside(out, "skipped"))
    models = [(run.identity, run.task.shrink) for run in runs]
    ledger = Ledger(task, sheet, out, fingerprint(__version__, runtime, usual, models))
    ledger.resume(only=None if math.isfinite(deadline) else usual)
    reused = len(ledger.results)
    ledger.write()

    plan = Plan(ledger, usual, deadline, timeout)
    try:
        with Workers(partial(_start, runs, runtime), plan.most_jobs, workers) as pool:
            _work_through(plan, pool)
        ledger.merge()
        ledger.unanswered = Result("out_of_time", "the budget ran out before its turn")
    except BaseException:
        ledger.write()
        raise
    if not ledger.statuses()["ok"]:
        ledger.write()
        name, _, result = next(ledger.rows())
        raise FacetellError(f"no file got an answer. {name}: {result.reason}")
    if revision:
        ledger.revise(revision)
    ledger.finish()
    return Summary(ledger, reused, time.monotonic() - began)


def _work_through(plan: Plan, pool: Workers) -> None:
    ledger = plan.ledger
    of_others = len(ledger.results.keys() - ledger.items)
    with progress("answering", len(ledger.items), initial=len(ledger.results) - of_others, unit="file") as bar:
        while plan.seconds_left > 0:
            while pool.idle and (job := plan.next_job(len(pool), pool.running)):
                pool.give(job, plan.timeout_for(job[1]))
            if not pool.running and (pool.idle or not plan.most_jobs):
                break
            for outcome in pool.collect(min(plan.seconds_left, 1.0)):
                plan.record(outcome)
            bar.update(len(ledger.results) - of_others - bar.n)
            ledger.write_if_due()


def _start(runs: Sequence[Run], runtime: str, threads: int) -> Callable[[tuple[Item, Effort]], tuple]:
    predictor = Predictor(runs, runtime, threads)

    def answer(job: tuple[Item, Effort]) -> tuple:
        scored = predictor.score(*job)
        return scored.score.tolist(), scored.counts, scored.network_seconds

    return answer
