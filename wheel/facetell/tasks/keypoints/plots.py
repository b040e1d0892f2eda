"""Faces with their points, and what a network's first layer has learned."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from safetensors.numpy import load_file

from facetell.engine.reports.page import literal
from facetell.engine.run import Run
from facetell.engine.training.batches import Samples
from facetell.media.pictures import windows
from facetell.tasks.keypoints.settings import KeypointSettings

_FILTER_COLUMNS = 16


def plot_samples(task: KeypointSettings, table: pd.DataFrame) -> Figure:
    """Faces as validation sees them, and below as training does. Colour runs with a point's number."""
    rows = table.sample(min(6, len(table)), random_state=0)
    figure = Figure(figsize=(2 * len(rows), 4.2 * task.shape[1] / task.shape[0]), layout="constrained")
    for augment, line in zip((False, True), figure.subplots(2, len(rows), squeeze=False), strict=True):
        for axes, sample in zip(line, Samples(task, rows, augment=augment).first(len(rows)), strict=True):
            axes.imshow(sample["pixels"])
            places = windows.mapped(windows.whole(task.shape), sample["points"])
            axes.scatter(*places.T, s=6, c=range(len(places)), cmap="cool")
            axes.set_axis_off()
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
