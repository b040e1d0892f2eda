"""Training samples: a face, its label and, where it is known, its mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pandas as pd

from facetell.media.augment import augment
from facetell.media.blend import face_outline, self_blend
from facetell.media.images import centre_square, read_image, resize
from facetell.media.ops import Op, mixed, training_ops
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.masks import difference_mask

if TYPE_CHECKING:
    from facetell.tasks.deepfake.task import Deepfake

_FACE_WIDTH = 0.8  # of a face box's height


def frame_for_epoch(epoch: int, frames: int) -> int:
    """0, 7, 14, 1, 8, ... of 20: far apart from one epoch to the next, and each once before any comes again."""
    stride = next(step for step in count(max(1, round(frames * 0.35))) if math.gcd(step, frames) == 1)
    return epoch * stride % frames


class FaceSamples:
    def __init__(self, task: Deepfake, table: pd.DataFrame, augmented: bool, own_ops: Sequence[Op] = ()) -> None:
        self._task = task
        self._augmented = augmented
        self._rows = table[["path", "entry", "original_path", "target"]].to_numpy()
        self._ops = training_ops(task.held_out_ops, own_ops)
        self._self_blend = task.self_blend if augmented else 0.0
        self._outliner = next(iter(table.get("outliner", ())), None)  # a picture and a box → the face's points
        real, fake = np.bincount(table["target"], minlength=2)
        sizes = np.array([real * (1 - self._self_blend), fake + real * self._self_blend])
        # Both classes weigh the same in all, and no sample is thrown away to that end.
        self._weights = len(table) / np.maximum(sizes * np.count_nonzero(sizes), 1e-9)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        task = self._task
        path, entry, original_path, target = self._rows[index]
        if entry:
            (rgb, mask), margin = _cached_face(Path(entry), epoch, rng), task.cache_margin
        else:
            (rgb, mask), margin = _ready_made_face(path, original_path if task.mask_weight else ""), task.margin
        if target == 0 and rng.random() < self._self_blend:
            box = _face_box(len(rgb), margin)
            outline = self._outliner(rgb, box) if self._outliner else face_outline(box, rng)
            (rgb, mask), target = self_blend(rgb, outline, rng), 1
        # A fake's empty mask says that the change was too faint to see, not that there was none.
        masked = target == 0 or (mask is not None and mask.any())
        mask = np.zeros(rgb.shape[:2], np.uint8) if mask is None else mask

        share = (1 + task.margin) / (1 + margin)  # of the stored crop that the network is to see
        if self._augmented:
            if task.augment != "flip" and rng.random() < task.test_ops:
                # Cropping a whole frame leaves the face that is then found in it as it was.
                damage = mixed([op for op in self._ops if not (entry and op.name == "crop")], rng)
                rgb, mask = centre_square(damage(rgb)), centre_square(damage(mask, mask=True))
            rgb, mask = augment(*_scaled(rgb, mask, round(task.size / share)), task.size, rng, task.augment)
        else:
            rgb, mask = _scaled(centre_square(rgb, share), centre_square(mask, share), task.size)
        return {
            "pixels": rgb,
            "target": np.array(target, np.float32),
            "weight": np.array(self._weights[target], np.float32),
            "mask": mask,
            "masked": np.array(masked),
        }


def _scaled(rgb: np.ndarray, mask: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    return resize(rgb, (side, side)), cv2.resize(mask, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)


def _face_box(side: int, margin: float) -> np.ndarray:
    half = np.array([_FACE_WIDTH, 1]) * side / (1 + margin) / 2
    return np.concatenate([side / 2 - half, side / 2 + half])


def _ready_made_face(path: str, original_path: str) -> tuple[np.ndarray, np.ndarray | None]:
    rgb = centre_square(read_image(Path(path)))
    return rgb, difference_mask(rgb, centre_square(read_image(Path(original_path)))) if original_path else None


def _cached_face(path: Path, epoch: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    with Entry(path) as entry:
        person = int(rng.integers(len(entry.people)))
        face = entry.face(person, frame_for_epoch(epoch, len(entry.people[person])))
    return face.pixels, face.mask
