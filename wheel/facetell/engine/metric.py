"""The metric that a competition is scored by."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from facetell.errors import unknown

Takes = Literal["probabilities", "labels"]
Weighted = Callable[[np.ndarray], float]  # from a weight for each item to the metric


@dataclass(frozen=True)
class Metric:
    """A metric of your own. `function` takes the true classes' numbers and the predictions, as scikit-learn's do.

    Predictions are the classes' numbers if it `takes` labels. Otherwise they are the positive class's probability, or
    (items, classes) probabilities where there are more than two classes. With two, the positive class's number is 1.

    >>> facetell.validate("run", metric=facetell.Metric("kappa", cohen_kappa_score, takes="labels"))
    """

    name: str
    function: Callable[[np.ndarray, np.ndarray], float]
    takes: Takes = "probabilities"

    def weighted(self, targets: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> Weighted:
        """For bootstrapping, whose weights are whole numbers."""
        predictions = (
            labels if self.takes == "labels" else probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        )

        def score(weights: np.ndarray) -> float:
            rows = np.repeat(np.arange(len(targets)), weights.astype(int))
            try:
                return float(self.function(targets[rows], predictions[rows]))
            except ValueError:  # as for a resample that lacks a class
                if (weights == 1).all():
                    raise
                return np.nan

        return score


@dataclass(frozen=True)
class _BuiltIn:
    """These sort once, where scikit-learn's would start again for each resample."""

    name: str
    takes: Takes

    def weighted(self, targets: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> Weighted:
        count = probabilities.shape[1]
        if self.name == "log_loss":
            losses = log_losses(probabilities, targets)
            return lambda weights: float(np.average(losses, weights=weights))
        if self.takes == "labels":
            cells = targets * count + labels
            return lambda weights: _of_confusions(self.name, np.bincount(cells, weights, count**2).reshape(count, -1))
        classes = [1] if count == 2 else range(count)  # each against the rest
        each = [_of_ranks(self.name, probabilities[:, own], targets == own) for own in classes]
        return lambda weights: float(np.mean([score(weights) for score in each]))


AnyMetric = Metric | _BuiltIn
METRICS = {name: _BuiltIn(name, "probabilities") for name in ("log_loss", "auc", "average_precision")}
METRICS |= {name: _BuiltIn(name, "labels") for name in ("accuracy", "balanced_accuracy", "f1")}
_OTHER_NAMES = {"logloss": "log_loss", "roc_auc": "auc", "ap": "average_precision"}


def as_metric(metric: str | Metric | Callable) -> AnyMetric:
    if not isinstance(metric, str):
        return (
            metric if isinstance(metric, Metric) else Metric(getattr(metric, "__name__", "metric").strip("<>"), metric)
        )
    name = metric.lower().replace("-", "_").replace(" ", "_")
    if (name := _OTHER_NAMES.get(name, name)) not in METRICS:
        raise unknown("metric", metric, METRICS)
    return METRICS[name]


def decided(probabilities: np.ndarray, threshold: float | np.ndarray | None) -> np.ndarray:
    """The classes' numbers. A `threshold` is on the second of two."""
    return probabilities.argmax(axis=-1) if threshold is None else (probabilities[..., 1] > threshold).astype(int)


def log_losses(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(targets)), targets])


def _of_confusions(name: str, counts: np.ndarray) -> float:
    right, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    if name == "accuracy":
        return float(right.sum() / true.sum())
    if name == "balanced_accuracy":
        return float(np.mean(right[true > 0] / true[true > 0]))
    scores = 2 * right / np.maximum(true + predicted, 1e-12)
    return float(scores[1] if len(counts) == 2 else scores[true + predicted > 0].mean())


def _of_ranks(name: str, scores: np.ndarray, is_positive: np.ndarray) -> Weighted:
    _, ranks = np.unique(-scores, return_inverse=True)

    def score(weights: np.ndarray) -> float:
        positives, negatives = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights * ~is_positive)
        if not (positives.any() and negatives.any()):
            return np.nan
        if name == "auc":
            return float(negatives @ (positives.cumsum() - positives / 2) / positives.sum() / negatives.sum())
        precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1e-12)
        return float(positives @ precision / positives.sum())

    return score
