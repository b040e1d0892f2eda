"""Training samples: a face, its label and, where it is known, its mask."""

from __future__ import annotations

import math
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pandas as pd

from facetell.media.augment import augment
from facetell.media.images import centre_square, read_image, resize
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.masks import difference_mask

if TYPE_CHECKING:
    from facetell.tasks.deepfake.task import Deepfake


def frame_for_epoch(epoch: int, frames: int) -> int:
    """0, 7, 14, 1, 8, ... of 20: far apart from one epoch to the next, and each once before any comes again."""
    stride = next(step for step in count(max(1, round(frames * 0.35))) if math.gcd(step, frames) == 1)
    return epoch * stride % frames


class FaceSamples:
    def __init__(self, task: Deepfake, table: pd.DataFrame, augmented: bool) -> None:
        self._task = task
        self._augmented = augmented
        self._rows = table[["path", "entry", "original_path", "target"]].to_numpy()
        sizes = np.bincount(table["target"], minlength=2)
        # Both classes weigh the same in all, and no sample is thrown away to that end.
        self._weights = len(table) / np.maximum(sizes * np.count_nonzero(sizes), 1)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        task = self._task
        path, entry, original_path, target = self._rows[index]
        if entry:
            rgb, mask = _cached_face(Path(entry), epoch, rng)
            share = (1 + task.margin) / (1 + task.cache_margin)
        else:
            rgb, share = centre_square(read_image(Path(path))), 1.0
            paired = original_path and task.mask_weight
            mask = difference_mask(rgb, centre_square(read_image(Path(original_path)))) if paired else None
        # A fake's empty mask says that the change was too faint to see, not that there was none.
        masked = target == 0 or (mask is not None and mask.any())
        mask = np.zeros(rgb.shape[:2], np.uint8) if mask is None else mask

        if not self._augmented:
            rgb, mask, share = centre_square(rgb, share), centre_square(mask, share), 1.0
        side = round(task.size / share)
        rgb, mask = resize(rgb, (side, side)), cv2.resize(mask, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)
        if self._augmented:
            rgb, mask = augment(rgb, mask, task.size, rng, heavy=task.augment == "heavy")
        return {
            "pixels": rgb,
            "target": np.array(target, np.float32),
            "weight": np.array(self._weights[target], np.float32),
            "mask": mask,
            "masked": np.array(masked),
        }


def _cached_face(path: Path, epoch: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    with Entry(path) as entry:
        person = int(rng.integers(len(entry.people)))
        face = entry.face(person, frame_for_epoch(epoch, len(entry.people[person])))
    return face.pixels, face.mask
