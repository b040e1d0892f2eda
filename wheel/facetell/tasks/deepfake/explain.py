"""A page that shows what a run sees in one video or photo."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from matplotlib.figure import Figure

from facetell.engine.data.items import Item
from facetell.engine.inference.predictor import Predictor, default_effort
from facetell.engine.reports.page import write_page
from facetell.engine.run import Run
from facetell.engine.task import Network
from facetell.errors import FacetellError
from facetell.lazy import LazyModule
from facetell.outputs import OutputFiles
from facetell.tasks.deepfake.inference import FaceViews, Verdict
from facetell.tasks.deepfake.task import Deepfake

if TYPE_CHECKING:
    from facetell.tasks.deepfake import training
else:
    training = LazyModule("facetell.tasks.deepfake.training")

_SHOWN = 8  # faces of each person


def explain(predictor: Predictor, path: Path, out: Path) -> Verdict:
    run, task, seen = predictor.runs[0], predictor.runs[0].task, []
    if len(predictor.runs) > 1 or not isinstance(task, Deepfake):
        raise FacetellError(f"{run.folder}: explain takes one deepfake run")
    files = OutputFiles("page", [out], [path])

    def video_then_faces(views: FaceViews, network: Network) -> np.ndarray:
        seen.append(views)
        return np.append(views.pool(outputs := network(views.pixels)), outputs)

    scores = predictor.score(Item(path), default_effort([run]), scorer=video_then_faces).score
    verdict, logits, views = task.answer(scores[:1]), scores[1:, None], seen[0]
    probabilities = task.probabilities(logits)[:, 1]
    people = [np.flatnonzero(views.people == person) for person in range(views.counts["people"])]
    shown = [rows[np.linspace(0, len(rows) - 1, min(len(rows), _SHOWN)).astype(int)] for rows in people]
    masks = _masks(run, views.pixels, np.concatenate(shown))
    with files.atomic(out) as scratch:
        write_page(
            scratch,
            "explain.html",
            name=path.name,
            probability=verdict.probability,
            run=run,
            counts=views.counts,
            timeline=views.counts["frames"] > 1 and _timeline(views, probabilities, people),
            has_masks=bool(masks),
            people=[
                (task.answer(logits[rows].mean(axis=0)).probability, _faces(views, probabilities, some, masks))
                for rows, some in zip(people, shown, strict=True)
            ],
        )
    return verdict


def overlay(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The picture, tinted red where a mask of the same size is near 1."""
    alpha = 0.5 * mask[..., None]
    return (rgb * (1 - alpha) + np.array([255, 0, 0]) * alpha).astype(np.uint8)


def _timeline(views: FaceViews, probabilities: np.ndarray, people: Sequence[np.ndarray]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    for number, rows in enumerate(people, 1):
        axes.plot(views.times[rows], probabilities[rows], "o-", label=f"person {number}")
    axes.set(xlabel="seconds", ylabel="probability of a fake", ylim=(-0.03, 1.03))
    figure.legend(loc="outside right upper")
    return figure


def _faces(views: FaceViews, probabilities: np.ndarray, rows: np.ndarray, masks: dict[int, np.ndarray]) -> Figure:
    figure = Figure(figsize=(1.45 * len(rows), 3.1 if masks else 1.7), layout="constrained")
    for axes, row in zip(figure.subplots(1, len(rows), squeeze=False)[0], rows, strict=True):
        face = views.pixels[row]
        axes.imshow(np.vstack([face, overlay(face, masks[row])]) if masks else face)
        axes.set_title(f"{views.times[row]:.1f} s: {probabilities[row]:.0%}", fontsize=9)
        axes.set_axis_off()
    return figure


def _masks(run: Run, faces: np.ndarray, rows: np.ndarray) -> dict[int, np.ndarray]:
    """By row, the mean of the decoders' masks at the faces' size. Empty if the run has no decoder."""
    members = [member for member in run.members if member.extras and (run.folder / member.extras).exists()]
    masks = [training.predicted_masks(run, member, faces[rows]) for member in members]
    return {
        row: cv2.resize(np.mean(own, axis=0), run.task.shape) for row, *own in zip(rows, *masks, strict=True) if own
    }
