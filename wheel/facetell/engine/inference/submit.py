"""Answer many files within a time budget, with a valid submission on disk at every moment."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Any

from facetell import defaults
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import find_items
from facetell.engine.inference.budget import Job, TimeBudget
from facetell.engine.inference.pool import model_workers
from facetell.engine.inference.predictor import (
    Prediction,
    Predictor,
    check_ensemble,
    default_effort,
    ensemble_calibration,
)
from facetell.engine.inference.results import Result, Results, SubmissionFiles
from facetell.engine.inference.runtime import choose_runtime
from facetell.engine.parallel.workers import Workers, check_worker_count, worker_count
from facetell.engine.run import Run
from facetell.engine.task import Effort, with_options
from facetell.errors import FacetellError
from facetell.files import fingerprint
from facetell.lazy import LazyModule
from facetell.progress import progress
from facetell.version import __version__

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = LazyModule("pandas")
_FILES_PER_WORKER = 3


@dataclass(frozen=True)
class Summary:
    """What `facetell.submit` did. Print it for one line, or take `table()` for a row for each file.

    >>> facetell.submit("test_videos", "run").table().query("status != 'ok'")
    """

    results: Results
    left_out: LeftOut  # the files that have no row
    files: SubmissionFiles | None
    reused: int  # answers from an earlier attempt
    seconds: float

    def table(self) -> pd.DataFrame:
        """The report, with each file's answer after its id where that is one row of the submission."""
        header, rows = self.results.report()
        report, names = pd.DataFrame(rows, columns=header), self.results.rows.answer_columns
        answers = pd.DataFrame(
            [self.results.rows.cells(row.answer) for row in self.results] if names else None, columns=names
        )
        return pd.concat([report[["id"]], answers, report.drop(columns="id")], axis=1)

    def text(self) -> str:
        """The answers, for a person to read."""
        rows: list[dict[str, Any]] = []
        for name, _, answer, result in self.results:
            failure = [{"status": result.status, "reason": result.reason}]
            rows += [{"id": name, **row} for row in (answer.shown() if result.status == "ok" else failure)]
        table = pd.DataFrame(rows) if self.results.task.details_file else self.table()
        table = table[sorted(table, key=lambda name: name == "reason")]  # which is long
        shown = table.convert_dtypes().astype(object).fillna("").to_string(index=False)
        return f"{shown}\n{self.results.task.caveat}".rstrip()

    def __str__(self) -> str:
        statuses = ", ".join(f"{count} {status}" for status, count in self.results.statuses().most_common())
        line = f"{len(self.results.rows.items)} item(s) in {self.seconds:.1f} s: {statuses}"
        line += f", {self.reused} from an earlier attempt" if self.reused else ""
        for count, kind in (len(self.left_out.reasons), "left out"), (self.left_out.plain, "text or hidden"):
            line += f". {count} other file(s): {kind}" if count else ""
        if self.files:
            line += f". Wrote {self.files}"
        return line


def submit(
    runs: Sequence[Run],
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    sample: Path | None = None,
    deadline: float = math.inf,
    effort: Effort | None = None,
    timeout: float = defaults.TIMEOUT,
    workers: int | None = None,
    runtime: str = defaults.RUNTIME,
    as_video: bool = False,
    **options: Any,
) -> Summary:
    """`deadline` is on the monotonic clock, and infinite where there is no budget. `options` are the task's own."""
    began, task, left_out = time.monotonic(), runs[0].task, LeftOut()
    check_ensemble(runs)
    check_worker_count(workers)
    effort, runtime = effort or default_effort(runs), choose_runtime(runtime)
    revision = with_options(task, task.revision, **options)

    # List the rows, and take up what an earlier attempt left.
    items = (
        task.folders_as_items(inputs, left_out) if as_video else find_items(inputs, task.accepts, task.listed, left_out)
    )
    described = [(run.identity, run.task.shrink, run.task.shift, run.weight) for run in runs]
    identity = fingerprint(__version__, runtime, effort, described)
    results = Results(task, task.submission_rows(items, sample, left_out), identity, ensemble_calibration(runs))
    read = [*inputs, *filter(None, [sample]), *(item.path for _, item in items)]
    if files := SubmissionFiles(task, out, read) if out else None:
        results.resume(files.journal, only=None if math.isfinite(deadline) else effort)
        files.start(results)
    left_out.report(files.side["skipped"] if files else None)
    reused = len(results.by_item)

    budget = TimeBudget(results, effort, deadline, timeout)
    answer_all(results, budget, model_workers(_start_worker, [runs], runtime, budget.most_jobs, workers), files)
    if not results.statuses()["ok"]:
        if files:
            files.update(results)
        first = next(iter(results))
        raise FacetellError(f"no file got an answer. {first.id}: {first.result.reason}")
    if revision:
        results.revise(revision)
    if files:
        files.finish(results, left_out)
    return Summary(results, left_out, files, reused, time.monotonic() - began)


def answer_all(
    results: Results, budget: TimeBudget, workers: AbstractContextManager[Workers], files: SubmissionFiles | None
) -> None:
    """Whatever goes wrong, the answers so far reach the disk."""
    try:
        with workers as pool:
            _keep_busy(results, budget, pool, files)
        results.merge()
        results.unanswered = Result("out_of_time", "the budget ran out before its turn")
    except BaseException:
        if files:
            files.update(results)
        raise


def _keep_busy(results: Results, budget: TimeBudget, pool: Workers, files: SubmissionFiles | None) -> None:
    of_others = len(results.by_item.keys() - results.own_items)
    with progress(
        "answering", len(results.own_items), initial=len(results.by_item) - of_others, unit="file", miniters=0
    ) as bar:
        while budget.seconds_left > 0:
            while pool.idle and (job := budget.next_job(len(pool), pool.running)):
                pool.give(job, budget.timeout_for(job.effort))
            if not pool.running and (pool.idle or not budget.most_jobs):
                break
            for outcome in pool.collect(min(budget.seconds_left, 1.0)):
                budget.record(outcome)
            bar.set_postfix_str(pool.news, refresh=False)
            bar.update(len(results.by_item) - of_others - bar.n)
            if files:
                files.update(results, only_if_due=True)


def _start_worker(predictor: Predictor) -> Callable[[Job], Prediction]:
    return lambda job: predictor.score(job.item, job.effort)


@dataclass(frozen=True)
class Projection:
    """The time that `files` files like the timed ones would take, as in `project_time("clips", "run", 4000).hours`."""

    timed: int  # files
    seconds_per_file: float  # with every worker busy
    files: int

    @property
    def hours(self) -> float:
        return self.seconds_per_file * self.files / 3600

    def __str__(self) -> str:
        return (
            f"{self.seconds_per_file:.2f} s a file, over {self.timed} file(s). "
            f"Projected for {self.files:,} such files on this machine: {self.hours:.2f} h"
        )


def project(runs: Sequence[Run], inputs: Sequence[Path], files: int) -> Projection:
    paths = [item.path for _, item in find_items(inputs, runs[0].task.accepts, runs[0].task.listed, LeftOut())]
    wanted = _FILES_PER_WORKER * worker_count(len(paths))
    chosen = paths[:: max(1, len(paths) // wanted)][:wanted]
    seconds = [result.seconds for result in submit(runs, chosen).results.by_item.values() if result.status == "ok"]
    return Projection(len(seconds), mean(seconds) / worker_count(len(chosen)), files)
