"""How far training is through its steps or its time budget, and the learning rate that follows from that."""

import math
import time
from collections.abc import Sequence

from facetell import ranks
from facetell.engine.settings import Training
from facetell.engine.training.checkpoint import State

_WARM_UP = 0.05  # of the cosine schedule
_PLATEAU_FACTOR = 0.3
_PLATEAU_PATIENCE = 2  # epochs with no new best loss


class Schedule:
    """Moves a `State` on, step by step. `held_out` samples must still be scored before the `deadline`."""

    def __init__(self, training: Training, state: State, batches: int, held_out: int, deadline: float) -> None:
        self._training, self._state, self._batches, self._deadline = training, state, batches, deadline
        self._held_out_batches = held_out / training.batch_size
        self._fastest_batch = math.inf  # seconds

    def start_step(self) -> float:
        """The learning rate for the step."""
        self._started = time.monotonic()
        losses = [row.get("held_out_loss", row["loss"]) for row in self._state.history]
        return learning_rate(self._training, self._state.progress, losses)

    def end_step(self, batches: int) -> None:
        """Collective. Every rank takes the leader's progress, so that all take the same steps."""
        state, now = self._state, time.monotonic()
        seconds, is_first = now - self._started, math.isinf(self._fastest_batch)
        self._fastest_batch = min(self._fastest_batch, seconds / batches)
        last_scoring = 0 if is_first else self._fastest_batch * self._held_out_batches / 2  # a first step is slow
        state.batch += batches
        state.seconds += seconds
        steps_left = math.ceil((self._batches - state.batch) / self._training.accumulate)
        state.progress = advance(state.progress, steps_left, seconds, self._deadline - now - last_scoring)
        state.progress = ranks.gathered(state.progress)[0]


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
