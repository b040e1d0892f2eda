"""Scores of class probabilities, their bootstrap intervals over groups, and the shrink factor that suits them best."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize

from facetell.engine.classifier import Classifier
from facetell.engine.metric import METRICS, AnyMetric, Weighted, decided, log_losses

RESAMPLES = 500
_USUAL = ("log_loss", "balanced_log_loss", "auc", "accuracy", "fallbacks")
_SHIFT_PULL = 5.0  # towards none, over the number of items. A few dozen cannot show a lean.
_STEPS = 50
_PARTS = 5


def resampling_weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    """A weight for each item: all ones, and then those of each resample.

    The resamples depend on the groups alone, so two results can be subtracted one by one for a paired interval.
    """
    # Frames of one video err together, so resampling single items would give intervals that are far too narrow.
    count, rng = groups.max() + 1, np.random.default_rng(0)
    yield np.ones(len(groups))
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(count, size=count), minlength=count)[groups].astype(float)


def with_intervals(draws: np.ndarray, metrics: Sequence[str]) -> dict[str, float]:
    """Each metric with the ends of its 95% interval, from its value under each of `resampling_weights`."""
    summary: dict[str, float] = {}
    for name, values in zip(metrics, draws.T, strict=True):
        defined = values[1:][np.isfinite(values[1:])]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        summary |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return summary


def balanced_mean(values: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean if every class were equally common."""
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(targets, weights)
    return float(np.mean(np.bincount(targets, weights * values)[totals > 0] / totals[totals > 0]))


def resampled(
    probabilities: np.ndarray,
    targets: np.ndarray,
    fell_back: np.ndarray,
    groups: np.ndarray,
    metric: AnyMetric | None = None,
    threshold: np.ndarray | None = None,
) -> np.ndarray:
    """(resamples, `metric_names`): the scores themselves, then those of each resample."""
    losses, labels = log_losses(probabilities, targets), decided(probabilities, threshold)
    known: dict[str, Weighted] = {
        "balanced_log_loss": partial(balanced_mean, losses, targets),
        "fallbacks": lambda weights: float(np.average(fell_back, weights=weights)),
    }
    chosen = {**METRICS, **({metric.name: metric} if metric else {})}
    scorers = [
        known.get(name) or chosen[name].weighted(targets, probabilities, labels) for name in metric_names(metric)
    ]
    return np.array([[score(weights) for score in scorers] for weights in resampling_weights(groups)])


def metric_names(metric: AnyMetric | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*([metric.name] if metric else []), *_USUAL]))


def fit_threshold(metric: AnyMetric, probabilities: np.ndarray, targets: np.ndarray) -> float:
    """For (repeats, items, 2) probabilities. Of equally good ones, that nearest one half."""
    flat, truth = np.concatenate(list(probabilities)), np.tile(targets, len(probabilities))
    levels = np.unique(np.quantile(flat[:, 1], np.linspace(0, 1, 2 * _STEPS + 1)))
    candidates = sorted([0.5, *((levels[:-1] + levels[1:]) / 2).tolist()], key=lambda level: abs(level - 0.5))
    return float(
        max(candidates, key=lambda level: metric.weighted(truth, flat, decided(flat, level))(np.ones(len(truth))))
    )


def fit_shrink(task: Classifier, scores: np.ndarray, targets: np.ndarray) -> float:
    """The factor with the least log loss at equal class priors. `scores` are (repeats, items, outputs)."""
    logits, labels = np.nan_to_num(scores).reshape(-1, scores.shape[-1]), np.tile(targets, len(scores))

    def loss(shrink: float) -> float:
        return balanced_mean(log_losses(task.probabilities(shrink * logits), labels), labels)

    # A grid search, because clipping gives the loss flat stretches on which a line search fails.
    return min((round(task.largest_shrink * step / _STEPS, 2) for step in range(_STEPS, 0, -1)), key=loss)


def fit_shift(task: Classifier, scores: np.ndarray, targets: np.ndarray) -> float:
    """To add to a single logit before it is shrunk. A model that knows its few real faces by heart leans to fake."""
    if "shift" not in task.settings():
        return 0.0
    logits, labels = scores.ravel(), np.tile(targets, len(scores))

    def loss(line: np.ndarray) -> float:
        losses = np.logaddexp(0, np.nan_to_num(line[0] * (logits + line[1])) * (1 - 2 * labels))
        return balanced_mean(losses, labels) + _SHIFT_PULL / len(targets) * float(line[1]) ** 2

    return round(
        float(minimize(loss, [task.largest_shrink, 0], bounds=[(0, task.largest_shrink), (None, None)]).x[1]), 2
    )


def cross_fitted(task: Classifier, scores: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A shrink factor and a shift for each item, fitted on other groups, so that the reported gain is a true one."""
    fitted = np.array([np.ones(len(targets)), np.zeros(len(targets))])
    for own in cross_fitting_parts(groups):
        shift = fit_shift(task, scores[:, ~own], targets[~own])
        fitted[:, own] = np.c_[[fit_shrink(task, scores[:, ~own] + shift, targets[~own]), shift]]
    return fitted


def cross_fitting_parts(groups: np.ndarray) -> list[np.ndarray]:
    """A mask of the items in each fifth of the groups. None if there is only one group."""
    parts = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _PARTS
    return [parts == part for part in np.unique(parts) if (parts != part).any()]
