"""The triage of many files with several models: results.json, a ranked index.html and a page for each file."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from facetell import ranks
from facetell.engine.calibration import FAKE, REAL
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import find_items, read_listing
from facetell.engine.data.submission import SubmissionRows
from facetell.engine.inference.budget import TimeBudget
from facetell.engine.inference.pool import model_workers
from facetell.engine.inference.predictor import check_ensemble, default_effort, ensemble_calibration
from facetell.engine.inference.results import Result, Results, Row, SubmissionFiles
from facetell.engine.inference.runtime import choose_runtime
from facetell.engine.inference.submit import Summary, answer_all
from facetell.engine.parallel.workers import check_worker_count
from facetell.engine.reports.page import clock, write_page
from facetell.engine.reports.triage import PAGES_FOLDER, Examiner, Models, Triage
from facetell.errors import named
from facetell.files import fingerprint
from facetell.outputs import OutputFiles, claim_folder
from facetell.version import __version__

_SHOWN_SEGMENTS = 4
_PAGE_FILES = "[0-9a-f]" * 24 + ".*"


def scan(
    models: Models, inputs: list[Path], out: Path, deadline: float, timeout: float, workers: int | None, runtime: str
) -> Summary:
    began, left_out, runs = time.monotonic(), LeftOut(), [run for own in models.values() for run in own]
    for own in models.values():
        check_ensemble(own)
    check_worker_count(workers)
    effort, runtime = max(default_effort(own) for own in models.values()), choose_runtime(runtime)
    effort = replace(effort, models=max(default_effort(own).models for own in models.values()))

    def accepts(path: Path) -> bool:
        return any(run.task.accepts(path) for run in runs)

    items = find_items(inputs, accepts, partial(read_listing, accepts=accepts), left_out)
    claim_folder(out, "scan")
    described = [(run.identity, run.task.shrink, run.task.shift, run.weight, run.calibration) for run in runs]
    identity = fingerprint(__version__, runtime, effort, list(models), described)
    task = Triage(costliest=max((run.task for run in runs), key=lambda own: own.frames))
    results = Results(task, SubmissionRows(task.columns, items), identity)
    files = ScanFiles(task, out, models, left_out)
    results.resume(files.journal, None if math.isfinite(deadline) else effort, files.has_page)
    files.start(results)
    left_out.report(files.side["skipped"])
    reused, budget = len(results.by_item), TimeBudget(results, effort, deadline, timeout)
    start = partial(Examiner, list(models), out.absolute(), identity)
    answer_all(results, budget, model_workers(start, list(models.values()), runtime, budget.most_jobs, workers), files)
    files.finish(results, left_out)
    return Summary(results, left_out, files, reused, time.monotonic() - began)


class ScanFiles(SubmissionFiles):
    """A JSON submission whose report is a page too."""

    def __init__(self, task: Triage, folder: Path, models: Models, left_out: LeftOut) -> None:
        super().__init__(task, folder / "results.json")
        self._folder, self._models, self._left_out = folder, models, left_out
        self._index = OutputFiles("scan", [folder / "index.html"])

    def __str__(self) -> str:
        return f"{self._folder / 'index.html'}, with {self.out.name}"

    def has_page(self, result: Result) -> bool:
        return result.status != "ok" or (self._folder / result.evidence["page"]).exists()

    def write_report(self, results: Results) -> None:
        super().write_report(results)
        if not ranks.is_leader():
            return
        rows = [self._row(row) for row in sorted(results, key=_rank)]
        rows += [
            {"id": name, "status": status, "reason": reason, "cells": []}
            for name, (status, reason) in sorted(self._left_out.reasons.items())
        ]
        models = [(name, runs, ensemble_calibration(runs)) for name, runs in self._models.items()]
        with self._index.atomic(self._folder / "index.html") as scratch:
            write_page(scratch, "scan.html", rows=rows, models=models, plain=self._left_out.plain, version=__version__)

    def finish(self, results: Results, left_out: LeftOut) -> None:
        super().finish(results, left_out)
        linked = {Path(row.answer.page).stem for row in results if row.answer.page}
        for file in (self._folder / PAGES_FOLDER).glob(_PAGE_FILES) if ranks.is_leader() else ():
            if file.stem not in linked:
                file.unlink()

    def _row(self, row: Row) -> dict[str, Any]:
        records = [row.answer.models.get(name) for name in self._models]
        segments = sorted(
            (segment["start"], segment["end"])
            for record in filter(None, records)
            for person in record.get("people", ())
            for segment in person["segments"]
            if len(person["boxes"]) > 1
        )
        stretches = [f"{clock(start)}–{clock(end)}" for start, end in _merged(segments)]
        shown = ("status", "reason", "probability", "verdict", "headline")
        cells = [record and {name: record[name] for name in shown if name in record} for record in records]
        record = {name: value for name, value in row.record().items() if name != "models"}
        return record | {"cells": cells, "seconds": named(stretches, _SHOWN_SEGMENTS)}


def _rank(row: Row) -> tuple[bool, int, float]:
    """A fake first, and a file with no answer last."""
    return row.result.status != "ok", {FAKE: 0, REAL: 2}.get(row.answer.verdict, 1), -(row.answer.probability or 0)


def _merged(stretches: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in stretches:
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged
