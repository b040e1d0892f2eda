"""Training samples: some views of a picture that may have been through test ops, and its class."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pandas as pd

from facetell.media.images import read_image
from facetell.media.ops import Op, mixed, training_ops
from facetell.tasks.attribution.views import cut_views

if TYPE_CHECKING:
    from facetell.tasks.attribution.task import Attribution


class PictureSamples:
    def __init__(self, task: Attribution, table: pd.DataFrame, augmented: bool, own_ops: Sequence[Op] = ()) -> None:
        self._task = task
        self._augmented = augmented
        self._rows = table[["path", "target", "pseudo"]].to_numpy()
        self._ops = training_ops(task.held_out_ops, own_ops)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        path, target, pseudo = self._rows[index]
        augmented = self._augmented and not pseudo  # a pseudo-labelled picture has had its post-processing
        rgb = read_image(Path(path))
        if augmented and rng.random() < self._task.test_ops:
            rgb = mixed(self._ops, rng)(rgb)
        views = cut_views(rgb, self._task.size, rng.random((self._task.training_crops, 2)))
        if augmented:
            views = np.stack([cv2.flip(view, 1) if rng.random() < 0.5 else view for view in views])
        return {"pixels": views, "target": np.array(target, np.int64), "mixable": np.array(augmented)}
