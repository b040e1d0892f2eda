"""Scores of class probabilities, with intervals from resampling whole groups."""

from collections.abc import Callable, Iterator

import numpy as np

METRICS = ("log_loss", "balanced_log_loss", "auc", "accuracy", "fallbacks")
RESAMPLES = 500


def log_losses(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(targets)), targets])


def balanced_mean(values: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean if every class were equally common."""
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(targets, weights)
    return float(np.mean(np.bincount(targets, weights * values)[totals > 0] / totals[totals > 0]))


def resampled(probabilities: np.ndarray, targets: np.ndarray, fell_back: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(1 + RESAMPLES, METRICS): the scores themselves, then those of each resample.

    The resamples depend on the groups alone, so two results can be subtracted row by row for a paired interval.
    """
    losses, right = log_losses(probabilities, targets), probabilities.argmax(axis=1) == targets
    # With two classes, either one's AUC against the rest is the AUC.
    aucs = [_weighted_auc(probabilities[:, label], targets == label) for label in range(probabilities.shape[1])][
        -1 if probabilities.shape[1] == 2 else 0 :
    ]
    return np.array(
        [
            (
                np.average(losses, weights=weights),
                balanced_mean(losses, targets, weights),
                np.mean([auc(weights) for auc in aucs]),
                np.average(right, weights=weights),
                np.average(fell_back, weights=weights),
            )
            for weights in _weights(groups)
        ]
    )


def with_intervals(draws: np.ndarray) -> dict[str, float]:
    """Each metric with the ends of its 95% interval."""
    summary: dict[str, float] = {}
    for name, values in zip(METRICS, draws.T, strict=True):
        defined = values[1:][np.isfinite(values[1:])]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        summary |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return summary


def _weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    # Frames of one video err together, so resampling single items would give intervals that are far too narrow.
    count, rng = groups.max() + 1, np.random.default_rng(0)
    yield np.ones(len(groups))
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(count, size=count), minlength=count)[groups].astype(float)


def _weighted_auc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """Sorts once, where scikit-learn's would sort again for each resample."""
    _, ranks = np.unique(scores, return_inverse=True)

    def auc(weights: np.ndarray) -> float:
        positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan

    return auc
