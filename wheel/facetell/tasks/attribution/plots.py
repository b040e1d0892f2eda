"""A look at what an attribution model trains on."""

import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.reports.figures import picture_grid
from facetell.engine.training.batches import Samples
from facetell.tasks.attribution.settings import AttributionSettings

_SAMPLES = 2
_MOST_CLASSES = 12


def plot_samples(task: AttributionSettings, table: pd.DataFrame) -> Figure:
    """A row for each class: augmented samples, each the whole picture followed by its crops."""
    rows = {}
    for target, name in enumerate(task.classes[:_MOST_CLASSES]):
        samples = Samples(task, table[table["target"] == target].sample(frac=1, random_state=0), augment=True)
        rows[name] = [view for sample in samples.first(_SAMPLES) for view in sample["pixels"]]
    return picture_grid(rows)
