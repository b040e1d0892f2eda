"""The learning rate, as a function of progress and of the losses so far."""

import math
from collections.abc import Sequence

from facetell.engine.training import Training

_WARM_UP = 0.05  # of the cosine schedule
_PLATEAU_FACTOR = 0.3
_PLATEAU_PATIENCE = 2  # epochs with no new best loss


def learning_rate(training: Training, progress: float, losses: Sequence[float]) -> float:
    if training.schedule == "plateau":
        return training.learning_rate * _PLATEAU_FACTOR ** _plateaus(losses)
    warm = min(1.0, 0.1 + progress / _WARM_UP)
    return training.learning_rate * warm * (1 + math.cos(math.pi * progress)) / 2


def advance(progress: float, steps_left: int, step_seconds: float, seconds_left: float) -> float:
    """Progress after a step, so that it reaches 1 with the last step or the last second, whichever comes first.

    Steps and seconds left are counted after that step.
    """
    if steps_left <= 0 or seconds_left <= step_seconds:
        return 1.0
    return progress + (1 - progress) * max(1 / (steps_left + 1), step_seconds / (seconds_left + step_seconds))


def _plateaus(losses: Sequence[float]) -> int:
    best, stale, count = math.inf, 0, 0
    for loss in losses:
        best, stale = (loss, 0) if loss < best else (best, stale + 1)
        if stale == _PLATEAU_PATIENCE:
            stale, count = 0, count + 1
    return count
