"""One picture's answer, and the assignment that makes a test set's classes equal."""

from dataclasses import dataclass, field, replace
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
    from scipy.optimize import linprog
    from scipy.sparse import eye_array, kron, vstack

    costs = -np.log([list(answer.probabilities.values()) for answer in answers])
    pictures, classes = costs.shape
    by_picture, by_class = (
        kron(eye_array(pictures), np.ones((1, classes))),
        kron(np.ones((1, pictures)), eye_array(classes)),
    )
    # A transport problem, whose corners are whole numbers. As an assignment problem it would take pictures² of memory.
    shares = linprog(
        costs.ravel(),
        A_ub=vstack([by_class, -by_class]),
        b_ub=np.repeat([-(-pictures // classes), -(pictures // classes)], classes),
        A_eq=by_picture,
        b_eq=np.ones(pictures),
        method="highs-ipm",
    ).x.reshape(costs.shape)
    return [replace(answer, index=int(index)) for answer, index in zip(answers, shares.argmax(axis=1), strict=True)]
