"""A look at what an attribution model trains on."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.page import literal
from facetell.tasks.attribution.task import Attribution

_COLUMNS = 3
_MOST_CLASSES = 12


def plot_samples(task: Attribution, table: pd.DataFrame) -> Figure:
    """A row for each class: augmented samples, each the whole picture followed by its crops."""
    rng, names = np.random.default_rng(0), task.classes[:_MOST_CLASSES]
    figure = Figure(figsize=(12, 1.6 * len(names)), layout="constrained")
    for target, row in enumerate(figure.subplots(len(names), _COLUMNS)):
        samples = task.samples(table[table["target"] == target], augment=True)
        for axes in row:
            axes.imshow(np.hstack(list(samples.draw(int(rng.integers(len(samples))), 0, rng)["pixels"])))
            axes.set_axis_off()
        row[0].set_title(literal(names[target]), loc="left", fontsize=10)
    return figure
