"""Look at a face cache as the network will see it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from facetell.engine.reports.exhibits import overlay
from facetell.engine.reports.figures import picture_grid
from facetell.engine.training.batches import Samples
from facetell.files import StrPath
from facetell.tasks.deepfake.settings import DeepfakeSettings

_COLUMNS = 8


def plot_faces(task: DeepfakeSettings, cache: StrPath, seed: int = 0) -> Figure:
    """Real and fake faces at the task's margin, the fakes' masks, and what augmentation makes of those fakes."""
    task, table = task.training_data(Path(cache), Path(cache))
    rng = np.random.default_rng(seed)
    real, fake = (rng.permutation(np.flatnonzero(table["target"] == target))[:_COLUMNS] for target in (0, 1))

    def drawn(rows: np.ndarray, augment: bool, masks: bool) -> list[np.ndarray]:
        samples = Samples(replace(task, pairs=False), table, augment=augment, seed=seed)
        return [overlay(sample["pixels"][0], sample["mask"][0] * masks) for sample in (samples[row, 0] for row in rows)]

    return picture_grid(
        {
            "real": drawn(real, augment=False, masks=False),
            "fake": drawn(fake, augment=False, masks=False),
            "mask": drawn(fake, augment=False, masks=True),
            "augmented": drawn(fake, augment=True, masks=False),
            "augmented,\nwith mask": drawn(fake, augment=True, masks=True),
        }
    )


def plot_margins(task: DeepfakeSettings, cache: StrPath) -> Figure:
    """A few faces at margins up to the cache's. Ready-made crops have only their own."""
    task, table = task.training_data(Path(cache), Path(cache))
    table = table.sample(min(len(table), _COLUMNS), random_state=0)
    margins = {task.margin} if task.pictures == "crops" else {0, task.margin / 2, task.margin, task.cache_margin}
    rows = {}
    for margin in sorted(margins):
        samples = Samples(replace(task, margin=margin), table, augment=False).first(len(table))
        rows[f"margin {margin:g}"] = [sample["pixels"][0] for sample in samples]
    return picture_grid(rows)
