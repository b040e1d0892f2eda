"""A run's models as they examine one item, and what they find."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from facetell.errors import ItemError

Network = Callable[[np.ndarray], np.ndarray]  # (N, height, width, 3) uint8 → (N, outputs)


class Model(NamedTuple):
    run: int  # its run's place in the ensemble
    fold: int
    network: Network
    has_novelty: bool  # as its last output
    spread: float  # the standard deviation of its first logit within the first class


@dataclass
class Panel:
    """The models of one run that answer one item. It notes the novelty of all that they are shown, and their time."""

    task: Any
    viewer: Any  # the task's, for this run
    models: Sequence[Model]
    weight: float = 1.0  # of each model in the ensemble
    seconds: float = 0.0
    _novelty: list[np.ndarray] = field(default_factory=list)

    @property
    def networks(self) -> list[Network]:
        return [lambda pixels, model=model: self._ask(model, pixels) for model in self.models]  # type: ignore[misc]

    @property
    def spread(self) -> float:
        return float(np.mean([model.spread for model in self.models]))

    def take_novelty(self) -> list[np.ndarray]:
        """Of each picture in each call of a network since this was last asked. NaN from a model that gives none."""
        noted, self._novelty = self._novelty, []
        return noted

    def _ask(self, model: Model, pixels: np.ndarray) -> np.ndarray:
        started = time.monotonic()
        outputs = model.network(pixels)
        self.seconds += time.monotonic() - started
        self._novelty.append(outputs[:, -1] if model.has_novelty else np.full(len(outputs), np.nan))
        return outputs[:, :-1] if model.has_novelty else outputs


class Scored(NamedTuple):
    score: np.ndarray  # the mean over a run's models, before its shrink factor
    novelty: float  # how unlike the training data the item is. Infinite if it cannot be judged for another reason.


@dataclass(frozen=True)
class Examination:
    """What the panels made of one item."""

    scored: Sequence[Scored | ItemError]  # by each panel
    counts: Mapping[str, float]  # columns for the submission's report
    evidence: Mapping[str, Any] = field(default_factory=dict)  # whatever else `Task.conclude` needs, fit for JSON
    kept: Any = None  # for a page, if that was asked for
