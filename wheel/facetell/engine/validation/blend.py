"""Fit weights for several runs on their out-of-fold predictions, and store the result as one model."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from scipy.optimize import minimize

from facetell import ranks
from facetell.engine.classifier import Classifier
from facetell.engine.metric import AnyMetric, log_losses
from facetell.engine.run import BLEND_FILE, BLEND_FORMAT, Run
from facetell.engine.validation.class_figures import ClassFigures
from facetell.engine.validation.copies import copy_run
from facetell.engine.validation.evaluation import CLEAN, MIXED, Evaluation
from facetell.engine.validation.findings import Key
from facetell.engine.validation.metrics import balanced_mean, cross_fitted, cross_fitting_parts, fit_shift, fit_shrink
from facetell.engine.validation.validate import Validation, readable, validate
from facetell.errors import FacetellError
from facetell.files import fingerprint, write_json
from facetell.media.ops import OPS
from facetell.outputs import claim_folder

BLEND = "blend"
_PULL = 2.0  # towards equal weights, over the number of items. A few hundred cannot tell good runs apart.
_LEAST_SHARE = 0.02  # below which a run is not worth its time


@dataclass(frozen=True)
class BlendFindings(ClassFigures):
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))  # (runs, items), on unshrunk scores, cross-fitted
    blended: Sequence[Run] = ()

    def by_model(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        raw = self.shifted
        blend = (np.nan_to_num(raw) * self.weights[:, None, :, None]).sum(axis=0)
        return super().by_model(scores) | {BLEND: np.where(np.isnan(raw).all(axis=0), np.nan, blend)}

    def pairs(self) -> Iterator[tuple[Key, Key, Key]]:
        for model in list(self.outputs)[:-1]:
            yield from (((f"{BLEND} less {model}", name), (BLEND, name), (model, name)) for name in (CLEAN, MIXED))


def blend(
    runs: Sequence[Run],
    out: Path,
    metric: AnyMetric | None,
    repeats: int,
    false_alarms: float,
    workers: int | None,
    runtime: str,
) -> Validation:
    if len(runs) < 2 or not isinstance(runs[0].task, Classifier):
        raise FacetellError("a blend takes two or more runs of a classifier. Give keypoint runs to --run as they are")
    if any(out.resolve() in (run.folder.resolve(), *run.folder.resolve().parents) for run in runs):
        raise FacetellError(f"{out}: a blend cannot replace its own input. Choose another folder")
    claim_folder(out, BLEND)
    plain = [replace(run, weight=1.0) for run in runs]
    ops, find = list(OPS.values()), partial(_fitted, rate=false_alarms)
    validation = validate(
        plain, out / "validation", None, ops, repeats, False, None, None, workers, runtime, metric, find
    )
    findings = cast(BlendFindings, validation.findings)
    if ranks.is_leader():
        _store(findings.blended, out)
    gains = readable(findings.differences).query("condition == @MIXED").iloc[:, [0, 2]]
    return replace(validation, notes=[*validation.notes, gains.to_string(index=False)])


def fit_weights(task: Classifier, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The weights on (runs, repeats, items, outputs) scores with the least log loss at equal class priors."""
    equal = np.array([fit_shrink(task, own, targets) for own in scores]) / len(scores)
    logits, labels = np.nan_to_num(scores).reshape(len(scores), -1, scores.shape[-1]), np.tile(targets, scores.shape[1])

    def loss(factors: np.ndarray) -> float:
        losses = log_losses(task.probabilities(np.tensordot(factors * equal, logits, 1)), labels)
        return balanced_mean(losses, labels) + _PULL / len(targets) * float(np.square(factors - 1).sum())

    factors = minimize(loss, np.ones(len(scores)), bounds=[(0, None)] * len(scores)).x
    factors = np.where(factors >= _LEAST_SHARE * factors.sum(), factors, 0) if factors.any() else np.ones(len(scores))
    return np.asarray(factors * equal)


def _fitted(
    runs: Sequence[Run], evaluation: Evaluation, _: None, metric: AnyMetric | None, rate: float
) -> BlendFindings:
    plain = ClassFigures.of(runs, evaluation, None, metric)
    task, targets, damaged = plain.task, plain.targets, evaluation.scores[:, plain.under(MIXED)]
    shrinks, shifts = np.stack([cross_fitted(task, own, targets, plain.groups) for own in damaged], axis=1)
    stored_shifts = np.array([fit_shift(task, own, targets) for own in damaged])
    weights = fit_weights(task, damaged + stored_shifts[:, None, None, None], targets)
    by_item = np.repeat(weights[:, None], len(targets), axis=1)
    for own in cross_fitting_parts(plain.groups):
        others = damaged[:, :, ~own] + shifts[:, own][:, :1, None, None]
        by_item[:, own] = fit_weights(task, others, targets[~own])[:, None]

    shifted = evaluation.scores + stored_shifts[:, None, None, None]
    shares, logits = weights / weights.sum(), np.tensordot(weights, np.nan_to_num(shifted), 1)
    logits[np.isnan(shifted).all(axis=0)] = np.nan
    novelty = np.average(evaluation.novelty[shares > 0], axis=0, weights=shares[shares > 0])
    calibration = plain.calibration(logits, novelty, rate)
    scored = {"metric": metric.name, "submits": metric.takes} if metric else {}
    blended = [
        replace(
            run.calibrated(round(weights.sum(), 4), calibration, shift), weight=share / len(run.members)
        ).with_settings(scored)
        for run, share, shift in zip(runs, shares.tolist(), stored_shifts.tolist(), strict=True)
        if share
    ]
    listed = ", ".join(f"{run.folder.name} {share:.2f}" for run, share in zip(runs, shares, strict=True))
    notes = [f"The weights are {listed}. The blend's scores use cross-fitted ones.", *calibration.notes()]
    shown = [replace(run, calibration=calibration) for run in runs]
    return BlendFindings(shown, evaluation, notes, shrinks, shifts, metric, True, by_item, blended)


def _store(runs: Sequence[Run], out: Path) -> None:
    """Copies, so that the blend outlives its runs. An earlier blend stays whole until the list names the new one."""
    names = [
        f"runs-{fingerprint([(run.identity, run.weight) for run in runs])[:8]}/{number}-{run.folder.name}"
        for number, run in enumerate(runs, 1)
    ]
    for run, name in zip(runs, names, strict=True):
        copy_run(run, out / name)
    write_json(
        out / BLEND_FILE,
        {"format": BLEND_FORMAT, "runs": [f"{name}/{run.file_name}" for run, name in zip(runs, names, strict=True)]},
    )
    for earlier in set(out.glob("runs-" + "[0-9a-f]" * 8)) - {(out / names[0]).parent}:
        shutil.rmtree(earlier)
