"""What a network sees of a picture: all of it scaled down, and pieces at their own scale."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL.Image import Resampling

from facetell.engine.task import Views
from facetell.media.pictures.images import resampled_centre, shrink
from facetell.tasks.attribution.settings import AttributionSettings

_WHOLE_WEIGHT = 0.2  # of the whole picture in the mean. The crops, which are more informative, share the rest.


@dataclass(frozen=True, kw_only=True)
class PictureViews(Views):
    weights: np.ndarray  # of each view in the mean


def cut_views(task: AttributionSettings, rgb: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The whole picture or its centre, then a crop at each (x, y) of `places`, which run from 0 to 1 across it.

    Generators leave traces at the scale of single pixels, which scaling destroys. Many repeat every 8 pixels, as JPEG's
    blocks do, and are learned sooner from crops that start on that `grid`.
    """
    size, grid, short_side = task.size, task.grid, task.short_side
    whole = resampled_centre(rgb, short_side, size, Resampling.BILINEAR) if short_side else shrink(rgb, task.shape)
    if min(rgb.shape[:2]) < size:
        bottom, right = (max(size - side, 0) for side in rgb.shape[:2])
        rgb = cv2.copyMakeBorder(rgb, 0, bottom, 0, right, cv2.BORDER_REFLECT)
    corners = (places * (np.array(rgb.shape[1::-1]) - size)).round().astype(int) // grid * grid
    return np.stack([whole, *(rgb[y : y + size, x : x + size] for x, y in corners)])


def view_picture(task: AttributionSettings, rgb: np.ndarray) -> PictureViews:
    views = cut_views(task, rgb, spread(task.crops))
    pixels = np.stack([*views, *(cv2.flip(view, 1) for view in views if task.mirrors)])
    weights = [_WHOLE_WEIGHT, *[(1 - _WHOLE_WEIGHT) / max(task.crops, 1)] * task.crops]
    return PictureViews(pixels, {"views": len(pixels)}, weights=np.resize(weights, len(pixels)))


def spread(count: int) -> np.ndarray:
    """Places on a grid, those nearest the middle first."""
    side = math.ceil(math.sqrt(count))
    grid = (np.indices((side, side)).reshape(2, -1).T + 1) / (side + 1)
    return grid[np.argsort(np.linalg.norm(grid - 0.5, axis=1), kind="stable")[:count]]
