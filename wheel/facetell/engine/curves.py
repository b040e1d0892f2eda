"""Plot a run's training log."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.run import LOG_FILE
from facetell.files import StrPath


def plot_curves(run: StrPath) -> Figure:
    """A panel per measure and a colour per model: training solid, held-out dashed."""
    log = pd.read_csv(Path(run) / LOG_FILE)
    measures = [name for name in log if name not in ("model", "epoch", "seconds") and not name.startswith("held_out_")]
    figure = Figure(figsize=(3.2 * len(measures), 3), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures)), reversed(measures), strict=True):
        for colour, (model, rows) in enumerate(log.groupby("model")):
            axes.plot(rows["epoch"], rows[measure], ".-", color=f"C{colour}", label=model)
            if f"held_out_{measure}" in rows:
                axes.plot(
                    rows["epoch"],
                    rows[f"held_out_{measure}"],
                    "--",
                    color=f"C{colour}",
                    alpha=0.6,
                    label=f"{model}, held out",
                )
        axes.set(title=measure.replace("_", " "), xlabel="epoch")
    figure.axes[0].legend(fontsize="small")
    return figure
