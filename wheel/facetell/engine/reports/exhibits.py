"""The parts that a task builds its `explain` page from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from facetell.engine.data.items import Item
from facetell.engine.run import Run
from facetell.lazy import LazyModule

activation = LazyModule("facetell.engine.reports.activation")


@dataclass(frozen=True)
class Case:
    """One answered item, with what was read of it."""

    item: Item
    decoded: Any  # what `Task.read` gave
    kept: Any  # of the examination
    answer: Any
    run: Run  # the first of those that answered
    with_maps: bool = True  # which need torch, and take longer than the answer
    picture_side: int = 960  # of a whole picture on the page

    def activation_maps(self, pixels: np.ndarray, output: int) -> Sequence[np.ndarray | None]:
        return list(activation.activation_maps(self.run, pixels, output)) if self.with_maps else [None] * len(pixels)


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


def beside_map(rgb: np.ndarray, heat: np.ndarray | None) -> np.ndarray:
    return rgb if heat is None else np.hstack([rgb, overlay(rgb, heat)])
