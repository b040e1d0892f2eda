"""Scores of class probabilities."""

from collections.abc import Callable

import numpy as np

from facetell.engine.intervals import resampling_weights

METRICS = ("log_loss", "balanced_log_loss", "auc", "accuracy", "fallbacks")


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
