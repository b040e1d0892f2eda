"""Faces with their points, and what a network's first layer has learned."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from safetensors.numpy import load_file

from facetell.engine.page import literal
from facetell.engine.run import Run
from facetell.errors import ItemError
from facetell.media import windows
from facetell.media.images import read_image
from facetell.tasks.keypoints.layouts import OUTLINING
from facetell.tasks.keypoints.task import Keypoints

_SHOWN = (256, 256)
_FILTER_COLUMNS = 16


def plot_samples(task: Keypoints, table: pd.DataFrame) -> Figure:
    """Faces as validation sees them, and below as training does. Colour runs with a point's number."""
    rows = table.sample(min(6, len(table)), random_state=0)
    figure = Figure(figsize=(2 * len(rows), 4.2 * task.shape[1] / task.shape[0]), layout="constrained")
    for augment, line in zip((False, True), figure.subplots(2, len(rows), squeeze=False), strict=True):
        samples = task.samples(rows, augment=augment)
        for index, axes in enumerate(line):
            sample = samples.draw(index, 0, np.random.default_rng(index))
            axes.imshow(sample["pixels"])
            places = windows.mapped(windows.whole(task.shape), sample["points"])
            axes.scatter(*places.T, s=6, c=range(len(places)), cmap="cool")
            axes.set_axis_off()
    return figure


def plot_predictions(title: str, rows: pd.DataFrame, truth: np.ndarray, predicted: np.ndarray) -> Figure:
    figure = Figure(figsize=(max(2 * len(rows), 6), 2.7), layout="constrained")
    figure.suptitle(literal(f"{title}: truth in green, prediction in red"))
    panels = figure.subplots(1, len(rows), squeeze=False)[0]
    for axes, row, true, found in zip(panels, rows.itertuples(), truth, predicted.reshape(truth.shape), strict=True):
        axes.set_title(literal(f"{row.id[-26:]}\nNME {row.nme:.1f}%"), fontsize=8)
        axes.set_axis_off()
        try:
            rgb = read_image(Path(row.path))
        except ItemError:  # it has gone since it was answered
            continue
        shown = np.vstack([true, found]) if len(true) >= OUTLINING else np.array([(0, 0), rgb.shape[1::-1]])
        window = windows.around(shown, 0.35 if len(true) >= OUTLINING else 0)
        axes.imshow(windows.look(rgb, window, _SHOWN))
        for points, colour in ((true, "lime"), (found, "red")):
            axes.scatter(*windows.mapped(windows.whole(_SHOWN), windows.inside(window, points)).T, s=4, color=colour)
    return figure


def plot_filters(run: Run) -> Figure:
    """The first layer of the run's first model."""
    run.verify()
    weights = load_file(run.folder / run.members[0].weights)
    names = (name for name, _ in run.task.network(fresh=False).named_parameters())
    filters = next(weights[name] for name in names if weights[name].ndim == 4).transpose(0, 2, 3, 1)
    columns = min(len(filters), _FILTER_COLUMNS)
    rows = -(-len(filters) // columns)
    figure = Figure(figsize=(0.75 * columns, 0.75 * rows + 0.4), layout="constrained")
    figure.suptitle(literal(f"The first layer's filters in {run.folder.name}"))
    for place, kernel in enumerate(filters, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(0.5 + kernel / max(2 * np.abs(kernel).max(), 1e-9), cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
    return figure
