"""Fit the factor that a run's logits are shrunk by."""

import numpy as np

from facetell.engine.classification.metrics import balanced_mean, log_losses
from facetell.engine.task import Classifying

_STEPS = 50
_PARTS = 5


def fit_shrink(task: Classifying, scores: np.ndarray, targets: np.ndarray) -> float:
    """The factor with the least log loss at equal class priors. `scores` are (repeats, items, outputs)."""
    logits, labels = np.nan_to_num(scores).reshape(-1, scores.shape[-1]), np.tile(targets, len(scores))

    def loss(shrink: float) -> float:
        return balanced_mean(log_losses(task.probabilities(shrink * logits), labels), labels)

    # Tried one by one, because clipping gives the loss flat stretches on which a line search goes astray.
    return min((round(task.sharpest * step / _STEPS, 2) for step in range(_STEPS, 0, -1)), key=loss)


def cross_fitted_shrink(task: Classifying, scores: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A factor for each item, fitted on other groups than its own, so that the reported gain is a true one."""
    parts = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _PARTS
    shrinks = np.ones(len(targets))
    for part in np.unique(parts):
        if (others := parts != part).any():
            shrinks[~others] = fit_shrink(task, scores[:, others], targets[others])
    return shrinks
