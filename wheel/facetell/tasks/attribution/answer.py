"""One picture's answer, and the assignment that makes a test set's classes equal."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SHOWN = 3


@dataclass(frozen=True)
class Source:
    index: int
    probabilities: dict[str, float]  # by generator, among those that the model was trained on
    labels: tuple[str, ...] = field(repr=False)

    @property
    def label(self) -> str:
        """The generator's name."""
        return list(self.probabilities)[self.index]

    @property
    def cells(self) -> tuple[str]:
        return (self.labels[self.index],)

    @property
    def details(self) -> list[dict[str, float]]:
        return [{f"p_{name}": round(probability, 6) for name, probability in self.probabilities.items()}]

    @property
    def shown(self) -> list[dict[str, Any]]:
        ranked = sorted(self.probabilities, key=lambda name: (name != self.label, -self.probabilities[name]))
        return [{"generator": name, "probability": f"{self.probabilities[name]:.3f}"} for name in ranked[:_SHOWN]]


def balance(answers: list[Source]) -> list[Source]:
    """The likeliest assignment in which no class has two pictures more than another."""
    from facetell.tasks.attribution.balance import even_assignment

    chosen = even_assignment(-np.log([list(answer.probabilities.values()) for answer in answers]))
    return [
        Source(index, answer.probabilities, answer.labels)
        for answer, index in zip(answers, chosen.tolist(), strict=True)
    ]
