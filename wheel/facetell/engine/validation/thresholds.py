"""Fit the limits behind a run's verdicts on held-out scores, and measure how often those verdicts err."""

from dataclasses import replace

import numpy as np

from facetell.engine.calibration import FAKE, INCONCLUSIVE, REAL, Calibration
from facetell.engine.validation.metrics import cross_fitting_parts

_NOVEL_SHARE = 0.025  # of held-out items, which are like the training data and yet taken for unlike it


def fit_calibration(
    logits: np.ndarray, novelty: np.ndarray, targets: np.ndarray, groups: np.ndarray, rate: float
) -> Calibration:
    """`logits` are shrunk, and (copies, items, outputs). `novelty` is (copies, items)."""
    calibration = _fitted(logits, novelty, targets, rate)
    if logits.shape[-1] > 1:
        return calibration
    verdicts = calibration.verdicts(logits[..., 0], novelty)
    for own in cross_fitting_parts(groups):
        others = _fitted(logits[:, ~own], novelty[:, ~own], targets[~own], rate)
        verdicts[:, own] = others.verdicts(logits[:, own, 0], novelty[:, own])
    real, fake = (verdict_shares(verdicts[:, targets == target]) for target in (0, 1))
    undecided = (real[INCONCLUSIVE] + fake[INCONCLUSIVE]) / 2
    return replace(calibration, false_alarms=real[FAKE], misses=fake[REAL], undecided=undecided)


def verdict_shares(verdicts: np.ndarray) -> dict[str, float]:
    return {name: float((verdicts == name).sum() / max(verdicts.size, 1)) for name in (REAL, INCONCLUSIVE, FAKE)}


def _fitted(logits: np.ndarray, novelty: np.ndarray, targets: np.ndarray, rate: float) -> Calibration:
    known = novelty[np.isfinite(novelty)]
    calibration = Calibration(len(targets), _exceeded_by(known, _NOVEL_SHARE) if known.size else None)
    if logits.shape[-1] > 1:
        return calibration
    # A verdict never contradicts the probability, so a threshold lies on its own side of one half.
    real, fake = (logits[..., 0][~np.isnan(logits[..., 0]) & (targets == target)] for target in (0, 1))
    fake_above, real_below = (max(0.0, _exceeded_by(own, rate)) if own.size else 0.0 for own in (real, -fake))
    return replace(calibration, false_alarm_rate=rate, real_below=-real_below, fake_above=fake_above)


def _exceeded_by(values: np.ndarray, share: float) -> float:
    """The value that at most this share of new ones is expected to exceed, or the largest if they are too few."""
    return float(np.sort(values)[min(int(np.ceil((len(values) + 1) * (1 - share))), len(values)) - 1])
