"""Look at a face cache as the network will see it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from facetell.files import StrPath
from facetell.tasks.deepfake.task import Deepfake

_COLUMNS = 8


def overlay(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The picture, tinted red where a mask of the same size is near 1."""
    alpha = 0.5 * mask[..., None]
    return (rgb * (1 - alpha) + np.array([255, 0, 0]) * alpha).astype(np.uint8)


def plot_faces(task: Deepfake, cache: StrPath, seed: int = 0) -> Figure:
    """Real and fake faces at the task's margin, the fakes' masks, and what augmentation makes of those fakes."""
    task, table = task.gather(Path(cache), Path(cache))
    rng = np.random.default_rng(seed)
    real, fake = (rng.permutation(np.flatnonzero(table["target"] == target))[:_COLUMNS] for target in (0, 1))

    def drawn(rows: np.ndarray, augment: bool, masks: bool) -> list[np.ndarray]:
        samples = (task.samples(table, augment=augment).draw(row, 0, rng) for row in rows)
        return [overlay(sample["pixels"], sample["mask"] * masks) for sample in samples]

    return _grid(
        {
            "real": drawn(real, augment=False, masks=False),
            "fake": drawn(fake, augment=False, masks=False),
            "mask": drawn(fake, augment=False, masks=True),
            "augmented": drawn(fake, augment=True, masks=False),
            "augmented,\nwith mask": drawn(fake, augment=True, masks=True),
        }
    )


def plot_margins(task: Deepfake, cache: StrPath) -> Figure:
    """A few faces at margins up to the cache's. Ready-made crops have only their own."""
    task, table = task.gather(Path(cache), Path(cache))
    table = table.sample(min(len(table), _COLUMNS), random_state=0)
    margins = {task.margin} if task.pictures == "crops" else {0, task.margin / 2, task.margin, task.cache_margin}
    rows = {}
    for margin in sorted(margins):
        samples = replace(task, margin=margin).samples(table, augment=False)
        rows[f"margin {margin:g}"] = [
            samples.draw(row, 0, np.random.default_rng(0))["pixels"] for row in range(len(table))
        ]
    return _grid(rows)


def _grid(rows: dict[str, list[np.ndarray]]) -> Figure:
    rows = {label: pictures for label, pictures in rows.items() if pictures}
    figure = Figure(figsize=(1.4 * _COLUMNS, 1.4 * len(rows)), layout="constrained")
    for axes, (label, pictures) in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows.items(), strict=True):
        axes.imshow(np.hstack(pictures))
        axes.set(ylabel=label, xticks=[], yticks=[])
    return figure
