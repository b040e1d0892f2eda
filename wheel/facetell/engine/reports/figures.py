"""The plots that every task has: a run's training curves, and rows of pictures."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.reports.page import literal
from facetell.engine.run import LOG_FILE
from facetell.files import StrPath


def plot_curves(run: StrPath) -> Figure:
    """A panel per measure and a colour per model: training solid, held-out dashed."""
    log = pd.read_csv(Path(run) / LOG_FILE)
    names = (name.removeprefix("held_out_") for name in log if name not in ("model", "epoch", "seconds"))
    measures = list(dict.fromkeys(names))
    figure = Figure(figsize=(3.2 * len(measures), 3), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures)), reversed(measures), strict=True):
        for colour, (model, rows) in enumerate(log.groupby("model")):
            if measure in rows:  # a competition's metric is only measured on held-out items
                axes.plot(rows["epoch"], rows[measure], ".-", color=f"C{colour}", label=model)
            if f"held_out_{measure}" in rows:
                held_out = rows[f"held_out_{measure}"]
                axes.plot(rows["epoch"], held_out, ".--", color=f"C{colour}", alpha=0.6, label=f"{model}, held out")
        axes.set(title=measure.replace("_", " "), xlabel="epoch")
    figure.axes[0].legend(fontsize="small")
    return figure


def picture_grid(rows: dict[str, list[np.ndarray]]) -> Figure:
    """A labelled row for each list of pictures of one height."""
    strips = {label: np.hstack(pictures) for label, pictures in rows.items() if pictures}
    across = max(strip.shape[1] / len(strip) for strip in strips.values())
    figure = Figure(figsize=(1.4 * across + 0.5, 1.45 * len(strips)), layout="constrained")
    for axes, (label, strip) in zip(figure.subplots(len(strips), squeeze=False)[:, 0], strips.items(), strict=True):
        axes.imshow(strip)
        axes.set(ylabel=literal(label), xticks=[], yticks=[])
    return figure
