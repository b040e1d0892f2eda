"""A page that shows what a run sees in one video or photo."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from facetell.engine import page
from facetell.engine.predictor import usual_effort
from facetell.engine.run import Run
from facetell.engine.runtime import load_network
from facetell.engine.task import Item
from facetell.machine import core_count
from facetell.tasks.deepfake.footage import FaceViews
from facetell.tasks.deepfake.gallery import overlay
from facetell.tasks.deepfake.task import Deepfake, Verdict

_SHOWN = 8  # faces of each person
_CAUTION = (
    "A score is evidence from a model, not proof. The model knows only the kinds of fake that it was trained on, "
    "and compression, filters, lighting or an unusual face can mislead it either way."
)


def explain(run: Run, task: Deepfake, path: Path, out: Path, runtime: str) -> Verdict:
    views = task.viewer(run.folder)(task.read(Item(path), usual_effort([run]), core_count()))
    outputs = [load_network(run, member, runtime, core_count())(views.pixels) for member in run.members]
    verdict = task.answer(task.shrink * np.mean([task.pool(views, output) for output in outputs], axis=0))
    logits = task.shrink * np.mean(outputs, axis=0)
    page.write_page(out, f"{path.name}: {verdict.probability:.1%} likely to be fake", _parts(run, task, views, logits))
    return verdict


def _parts(run: Run, task: Deepfake, views: FaceViews, logits: np.ndarray) -> Iterator[str]:
    yield from (page.text("aside", note) for note in (_CAUTION, run.notice) if note)
    yield page.text(
        "p",
        f"{len(run.members)} model(s) of {run.folder.name} saw a face in {views.counts['frames_with_face']} of "
        f"{views.counts['frames']} frame(s). Each person's frames are averaged, and the most suspect person counts.",
    )
    probabilities = task.probabilities(logits)[:, 1]
    people = [np.flatnonzero(views.people == person) for person in range(views.counts["people"])]
    if views.counts["frames"] > 1:
        yield page.figure(_over_time(views, probabilities, people), "each person's probability over time")
    shown = [rows[np.linspace(0, len(rows) - 1, min(len(rows), _SHOWN)).astype(int)] for rows in people]
    masks = _masks(run, task, views.pixels[np.concatenate(shown)])
    if masks is None:
        yield page.text("p", "This run has no mask decoder: it trained without pairs or self-blending, or is bundled.")
    else:
        yield page.text("p", "Red marks where the model believes that a face was altered.")
    remaining = iter(() if masks is None else masks)
    for number, (rows, some) in enumerate(zip(people, shown, strict=True), 1):
        yield page.text("h2", f"Person {number}: {task.answer(logits[rows].mean(axis=0)).probability:.1%}")
        figure = Figure(figsize=(1.45 * len(some), 1.7 if masks is None else 3.1), layout="constrained")
        for axes, row in zip(figure.subplots(1, len(some), squeeze=False)[0], some, strict=True):
            face = views.pixels[row]
            axes.imshow(face if masks is None else np.vstack([face, overlay(face, next(remaining))]))
            axes.set_title(f"{views.times[row]:.1f} s: {probabilities[row]:.0%}", fontsize=9)
            axes.set_axis_off()
        yield page.figure(figure, f"the faces of person {number}")


def _over_time(views: FaceViews, probabilities: np.ndarray, people: list[np.ndarray]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    for number, rows in enumerate(people, 1):
        axes.plot(views.times[rows], probabilities[rows], "o-", label=f"person {number}")
    axes.set(xlabel="seconds", ylabel="probability of a fake", ylim=(-0.03, 1.03))
    figure.legend(loc="outside right upper")
    return figure


def _masks(run: Run, task: Deepfake, faces: np.ndarray) -> np.ndarray | None:
    """The mean of the decoders' masks, at the faces' size."""
    masks = [
        _decode(task, run.folder / member.weights, run.folder / member.extras, faces)
        for member in run.members
        if member.extras and (run.folder / member.extras).exists()
    ]
    return np.array([cv2.resize(mask, task.shape) for mask in np.mean(masks, axis=0)]) if masks else None


def _decode(task: Deepfake, weights: Path, extras: Path, faces: np.ndarray) -> np.ndarray:
    import torch
    from safetensors.torch import load_file

    network = task.network(fresh=False)
    network.load_state_dict(load_file(weights))
    unet = task.trainee(network).eval()
    unet.load_state_dict(load_file(extras), strict=False)
    with torch.inference_mode():
        batches = torch.from_numpy(faces).split(_SHOWN)
        return torch.cat([unet(batch, torch.ones(len(batch)).bool())[1] for batch in batches]).sigmoid().numpy()
