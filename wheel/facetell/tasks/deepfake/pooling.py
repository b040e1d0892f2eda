"""From the logits of faces to those of segments, people and a video, allowing for the number of chances.

The highest of many real faces is high by chance alone. So each maximum here gives up what the same choice would have
gained among real faces, which is nothing where there is no choice.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_LEAST_FRAMES, _LEAST_SECONDS = 3, 0.9  # of a segment
_ALIKE_SECONDS = 2.0  # for which a model's error on a face stays much the same
_LENGTH_STEP = 1.2  # between the lengths of segment that are tried
_MAD_TO_DEVIATION = 1.48


class Stretch(NamedTuple):
    first: int  # among a person's frames
    stop: int
    logit: float


@dataclass(frozen=True)
class Series:
    """One person's frames, in order."""

    logits: np.ndarray
    weights: np.ndarray  # of each in a mean
    seconds: np.ndarray  # that each stands for
    spread: float  # of the model's logits over real faces

    @cached_property
    def score(self) -> float:
        """The mean, unless a sustained segment stands out from it by more than chance."""
        best, length = float(np.average(self.logits, weights=self.weights)), _LEAST_FRAMES
        while length < len(self.logits):
            firsts = np.arange(len(self.logits) - length + 1)
            means, seconds = self._over(firsts, firsts + length)
            if (lasting := np.flatnonzero(seconds >= _LEAST_SECONDS)).size:
                top = lasting[means[lasting].argmax()]
                best = max(best, float(means[top]) - self._by_chance(seconds[top]))
            length = max(length + 1, round(length * _LENGTH_STEP))
        return best

    def suspect_stretches(self) -> list[Stretch]:
        """Where the person is more likely fake than real. None if that is not so of the person as a whole."""
        if self.score <= 0:
            return []
        runs: list[list[int]] = []
        for first, stop in np.flatnonzero(np.diff(self._steady > 0, prepend=False, append=False)).reshape(-1, 2):
            if runs and self.seconds[runs[-1][1] : first].sum() < _LEAST_SECONDS:
                runs[-1][1] = stop
            else:
                runs.append([first, stop])
        firsts, stops = np.array(runs or [[0, len(self.logits)]]).T
        means, seconds = self._over(firsts, stops)
        allowed = means - [self._by_chance(own) for own in seconds]
        kept = (allowed > 0) & (seconds >= _LEAST_SECONDS) & (stops - firsts >= _LEAST_FRAMES)
        kept[allowed.argmax()] |= not kept.any()
        return list(map(Stretch, firsts[kept].tolist(), stops[kept].tolist(), means[kept].tolist()))

    @cached_property
    def _steady(self) -> np.ndarray:
        """The median of each frame and its neighbours, which one odd frame cannot move."""
        if len(self.logits) < _LEAST_FRAMES:
            return self.logits
        medians = np.median(np.lib.stride_tricks.sliding_window_view(self.logits, 3), axis=1)
        return np.pad(medians, 1, "edge")

    @cached_property
    def _deviation(self) -> float:
        """Of this person's frames, within what is plausible for a real one."""
        centre = _weighted_median(self.logits, self.weights)
        deviation = _MAD_TO_DEVIATION * _weighted_median(np.abs(self.logits - centre), self.weights)
        return float(np.clip(deviation, self.spread / 2, self.spread))

    @cached_property
    def _sums(self) -> np.ndarray:
        return np.pad(np.cumsum([self._steady * self.weights, self.weights, self.seconds], axis=1), [(0, 0), (1, 0)])

    def _over(self, firsts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the seconds of each stretch."""
        total, weight, seconds = self._sums[:, stops] - self._sums[:, firsts]
        return total / weight, seconds

    def _by_chance(self, seconds: float) -> float:
        if seconds <= 0:
            return 0.0
        chances = 2 * self._sums[2, -1] / seconds - 1  # stretches that overlap by half
        return self._deviation * _expected_rank(1, chances) / max(1, seconds / _ALIKE_SECONDS) ** 0.5


def most_suspect(scores: np.ndarray, spread: float) -> float:
    """Of a video, from its people: the best mean of its few most suspect ones, each less what its rank gains."""
    gains = [spread * _expected_rank(rank, len(scores)) for rank in range(1, len(scores) + 1)]
    return float((np.cumsum(np.sort(scores)[::-1] - gains) / np.arange(1, len(scores) + 1)).max())


def _expected_rank(rank: int, count: float) -> float:
    """The expected value of the `rank`-th highest of `count` standard normal numbers, by Blom's formula."""
    return NormalDist().inv_cdf((count - rank + 0.625) / (count + 0.25))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
