"""What a validation has found out about a run's scores, and the verdicts that follow from it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

REAL, FAKE, INCONCLUSIVE = "real", "fake", "inconclusive"
UNCALIBRATED = "the run is uncalibrated: it has no thresholds until `facetell validate` fits them"
BETWEEN_THRESHOLDS = "the probability lies between the run's thresholds"


@dataclass(frozen=True)
class Calibration:
    """Limits that were fitted out of fold, and how often they erred on groups that they were not fitted on."""

    items: float  # that were held out
    novelty_limit: float | None  # above it, input is unlike the training data
    # The rest is for real against fake, and thresholds are on the logit of a fake after shrinking.
    false_alarm_rate: float | None = None  # that was asked for
    real_below: float | None = None
    fake_above: float | None = None
    false_alarms: float | None = None  # the share of real items that were called fake
    misses: float | None = None  # of fakes that were called real
    undecided: float | None = None  # of all, at equal priors
    label_threshold: float | None = None  # on the positive of two classes' probability, for a metric that takes labels

    @classmethod
    def mean(cls, each: Sequence[Self | None], models: Sequence[float]) -> Self | None:
        """For an ensemble, whose score is the same mean of its runs' scores. None unless every run has one."""
        rows = [asdict(own) for own in each if own]
        if len(rows) < len(each):
            return None
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return cls(*(None if None in own else float(np.average(own, weights=models)) for own in columns.values()))  # type: ignore[arg-type]

    def thresholds(self) -> str:
        if self.real_below is None or self.fake_above is None:
            return ""
        real, fake = 1 / (1 + np.exp([-self.real_below, -self.fake_above]))
        return f"The verdict is real below {real:.1%} and fake above {fake:.1%}."

    def error_rates(self) -> str:
        """In words. Nothing for a run without thresholds."""
        if self.false_alarms is None:
            return ""
        return (
            f"On {self.items:,.0f} held-out items, clean and damaged, the verdicts called {self.false_alarms:.1%} of "
            f"the real ones fake and {self.misses:.1%} of the fakes real, and left {self.undecided:.0%} inconclusive."
        )

    def notes(self) -> list[str]:
        threshold = self.label_threshold and f"Labels are decided at a probability of {self.label_threshold:.3f}."
        return [note for note in (self.thresholds(), self.error_rates(), threshold) if note]

    def is_novel(self, novelty: np.ndarray | float) -> np.ndarray:
        return np.isposinf(novelty) | np.greater(novelty, np.inf if self.novelty_limit is None else self.novelty_limit)

    def verdicts(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """An item with no answer has NaN for its logit."""
        assert self.real_below is not None and self.fake_above is not None
        conditions = [self.is_novel(novelty), logits > self.fake_above, logits < self.real_below]
        return np.select(conditions, [INCONCLUSIVE, FAKE, REAL], INCONCLUSIVE)
