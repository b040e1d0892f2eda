"""Score runs as a test would: held-out raw files, damaged before anything else sees them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from facetell import ranks
from facetell.engine.classifier import Classifier
from facetell.engine.data.inventory import LeftOut
from facetell.engine.inference.predictor import check_ensemble, default_effort
from facetell.engine.inference.runtime import choose_runtime
from facetell.engine.metric import METRICS, AnyMetric
from facetell.engine.parallel.workers import check_worker_count
from facetell.engine.reports import page
from facetell.engine.run import Run
from facetell.engine.validation import holdout
from facetell.engine.validation.class_figures import ClassFigures
from facetell.engine.validation.evaluation import Evaluation, evaluate, list_conditions
from facetell.engine.validation.findings import Findings
from facetell.errors import FacetellError, NoFaceError
from facetell.files import as_text
from facetell.media.ops import OPS, Op
from facetell.media.pictures.formats import is_picture
from facetell.outputs import OutputFiles

_FEW_GROUPS = 20
_MOST_UNREAD = 0.05


@dataclass(frozen=True)
class Validation:
    """What `facetell.validate` found. `scores` has a row for each model and condition, and `figures` the plots.

    >>> facetell.validate("run").scores.loc[("run", "mixed"), ["auc", "auc_low", "auc_high"]]
    """

    findings: Findings
    folder: Path
    notes: list[str]

    @property
    def scores(self) -> pd.DataFrame:
        return self.findings.scores

    @property
    def predictions(self) -> pd.DataFrame:
        return self.findings.predictions

    @cached_property
    def figures(self) -> dict[str, Figure]:
        return self.findings.figures()

    def headline(self) -> pd.DataFrame:
        return readable(self.findings.headline())

    def __str__(self) -> str:
        return "\n".join([self.headline().to_string(index=False), *self.notes, f"Wrote {self.folder / 'report.html'}"])


def validate(
    runs: Sequence[Run],
    out: Path,
    data: Path | None,
    ops: Sequence[Op],
    repeats: int,
    each_op: bool,
    limit: int | None,
    false_alarms: float | None,
    workers: int | None,
    runtime: str,
    metric: AnyMetric | None = None,
    find: Callable[..., Findings] | None = None,
    fit_on_data: bool = False,
) -> Validation:
    """`false_alarms` is the rate to fit thresholds for, or None to fit nothing. `find` replaces `Findings.of`.

    Other `data` may be a test set, so nothing is fitted on it unless `fit_on_data` is true.
    """
    if false_alarms is not None and not 0 < false_alarms < 0.5:
        raise FacetellError(f"the rate of false alarms lies between 0 and 0.5, not {false_alarms}")
    if repeats < 1 or (limit is not None and limit < 1):
        raise FacetellError("repeats and limit must be at least 1")
    check_ensemble(runs)
    check_worker_count(workers)
    findings_type: Any = runs[0].task.findings_type() or (isinstance(runs[0].task, Classifier) and ClassFigures)
    if not findings_type:
        raise FacetellError(f"the {runs[0].task.name} task has no `findings_type`, so it cannot be scored")
    journal, left_out = out / ".validation.journal", LeftOut()
    paths = [out / name for name in ("report.html", "scores.csv", "predictions.csv", "skipped.csv", "oof.csv")]
    files = OutputFiles("validation", paths, filter(None, [data]), out / ".journal")
    table = holdout.separate(runs, data, journal, left_out) if data else holdout.out_of_fold(runs)
    left_out.report(out / "skipped.csv")
    if limit and limit < len(table):
        table = table.sample(limit, random_state=0).sort_index().reset_index(drop=True)
    if fit_on_data and table["target"].nunique() < len(runs[0].task.classes):
        raise FacetellError(f"{data}: fitting thresholds needs files of every class")
    has_videos = not all(is_picture(Path(path)) for path in table["path"])
    ops = [op for op in ops if has_videos or op.rewrite is None]
    if not ops:
        raise FacetellError("none of the ops applies to this data")
    conditions = list_conditions(ops, repeats, each_op, default_effort(runs).frames if has_videos else None)
    evaluation = evaluate(runs, table, conditions, journal, choose_runtime(runtime), workers)

    groups = table["group"].nunique()
    notes = [f"{len(table):,} items in {groups:,} groups, {f'from {data}' if data else 'out of fold'}."]
    if groups < _FEW_GROUPS:
        notes.append("With so few groups, even the intervals are rough.")
    metric = metric or METRICS.get(getattr(runs[0].task, "metric", None) or "")
    if any(run.blended for run in runs) and not (find or data):
        notes.append("The blend's weights were fitted on these items. Its own report has cross-fitted scores.")
        false_alarms = None
    if data and not fit_on_data:
        false_alarms = None
    if false_alarms and runs[0].task.classes and (cause := _why_not_full(runs, evaluation, ops, has_videos, data)):
        notes.append(f"Calibration needs a full validation, and this one {cause}.")
        false_alarms = None
    findings = (find or findings_type.of)(runs, evaluation, false_alarms, metric)
    validation = Validation(findings, out, [*notes, *findings.notes])
    if not ranks.is_leader():
        return validation
    tables = {"predictions": validation.predictions, "scores": validation.scores.reset_index()}
    for stem, rows in (tables if data else tables | {"oof": findings.for_stacking()}).items():
        texts = {name: rows[name].map(as_text) for name in ("id", "group", "model", "condition") if name in rows}
        with files.atomic(out / f"{stem}.csv") as scratch:
            rows.assign(**texts).to_csv(scratch, index=False, float_format="%.6g", errors="surrogateescape")
    left_out.write(files, out / "skipped.csv")
    with files.atomic(out / "report.html") as scratch:
        page.write_page(scratch, "validation.html", validation=validation, findings=findings, readable=readable)
    return validation


def _why_not_full(
    runs: Sequence[Run], evaluation: Evaluation, ops: Sequence[Op], has_videos: bool, data: Path | None
) -> str:
    """What keeps a validation from being a full one, if anything. On other data, the user chooses the items and ops."""
    if not data and not all(holdout.covers_out_of_fold(run, evaluation.table) for run in runs):
        return "leaves held-out items out"
    if not data and {name for name, op in OPS.items() if has_videos or op.rewrite is None} - {op.name for op in ops}:
        return "leaves test ops out"
    if (~np.isin(evaluation.failures[0], ("", NoFaceError.status))).mean() > _MOST_UNREAD:
        return "could not read many of its files"
    return ""


def readable(scores: pd.DataFrame) -> pd.DataFrame:
    """Each metric with its interval in one cell."""

    def cell(row: pd.Series, name: str) -> str:
        value, low, high = row[[name, f"{name}_low", f"{name}_high"]]
        return "n/a" if math.isnan(value) else f"{value:.3f} ({low:.3f} to {high:.3f})"

    metrics = scores.columns[:-3:3]
    cells = {name.replace("_", " "): [cell(row, name) for _, row in scores.iterrows()] for name in metrics}
    return pd.DataFrame(cells, scores.index).assign(fallbacks=scores["fallbacks"].map("{:.1%}".format)).reset_index()
