"""The base class of the tasks that answer with class probabilities."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from facetell.engine.calibration import INCONCLUSIVE, NOT_VALIDATED, Calibration
from facetell.engine.task import Answer, Draw, Task
from facetell.lazy import LazyModule
from facetell.media.pictures.images import read_image, shrink

if TYPE_CHECKING:
    from torch import Tensor, nn

    from facetell.models import classifier as networks
else:
    nn, networks = LazyModule("torch.nn"), LazyModule("facetell.models.classifier")

_SHOWN = 3  # classes


@dataclass(frozen=True)
class ClassAnswer(Answer):
    """The likeliest class's name as `label`, and every class's probability.

    The `verdict` is that label, or "inconclusive" for a picture that is unlike those of every class.

    >>> answer = facetell.load("run").predict("picture.png")
    >>> answer.label, answer.probabilities[answer.label]
    ('sdxl', 0.93)
    """

    index: int  # of the class
    probabilities: dict[str, float]  # by class
    spellings: tuple[str, ...] = field(repr=False)  # of each class in a submission

    @property
    def label(self) -> str:
        return list(self.probabilities)[self.index]

    def record(self) -> dict[str, Any]:
        probabilities = {name: round(probability, 6) for name, probability in self.probabilities.items()}
        return {"label": self.label, "verdict": self.verdict or INCONCLUSIVE, "probabilities": probabilities}

    def headline(self) -> str:
        likeliest = f"{self.label}, with a probability of {self.probabilities[self.label]:.3f}"
        return f"{INCONCLUSIVE}; the likeliest is {likeliest}" if self.reason else likeliest

    def cells(self) -> tuple[str]:
        return (self.spellings[self.index],)

    def details(self) -> list[dict[str, float]]:
        return [{f"p_{name}": round(probability, 6) for name, probability in self.probabilities.items()}]

    def shown(self) -> list[dict[str, Any]]:
        ranked = sorted(self.probabilities, key=lambda name: (name != self.label, -self.probabilities[name]))
        rows = [{"class": name, "probability": f"{self.probabilities[name]:.3f}"} for name in ranked[:_SHOWN]]
        return [rows[0] | {"verdict": self.verdict, "reason": self.reason}, *rows[1:]]


@dataclass(frozen=True, kw_only=True)
class Classifier(Task):
    """A timm model on whole pictures. A subclass sets `name` and `classes`, and lists each item's class by number."""

    columns = ("id", "label")
    details_file = "probabilities"
    none_of_them: ClassVar[str] = "none of these classes"
    largest_shrink: ClassVar[float] = 5.0  # that validation may fit

    stride: PositiveInt | None = None  # the encoder's stages that are coarser than this are dropped
    shrink: PositiveFloat = 1.0  # the factor on the logits

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        pixels = draw.damage(self.test_ops)(read_image(Path(row.path)))
        return {"pixels": shrink(pixels, self.shape), "target": np.array(row.target, np.int64)}

    def network(self, *, fresh: bool) -> nn.Module:
        assert self.mean and self.std, "with_normalisation sets these"
        pretrained = fresh and self.pretrained
        return networks.Classifier(self.encoder, self.outputs, self.size, self.mean, self.std, pretrained, self.stride)

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, targets = model(batch["pixels"]).float(), batch["target"]
        accuracy = (logits.argmax(dim=1) == targets).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, targets), "accuracy": accuracy}

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(..., outputs) scores → (..., classes) probabilities, as they would stand in a submission."""
        odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30))  # so that none is quite zero
        return odds / odds.sum(axis=-1, keepdims=True)

    def fallback(self, item: Any) -> np.ndarray:
        return np.zeros(self.outputs)

    def answer(self, score: np.ndarray) -> Answer:
        probabilities = dict(zip(self.classes, self.probabilities(score).tolist(), strict=True))
        return ClassAnswer(int(score.argmax()), probabilities, getattr(self, "labels", self.classes))

    def conclude(
        self, score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
    ) -> Answer:
        answer = self.answer(score)
        if calibration is None:
            return answer.about(verdict=INCONCLUSIVE, reason=NOT_VALIDATED)
        if calibration.is_novel(novelty):
            return answer.about(verdict=INCONCLUSIVE, reason=f"{self.none_of_them}: it is unlike the training data")
        return answer.about(verdict=self.classes[score.argmax()])
