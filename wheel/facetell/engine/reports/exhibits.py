"""The parts that a task builds its `explain` page from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

PICTURE_SIDE = 960  # of a whole picture on a page


class Shown(NamedTuple):
    rgb: np.ndarray
    caption: str


class Chart(NamedTuple):
    """Probabilities over a video's time."""

    seconds: float
    points: Sequence[tuple[float, float]]
    marked: Sequence[tuple[float, float]]  # stretches of time


@dataclass(frozen=True)
class Exhibit:
    """One section of a page."""

    title: str
    lines: Sequence[str] = ()
    chart: Chart | None = None
    bars: Sequence[tuple[str, float]] = ()  # probabilities
    pictures: Sequence[Shown] = ()  # large
    details: Sequence[Shown] = ()  # small
    legend: str = ""  # of those


def overlay(rgb: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in gray, tinted red where a map of any size is near 1."""
    alpha = 0.5 * cv2.resize(heat.astype(np.float32), rgb.shape[1::-1])[..., None]
    return (rgb.mean(axis=2, keepdims=True) * (1 - alpha) + np.array([255, 0, 0]) * alpha).astype(np.uint8)
