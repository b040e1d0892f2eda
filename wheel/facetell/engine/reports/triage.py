"""What a scan does with one file: every model's answer from one decoding, a page and a thumbnail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from facetell.engine.calibration import FAKE, INCONCLUSIVE, REAL, Calibration
from facetell.engine.classifier import GENUINE
from facetell.engine.data.items import Item
from facetell.engine.inference.budget import Job
from facetell.engine.inference.predictor import Prediction, Predictor
from facetell.engine.reports.explain import Opinion, opinions, write_opinions
from facetell.engine.reports.page import as_jpeg
from facetell.engine.run import Run
from facetell.engine.task import Answer, Effort, Task
from facetell.errors import FINAL_STATUSES, ItemError
from facetell.files import atomic, fingerprint
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import fit, read_image, shrink

PAGES_FOLDER = "pages"
_PICTURE_SIDE, _THUMBNAIL_SIDE = 640, 192

Models = Mapping[str, Sequence[Run]]  # by the name of their column. Each is a run or an ensemble.


@dataclass(frozen=True)
class FileAnswer(Answer):
    """Each of the `models`' answers for a file. `probability` is the highest of theirs that it is not genuine."""

    probability: float | None = None
    verdict: str = INCONCLUSIVE
    page: str | None = None
    thumbnail: str | None = None
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("probability", "verdict", "page", "thumbnail", "models")}

    def cells(self) -> tuple[float | None]:
        return (self.probability,)


@dataclass(frozen=True, kw_only=True)
class Triage(Task):
    """Several tasks as one, for the runner. The `costliest` decides what a time budget can give up."""

    columns = ("id", "probability")

    costliest: Task

    def fallback(self, item: Any) -> np.ndarray:
        return np.empty(0)

    def answer(self, score: np.ndarray) -> FileAnswer:
        return FileAnswer()

    def conclude(
        self, score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
    ) -> FileAnswer:
        return FileAnswer(**evidence)

    def efforts(self, default: Effort) -> list[Effort]:
        return [effort for effort in self.costliest.efforts(default) if effort <= default]

    def reading_cost(self, effort: Effort) -> float:
        return self.costliest.reading_cost(effort)


class Examiner:
    """A worker's handler. `identity` stands for the models, so that another scan's pages are never taken for these."""

    def __init__(self, names: Sequence[str], folder: Path, identity: str, *predictors: Predictor) -> None:
        self._predictors = dict(zip(names, predictors, strict=True))
        self._folder, self._identity = folder, identity

    def __call__(self, job: Job) -> Prediction:
        by_model = self._opinions(job.item.path, job.effort)
        given = [opinion for opinion in by_model.values() if isinstance(opinion, Opinion)]
        errors = [error for error in by_model.values() if isinstance(error, ItemError)]
        if not given:
            raise next((error for error in errors if error.status not in FINAL_STATUSES), errors[0])
        stem = f"{PAGES_FOLDER}/{fingerprint(self._identity, job.item.path)}"
        with atomic(self._folder / f"{stem}.html") as scratch:
            write_opinions(scratch, job.item.path, by_model)
        records = {name: _record(opinion) for name, opinion in by_model.items()}
        suspicions = [record["probability"] for record in records.values() if "probability" in record]
        evidence = {
            "probability": max(suspicions, default=None),
            "verdict": _joint_verdict(given),
            "page": f"{stem}.html",
            "thumbnail": self._thumbnail(given, f"{stem}.jpg"),
            "models": records,
        }
        seconds = sum(opinion.prediction.network_seconds for opinion in given)
        return Prediction(np.empty(0), {}, given[0].prediction.counts, seconds, evidence=evidence)

    def _opinions(self, path: Path, effort: Effort) -> dict[str, Opinion | ItemError]:
        by_task: dict[str, list[str]] = {}
        for name, predictor in self._predictors.items():
            if predictor.runs[0].task.accepts(path):
                by_task.setdefault(predictor.runs[0].task.name, []).append(name)
        if not by_task:
            raise ItemError(path, "none of the runs reads a file of this kind")
        content = read_image(path) if is_picture(path) else None
        found: dict[str, Opinion | ItemError] = {}
        for names in by_task.values():
            predictors = [self._predictors[name] for name in names]
            item: Item = replace(predictors[0].runs[0].task.item(path), content=content)
            try:
                own = opinions(predictors, item, effort, with_maps=False, picture_side=_PICTURE_SIDE)
            except ItemError as error:
                own = [error] * len(names)
            found |= dict(zip(names, own, strict=True))
        return {name: found[name] for name in self._predictors if name in found}

    def _thumbnail(self, given: Sequence[Opinion], name: str) -> str | None:
        pictures = (shown.rgb for opinion in given for exhibit in opinion.exhibits for shown in exhibit.pictures)
        if (rgb := next(pictures, None)) is None:
            return None
        with atomic(self._folder / name) as scratch:
            scratch.write_bytes(as_jpeg(shrink(rgb, fit(rgb.shape[1::-1], _THUMBNAIL_SIDE))))
        return name


def _record(opinion: Opinion | ItemError) -> dict[str, Any]:
    """As in the JSON of `predict`, and with the `probability` of not being genuine wherever there is one."""
    if isinstance(opinion, ItemError):
        return {"status": opinion.status, "reason": opinion.reason}
    answer, suspicion = opinion.answer, opinion.runs[0].task.suspicion(opinion.answer)
    record = {"status": "ok", "reason": answer.reason, "headline": answer.headline(), **answer.record()}
    return record if suspicion is None else record | {"probability": round(suspicion, 6)}


def _joint_verdict(given: Sequence[Opinion]) -> str:
    """Fake if any model says so, since each looks for another kind of fake, and real only if all do."""
    verdicts = {_plain_verdict(own) for own in given if own.runs[0].task.suspicion(own.answer) is not None}
    return FAKE if FAKE in verdicts else REAL if verdicts == {REAL} else INCONCLUSIVE


def _plain_verdict(opinion: Opinion) -> str:
    """A generator's name counts as fake."""
    verdict = opinion.answer.verdict
    return INCONCLUSIVE if verdict == INCONCLUSIVE else REAL if verdict.lower() in GENUINE else FAKE
