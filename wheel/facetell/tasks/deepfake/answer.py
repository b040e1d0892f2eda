"""The deepfake task's answer: a probability, a verdict, and each person with their suspect segments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from facetell.engine.calibration import BETWEEN_THRESHOLDS, INCONCLUSIVE, UNCALIBRATED, Calibration
from facetell.engine.task import Answer

CLIP = 1e-3  # one confident mistake then costs 6.9 in log loss, not infinity


class Segment(NamedTuple):
    """Seconds in which a person seems fake, with the mean probability there."""

    start: float
    end: float
    probability: float


class FaceBox(NamedTuple):
    """A person's face in one frame. `probability` is None for a face that is too small to judge."""

    time: float
    frame: int
    box: list[int]  # x0, y0, x1, y1
    probability: float | None


@dataclass(frozen=True)
class Person:
    """One person in one shot, or in shots from one camera. `probability` is None if they are too small to judge."""

    probability: float | None
    start: float
    end: float
    boxes: list[FaceBox] = field(repr=False)
    segments: list[Segment]

    def record(self) -> dict[str, Any]:
        lists = {name: [each._asdict() for each in getattr(self, name)] for name in ("boxes", "segments")}
        return vars(self) | lists


@dataclass(frozen=True)
class DeepfakeAnswer(Answer):
    """The `probability` that a video or a photo is fake, the `verdict` with its `reason`, and the `people`.

    >>> answer = facetell.load("run").predict("clip.mp4")
    >>> answer.verdict, answer.people[0].segments
    ('fake', [Segment(start=11.0, end=19.1, probability=0.94)])
    """

    probability: float
    verdict: str = INCONCLUSIVE
    reason: str = ""
    evidence: Mapping[str, Any] = field(default_factory=dict, repr=False)  # of the examination
    index: int = field(default=0, repr=False)  # of the class, for a submission of labels

    @cached_property
    def people(self) -> list[Person]:
        """The most suspect first."""
        return [
            Person(
                _rounded(person["logit"]),
                person["start"],
                person["end"],
                [FaceBox(time, frame, box, _rounded(logit)) for time, frame, box, logit in person["boxes"]],
                [Segment(start, end, round(probability_of(logit), 6)) for start, end, logit in person["segments"]],
            )
            for person in self.evidence.get("people", ())
        ]

    @property
    def chances(self) -> tuple[float, float]:
        return 1 - self.probability, self.probability

    def cells(self) -> tuple[float]:
        return (round(self.probability, 6),)

    def record(self) -> dict[str, Any]:
        people = [person.record() for person in self.people]
        return {"probability": self.cells()[0], "verdict": self.verdict, "people": people}

    def headline(self) -> str:
        return f"{self.verdict} ({self.probability:.1%} likely to be fake)"


def probability_of(logits: Any) -> Any:
    fake = np.clip((1 + np.tanh(logits / 2)) / 2, CLIP, 1 - CLIP)  # the sigmoid, in a form that cannot overflow
    return fake if np.ndim(fake) else float(fake)


def concluded(
    score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
) -> DeepfakeAnswer:
    verdict = str(calibration.verdicts(score[0], np.array(novelty))) if calibration else INCONCLUSIVE
    if evidence["doubt"] or not calibration:
        reasons = [evidence["doubt"] or UNCALIBRATED]
    elif calibration.is_novel(novelty):
        reasons = ["the face is unlike those that the run was trained on"]
    else:
        reasons = [BETWEEN_THRESHOLDS] * (verdict == INCONCLUSIVE)
    if small := sum(person["logit"] is None for person in evidence["people"]):
        reasons.append(f"{small} face(s) are too small to judge")
    return DeepfakeAnswer(probability_of(score[0]), verdict, "; ".join(reasons), evidence)


def _rounded(logit: float | None) -> float | None:
    return None if logit is None else round(probability_of(logit), 6)
