"""An evaluation of classifiers: their shrink factors, scores, confusions and worst items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from facetell.engine.calibration import Calibration
from facetell.engine.classifier import Classifier
from facetell.engine.inference.predictor import ensemble_calibration
from facetell.engine.metric import AnyMetric, log_losses
from facetell.engine.run import Run
from facetell.engine.validation.evaluation import CLEAN, MIXED, Evaluation
from facetell.engine.validation.findings import OPTIMISTIC, Findings, Key
from facetell.engine.validation.metrics import (
    cross_fitted,
    cross_fitting_parts,
    fit_shift,
    fit_shrink,
    fit_threshold,
    metric_names,
    resampled,
)
from facetell.engine.validation.thresholds import fit_calibration, verdict_shares
from facetell.media.pictures.formats import is_picture

UNSHRUNK = "mixed, not shrunk"
BY_GROUP = ", pooled by group"
_OF_RANKS = ("auc", "average_precision")


@dataclass(frozen=True)
class ClassFindings(Findings):
    guide: ClassVar[str] = "Balanced log loss is at equal class priors."

    shrinks: np.ndarray  # (runs, items): the factor that each item's score is reported with
    shifts: np.ndarray  # likewise, added first
    metric: AnyMetric | None = None
    is_fitted: bool = False  # on these items, so that thresholds must be cross-fitted

    @classmethod
    def of(
        cls, runs: Sequence[Run], evaluation: Evaluation, false_alarms: float | None, metric: AnyMetric | None
    ) -> Self:
        """Given a rate of `false_alarms`, each run's shrink factor and thresholds are fitted and stored in it."""
        shrinks = np.array([np.full(len(evaluation.table), run.task.shrink) for run in runs])
        shifts = np.array([np.full(len(evaluation.table), run.task.shift) for run in runs])
        if false_alarms is None:
            notes = [f"{run.folder.name} is scored with its stored shrink factor, {run.task.shrink}." for run in runs]
            return cls(runs, evaluation, notes, shrinks, shifts, metric)
        plain, notes, calibrated = cls(runs, evaluation, [], shrinks, shifts, metric), [], []
        for number, run in enumerate(runs):
            damaged = evaluation.scores[number, plain.under(MIXED)]
            shrinks[number], shifts[number] = cross_fitted(plain.task, damaged, plain.targets, plain.groups)
            shift = fit_shift(plain.task, damaged, plain.targets)
            shrink = fit_shrink(plain.task, damaged + shift, plain.targets)
            logits = shrink * (evaluation.scores[number] + shift)
            calibration = plain.calibration(logits, evaluation.novelty[number], false_alarms)
            scored = {"metric": metric.name, "submits": metric.takes} if metric else {}
            if run.credit and evaluation.table["fold"].notna().all():  # a published run stays as it is
                calibrated.append(run.calibrated(shrink, calibration, shift))
                continue
            run.update(partial(Run.with_settings, changes=scored))
            calibrated.append(run.update(partial(Run.calibrated, shrink=shrink, calibration=calibration, shift=shift)))
            stored = f"the shrink factor {shrink}" + f" and the shift {shift}" * bool(shift)
            notes.append(f"Stored {stored} in {run.folder.name}. The scores use cross-fitted ones.")
            notes += calibration.notes()
        return cls(calibrated, evaluation, notes, shrinks, shifts, metric, is_fitted=True)

    def calibration(self, logits: np.ndarray, novelty: np.ndarray, false_alarms: float) -> Calibration:
        """For a model's shrunk (conditions, items, outputs) logits."""
        copies = self._for_thresholds
        fake_logits, is_fake = self.task.fake_logits(logits[copies]), self.targets != self.task.real_class
        calibration = fit_calibration(fake_logits, novelty[copies], is_fake, self.groups, false_alarms)
        return replace(calibration, label_threshold=self._threshold(logits, slice(None)))

    @property
    def _for_thresholds(self) -> list[int]:
        """A user's files are as often damaged as not."""
        return [*self.under(CLEAN), self.under(MIXED)[0]]

    def _threshold(self, logits: np.ndarray, rows: np.ndarray | slice) -> float | None:
        if not (self.metric and self.metric.takes == "labels" and len(self.task.classes) == 2):
            return None
        probabilities = self.probabilities(logits[self._for_thresholds])[:, rows][..., self.task.class_order]
        return fit_threshold(self.metric, probabilities, np.array(self.task.class_order)[self.targets[rows]])

    def _thresholds(self, logits: np.ndarray, is_main: bool) -> np.ndarray | None:
        """For each item: fitted on other groups, or else the stored one."""
        stored = ensemble_calibration(self.runs)
        if not stored or stored.label_threshold is None or not (self.is_fitted or is_main):
            return None
        thresholds = np.full(len(self.targets), stored.label_threshold)
        for own in cross_fitting_parts(self.groups) if self.is_fitted else ():
            thresholds[own] = self._threshold(logits, ~own)
        return thresholds

    @property
    def metrics(self) -> tuple[str, ...]:
        return metric_names(self.metric)

    @property
    def task(self) -> Classifier:
        return cast(Classifier, self.runs[0].task)

    @property
    def targets(self) -> np.ndarray:
        return self.evaluation.table["target"].to_numpy()

    @property
    def shifted(self) -> np.ndarray:
        return self.evaluation.scores + self.shifts[:, None, :, None]

    @cached_property
    def outputs(self) -> dict[str, np.ndarray]:
        return self.by_model(self.shifted * self.shrinks[:, None, :, None])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """An item with no answer falls back on equal chances."""
        return self.task.probabilities(np.nan_to_num(logits))

    def pooled_repeats(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The main model's probabilities and the targets, over all the repeats of a condition."""
        logits = self.outputs[self.main][self.under(name)]
        return np.concatenate(self.probabilities(logits)), np.tile(self.targets, len(logits))

    def described(self, outputs: np.ndarray) -> dict[str, Any]:
        columns = zip(self.task.classes, self.probabilities(outputs).T, strict=True)
        return {"target": self.targets} | {f"p_{name}": column for name, column in columns}

    def pairs(self) -> Iterator[tuple[Key, Key, Key]]:
        for model in self.outputs:
            yield (f"{model}, shrunk less not shrunk", MIXED), (model, MIXED), (model, UNSHRUNK)
        yield from super().pairs()
        first, *others = self.outputs
        yield from (((f"{model} less {first}", UNSHRUNK), (model, UNSHRUNK), (first, UNSHRUNK)) for model in others)

    def worst(self, count: int = 12) -> pd.DataFrame:
        """The items with the highest log loss under mixed damage, at most two a group, with their worst repeat."""
        repeats = self.outputs[self.main][self.under(MIXED)]
        losses = np.array([log_losses(self.probabilities(logits), self.targets) for logits in repeats])
        ranked = self.evaluation.table[["id", "path", "group", "target"]].assign(
            log_loss=losses.mean(axis=0), repeat=losses.argmax(axis=0), p_true=np.exp(-losses.max(axis=0))
        )
        return ranked.sort_values("log_loss", ascending=False).groupby("group").head(2).head(count)

    def confusions(self) -> np.ndarray:
        """Counts by true and predicted class, over all the mixed repeats."""
        probabilities, targets = self.pooled_repeats(MIXED)
        return np.asarray(confusion_matrix(targets, probabilities.argmax(axis=1), labels=range(len(self.task.classes))))

    def confused_pairs(self, count: int = 10) -> pd.DataFrame:
        """The commonest mistakes under mixed damage. The rate is a share of the true class."""
        counts, names = self.confusions(), np.array(self.task.classes)
        true, predicted = np.nonzero(counts - np.diag(counts.diagonal()))
        pairs = pd.DataFrame({"true": names[true], "predicted": names[predicted], "count": counts[true, predicted]})
        return pairs.assign(rate=pairs["count"] / counts.sum(axis=1)[true]).nlargest(count, "count")

    def verdicts(self) -> pd.DataFrame:
        """For each true class, the share of each verdict under the stored thresholds. Empty if there are none."""
        if not (calibration := ensemble_calibration(self.runs)):
            return pd.DataFrame()
        models = [run.share for run in self.runs]
        novelty, rows = np.average(self.evaluation.novelty, axis=0, weights=models), []
        for name, target in product((CLEAN, MIXED), np.unique(self.targets)):
            own = np.ix_(self.under(name), self.targets == target)
            shares = {"unlike the training data": float(calibration.is_novel(novelty[own]).mean())}
            if calibration.fake_above is not None:
                logits = self.task.fake_logits(self.as_submitted[own])[..., 0]
                shares = verdict_shares(calibration.verdicts(logits, novelty[own])) | shares
            rows.append({"condition": name, "truth": self.task.classes[target], **shares})
        return pd.DataFrame(rows)

    @cached_property
    def as_submitted(self) -> np.ndarray:
        """The main model's logits with the runs' stored shrink factors, on which their thresholds lie."""
        adjusted = [run.adjusted(own) for run, own in zip(self.runs, self.evaluation.scores, strict=True)]
        return self.by_model(np.array(adjusted))[self.main]

    def tables(self) -> dict[str, pd.DataFrame]:
        verdicts = {} if (shares := self.verdicts()).empty else {"Verdicts under the stored thresholds": shares}
        return verdicts | {"The most confused pairs, over all mixed repeats": self.confused_pairs()} | super().tables()

    @cached_property
    def draws(self) -> dict[Key, np.ndarray]:
        draws = self._draws_for(self.outputs)
        if np.ptp([self.shrinks, self.shifts], axis=2).any():
            # Cross-fitted factors differ between groups and so reorder items, which a submission's one factor cannot.
            evenly = self.by_model(self.evaluation.scores * self.shrinks.mean(axis=1)[:, None, None, None])
            for key, ranked in self._draws_for(evenly).items():
                of_ranks = np.isin(self.metrics, _OF_RANKS)
                draws[key][:, of_ranks] = ranked[:, of_ranks]
        return draws

    def _draws_for(self, by_model: dict[str, np.ndarray]) -> dict[Key, np.ndarray]:
        unshrunk = self.by_model(self.evaluation.scores)
        return {
            (model, name): draws
            for model in by_model
            for name, draws in self._rows(by_model[model], unshrunk[model], model == self.main)
        }

    def _rows(self, logits: np.ndarray, unshrunk: np.ndarray, is_main: bool) -> Iterator[tuple[str, np.ndarray]]:
        table, mixed, groups = self.evaluation.table, self.under(MIXED), self.groups

        order, thresholds = self.task.class_order, self._thresholds(logits, is_main)

        def score(
            probabilities: np.ndarray, fell_back: np.ndarray, rows: np.ndarray | slice = slice(None)
        ) -> np.ndarray:
            targets, limits = np.array(order)[self.targets[rows]], None if thresholds is None else thresholds[rows]
            return resampled(probabilities[:, order], targets, fell_back, groups[rows], self.metric, limits)

        def mean_score(copies: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
            return np.mean([score(self.probabilities(copy), np.isnan(copy[:, 0]), rows) for copy in copies], axis=0)

        for name in self.condition_names:
            yield name, mean_score(logits[self.under(name)])
            if name == MIXED:
                averaged = self.probabilities(logits[mixed]).mean(axis=0)
                yield OPTIMISTIC, score(averaged, np.isnan(logits[mixed, :, 0]).all(axis=0))
                yield UNSHRUNK, mean_score(unshrunk[mixed])
        # Pictures that share a group and a label are the frames of a video, which a submission would average.
        videos = table.groupby(["group", "target"]).ngroup().to_numpy()
        _, first = np.unique(videos, return_index=True)
        if len(first) < len(table) and all(is_picture(Path(path)) for path in table["path"]):
            for name in (CLEAN, MIXED):
                pooled = [pd.DataFrame(copy).groupby(videos).mean().to_numpy() for copy in logits[self.under(name)]]
                yield name + BY_GROUP, mean_score(np.array(pooled), first)
