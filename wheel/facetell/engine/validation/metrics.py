"""Scores of class probabilities, their bootstrap intervals over groups, and the shrink factor that suits them best."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from facetell.engine.classifier import Classifier

RESAMPLES = 500
METRICS = ("log_loss", "balanced_log_loss", "auc", "accuracy", "fallbacks")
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


def log_losses(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(targets)), targets])


def balanced_mean(values: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean if every class were equally common."""
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(targets, weights)
    return float(np.mean(np.bincount(targets, weights * values)[totals > 0] / totals[totals > 0]))


def resampled(probabilities: np.ndarray, targets: np.ndarray, fell_back: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(resamples, METRICS): the scores themselves, then those of each resample."""
    losses, right = log_losses(probabilities, targets), probabilities.argmax(axis=1) == targets
    # With two classes, either one's AUC against the rest is the AUC.
    labels = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    aucs = [_weighted_auc(probabilities[:, label], targets == label) for label in labels]
    return np.array(
        [
            (
                np.average(losses, weights=weights),
                balanced_mean(losses, targets, weights),
                np.mean([auc(weights) for auc in aucs]),
                np.average(right, weights=weights),
                np.average(fell_back, weights=weights),
            )
            for weights in resampling_weights(groups)
        ]
    )


def _weighted_auc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """Sorts once, where scikit-learn's would sort again for each resample."""
    _, ranks = np.unique(scores, return_inverse=True)

    def auc(weights: np.ndarray) -> float:
        positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan

    return auc


def fit_shrink(task: Classifier, scores: np.ndarray, targets: np.ndarray) -> float:
    """The factor with the least log loss at equal class priors. `scores` are (repeats, items, outputs)."""
    logits, labels = np.nan_to_num(scores).reshape(-1, scores.shape[-1]), np.tile(targets, len(scores))

    def loss(shrink: float) -> float:
        return balanced_mean(log_losses(task.probabilities(shrink * logits), labels), labels)

    # A grid search, because clipping gives the loss flat stretches on which a line search fails.
    return min((round(task.largest_shrink * step / _STEPS, 2) for step in range(_STEPS, 0, -1)), key=loss)


def cross_fitted_shrink(task: Classifier, scores: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A factor for each item, fitted on other groups than its own, so that the reported gain is a true one."""
    shrinks = np.ones(len(targets))
    for own in cross_fitting_parts(groups):
        shrinks[own] = fit_shrink(task, scores[:, ~own], targets[~own])
    return shrinks


def cross_fitting_parts(groups: np.ndarray) -> list[np.ndarray]:
    """A mask of the items in each fifth of the groups. None if there is only one group."""
    parts = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _PARTS
    return [parts == part for part in np.unique(parts) if (parts != part).any()]
