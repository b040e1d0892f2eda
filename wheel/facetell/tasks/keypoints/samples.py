"""Training samples: a window near a face, and the face's points inside it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pandas as pd

from facetell.media import windows
from facetell.media.images import read_image
from facetell.media.ops import Op, mixed, training_ops
from facetell.tasks.keypoints.scene import MIRROR, fitted_window
from facetell.tasks.keypoints.sources import points_of

if TYPE_CHECKING:
    from facetell.tasks.keypoints.task import Keypoints

# How far a window strays: its shift, and the least and most of its side.
_IN_A_PICTURE = 0.08, (0.95, 1.05)
_FROM_A_BOX = 0.13, (0.8, 1.45)  # detectors differ this much, mostly by taking in more of the forehead
_FROM_POINTS = 0.035, (0.92, 1.1)
_BOX_SHARE = 0.3  # of samples, where later passes need the rest


class PointSamples:
    def __init__(self, task: Keypoints, table: pd.DataFrame, augmented: bool, own_ops: Sequence[Op] = ()) -> None:
        self._task = task
        self._augmented = augmented
        self._rows = table[["cutout", "window", "face"]].to_numpy()
        self._points = points_of(table)
        self._ops = training_ops(task.held_out_ops, own_ops)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        task, (cutout, cut_by, face), points = self._task, self._rows[index], self._points[index]
        rgb = read_image(Path(cutout))
        to_photo = cut_by @ np.linalg.inv(windows.whole(rgb.shape[1::-1]))
        turn = np.radians(task.rotation)
        if task.frame == "picture":
            window, (shift, sides) = cut_by, _IN_A_PICTURE
        elif task.refines and not (self._augmented and rng.random() < _BOX_SHARE):
            window, (shift, sides), turn = fitted_window(task, points), _FROM_POINTS, turn / 2
        else:
            window, (shift, sides) = windows.around(face, task.margin), _FROM_A_BOX

        if self._augmented:
            if rng.random() < task.test_ops:
                damage = mixed(self._ops, rng)
                to_photo, rgb = to_photo @ damage.origin(rgb.shape[1::-1]), damage(rgb)
            # Turned in square pixels, or a window that is not square would be sheared.
            square = windows.window((0, 0), np.array(task.shape))
            stray = windows.window(
                rng.uniform(-shift, shift, 2) * task.shape, rng.uniform(*sides), rng.uniform(-turn, turn)
            )
            window = window @ np.linalg.inv(square) @ stray @ square
            if task.mirror and rng.random() < 0.5:
                window, points = window @ MIRROR, points[list(task.mirror)]
        pixels = windows.look(rgb, np.linalg.inv(to_photo) @ window, task.shape)
        if self._augmented:
            pixels = _relit(pixels, rng)
            if rng.random() < task.occlusion:
                _occlude(pixels, rng)
        return {"pixels": pixels, "points": windows.inside(window, points[task.chosen]).astype(np.float32)}


def _relit(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains = rng.uniform(0.7, 1.3) * rng.uniform(0.92, 1.08, 3)
    return cv2.transform(rgb, np.c_[np.diag(gains), np.full(3, rng.uniform(-20, 20))])


def _occlude(rgb: np.ndarray, rng: np.random.Generator) -> None:
    height, width = (rng.uniform(0.1, 0.35, 2) * rgb.shape[:2]).astype(int)
    top, left = rng.integers((len(rgb) - height, rgb.shape[1] - width))
    rgb[top : top + height, left : left + width] = rng.integers(256, size=3)
