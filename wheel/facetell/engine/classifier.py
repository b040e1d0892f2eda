"""The base class of the tasks that answer with class probabilities."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from facetell.engine.calibration import BETWEEN_THRESHOLDS, INCONCLUSIVE, REAL, UNCALIBRATED, Calibration
from facetell.engine.data.form import choose_form
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import ItemsById
from facetell.engine.data.labels import Columns
from facetell.engine.data.submission import SubmissionRows, answers_in, follow_sample
from facetell.engine.metric import Takes, as_metric, decided
from facetell.engine.panel import Examination, Panel, Scored
from facetell.engine.settings import Names
from facetell.engine.task import Answer, Draw, Task
from facetell.errors import unknown
from facetell.lazy import LazyModule
from facetell.media.pictures.images import read_image, shrink

if TYPE_CHECKING:
    from torch import Tensor, nn

    from facetell.models import classifier as networks
else:
    nn, networks = LazyModule("torch.nn"), LazyModule("facetell.models.classifier")

log = logging.getLogger(__name__)

_SHOWN = 3  # classes
_FAR, _FAR_WEIGHT = 1.0, 20.0  # a log distance past which no lead makes a picture familiar
_LEADS, _LEAD_WEIGHT = (0.01, 3.0), 2.0  # of the top logit over the mean. Far from the data, any lead may be huge.
GENERATED = {"fake", "ai", "generated", "synthetic"}
_POSITIVE = {"1", "true", "yes", "positive", *GENERATED}
GENUINE = {"real", "human", "authentic", "genuine", "nature", "original"}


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

    @property
    def chances(self) -> list[float]:
        return list(self.probabilities.values())

    def record(self) -> dict[str, Any]:
        probabilities = {name: round(probability, 6) for name, probability in self.probabilities.items()}
        return {"label": self.label, "verdict": self.verdict or INCONCLUSIVE, "probabilities": probabilities}

    def headline(self) -> str:
        likeliest = f"{self.label} ({self.probabilities[self.label]:.1%})"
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
    usual_submission: ClassVar[Takes] = "labels"  # where nothing says otherwise

    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    labels: Names = ()  # what a submission calls each class
    positive: str | None = None  # of two classes
    metric: str | None = None
    submits: Takes | None = None  # what that metric takes
    stride: PositiveInt | None = None  # the encoder's stages that are coarser than this are dropped
    statistics: bool = False  # a second head, on the statistics of feature maps at several depths
    bound: PositiveFloat | None = None  # on the size of a logit
    unit_features: bool = False  # the head sees features of length 1
    shrink: PositiveFloat = 1.0  # the factor on the logits

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def table_columns(self) -> Columns:
        return Columns(self.id_column, self.label_column, self.group_column)

    @property
    def scored(self) -> Takes | None:
        """What the competition's metric takes, if that is known."""
        return self.submits or (as_metric(self.metric).takes if self.metric else None)

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.labels or (("0", "1") if self.outputs == 1 else self.classes)

    @property
    def positive_class(self) -> int | None:
        """Of two classes: the one that is set, or the one that is not real, or 1. None if that cannot be told."""
        if len(self.classes) != 2:
            return None
        names = [{own.lower() for own in pair} for pair in zip(self.classes, self.spellings, strict=True)]
        if self.positive and not any(self.positive.lower() in own for own in names):
            raise unknown("class", self.positive, self.classes)
        for wanted, is_positive in ({(self.positive or "").lower()}, True), (_POSITIVE, True), (GENUINE, False):
            if len(found := [number for number, own in enumerate(names) if own & wanted]) == 1:
                return found[0] if is_positive else 1 - found[0]
        return None

    @property
    def real_class(self) -> int | None:
        """The one class whose name says that it is genuine, if there is one."""
        found = [number for number, name in enumerate(self.classes) if name.lower() in GENUINE]
        return found[0] if len(found) == 1 else None

    def fake_logits(self, scores: np.ndarray) -> np.ndarray:
        """Of real against fake, the one logit that thresholds lie on, as (..., 1). Other scores stay as they are."""
        if self.outputs != 2 or (real := self.real_class) is None:
            return scores
        return np.asarray(scores[..., [1 - real]] - scores[..., [real]])

    def suspicion(self, answer: Any) -> float | None:
        return None if self.real_class is None else 1 - answer.chances[self.real_class]

    @property
    def class_order(self) -> list[int]:
        """For a metric, which takes the second of two classes for the positive one."""
        return [1, 0] if self.positive_class == 0 else list(range(len(self.classes)))

    def submission_rows(self, items: ItemsById, sample: Path | None, left_out: LeftOut) -> SubmissionRows:
        rows = follow_sample(sample, None, items, left_out) if sample else SubmissionRows(self.columns, items)
        form = choose_form(
            self, answers_in(rows.sample, rows.id_column) if rows.sample else None, sample or "the submission"
        )
        if sample or self.scored:
            log.info("A submission holds %s", form.described(self.classes))
        columns = rows.columns if sample else [self.columns[0], *form.columns]
        return replace(rows, columns=columns, cells=partial(form.cells, labels=self.spellings))

    def decision(self, score: np.ndarray, calibration: Calibration | None) -> int:
        """The class to submit as a label."""
        threshold = calibration.label_threshold if calibration else None
        return self.class_order[decided(self.probabilities(score)[self.class_order], threshold)]

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        pixels = draw.damage(self.test_ops)(read_image(Path(row.path)))
        return {"pixels": shrink(pixels, self.shape), "target": np.array(row.target, np.int64)}

    def network(self, *, fresh: bool) -> nn.Module:
        assert self.mean and self.std, "with_normalisation sets these"
        encoder, pretrained = self.encoder_name(fresh=fresh), fresh and self.pretrained
        head = self.stride, self.statistics, self.bound, self.unit_features
        return networks.Classifier(encoder, self.outputs, self.size, self.mean, self.std, pretrained, *head)

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, targets = model(batch["pixels"]).float(), batch["target"]
        accuracy = (logits.argmax(dim=1) == targets).float().mean()
        return {
            "loss": nn.functional.cross_entropy(logits, targets),
            "accuracy": accuracy,
            "outputs": logits,
            "targets": targets,
        }

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(..., outputs) scores → (..., classes) probabilities, as they would stand in a submission."""
        odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30))  # so that none is quite zero
        return odds / odds.sum(axis=-1, keepdims=True)

    def examine(self, decoded: Any, panels: Sequence[Panel]) -> Examination:
        """A picture of an unknown class may have ordinary features, and then shows only in a narrow lead."""

        def with_lead(scored: Scored) -> Scored:
            lead = np.clip(scored.score.max() - scored.score.mean(), *_LEADS)
            beyond = _FAR_WEIGHT * max(scored.novelty - _FAR, 0)
            return scored._replace(novelty=scored.novelty + beyond - _LEAD_WEIGHT * float(np.log(lead)))

        found = super().examine(decoded, panels)
        return replace(found, scored=[with_lead(own) if isinstance(own, Scored) else own for own in found.scored])

    def fallback(self, item: Any) -> np.ndarray:
        return np.zeros(self.outputs)

    def answer(self, score: np.ndarray) -> Answer:
        probabilities = dict(zip(self.classes, self.probabilities(score).tolist(), strict=True))
        return ClassAnswer(int(score.argmax()), probabilities, self.spellings)

    def conclude(
        self, score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
    ) -> Answer:
        answer = self.answer(score).about(index=(index := self.decision(score, calibration)))
        if calibration is None:
            return answer.about(verdict=INCONCLUSIVE, reason=UNCALIBRATED)
        if calibration.is_novel(novelty):
            return answer.about(verdict=INCONCLUSIVE, reason=f"{self.none_of_them}: it is unlike the training data")
        if calibration.fake_above is None or (real := self.real_class) is None:
            return answer.about(verdict=self.classes[index])
        verdict = calibration.verdicts(self.fake_logits(score)[0], np.array(novelty))
        if verdict == INCONCLUSIVE:
            return answer.about(verdict=INCONCLUSIVE, reason=BETWEEN_THRESHOLDS)
        return answer.about(verdict=self.classes[real if verdict == REAL else 1 - real])
