"""Face detection, with one interface over three detectors."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from facetell.downloads import WeightsUnavailableError
from facetell.errors import unknown
from facetell.lazy import LazyModule
from facetell.media.faces.weights import WEIGHTS
from facetell.media.faces.yunet import YuNet
from facetell.media.pictures.photo import Photo

if TYPE_CHECKING:
    from facetell.media.faces import torch_backends
else:
    torch_backends = LazyModule("facetell.media.faces.torch_backends")

log = logging.getLogger(__name__)


class Backend(Protocol):
    """Takes pictures of one size, and gives each an array with a row for each face."""

    long_side: int  # pictures are shrunk to this
    unsure: float  # a lower threshold, for when nothing else finds a face
    threshold: float
    confident: float  # the score that a second person needs

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]: ...


BACKENDS: dict[str, Callable[[Path | None], Backend]] = {
    "yunet": YuNet,
    "retinaface": lambda folder: torch_backends.RetinaFace(folder),
    "mtcnn": lambda folder: torch_backends.Mtcnn(folder),
}


@dataclass(frozen=True)
class Faces:
    """The faces in one picture, surest first and in its pixels, as in `FaceDetector().detect(rgb).boxes[0]`."""

    boxes: np.ndarray  # (K, 4) x0 y0 x1 y1
    scores: np.ndarray  # (K,)
    points: np.ndarray  # (K, 5, 2): the eyes, the nose tip and the corners of the mouth

    @classmethod
    def joined(cls, parts: Sequence["Faces"]) -> "Faces":
        parts = [cls(np.empty((0, 4)), np.empty(0), np.empty((0, 5, 2))), *parts]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("boxes", "scores", "points")))

    @property
    def sides(self) -> np.ndarray:
        """The longer side of each box."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).max(axis=1)

    def only(self, chosen: np.ndarray) -> "Faces":
        return Faces(self.boxes[chosen], self.scores[chosen], self.points[chosen])

    def __len__(self) -> int:
        return len(self.scores)

    def moved(self, scale: Sequence[float] | np.ndarray = (1, 1), shift: Sequence[float] = (0, 0)) -> "Faces":
        boxes = self.boxes.reshape(-1, 2, 2) * scale + shift
        return Faces(boxes.reshape(-1, 4), self.scores, self.points * scale + shift)

    def turned_back(self, turns: int, size: tuple[int, ...]) -> "Faces":
        """For faces that were found after `numpy.rot90(picture, turns)`, which has this width and height."""
        corners, points = self.boxes.reshape(-1, 2, 2), self.points
        for turn in range(turns):
            height = size[1 - turn % 2]
            corners, points = (np.stack([height - own[..., 1], own[..., 0]], axis=-1) for own in (corners, points))
        return Faces(np.sort(corners, axis=1).reshape(-1, 4), self.scores, points)


def runs_in_torch(detector: str | None) -> bool:
    return detector in ("retinaface", "mtcnn")


def default_detector() -> str:
    """YuNet if its weights can be had, else MTCNN, which needs no download."""
    try:
        WEIGHTS["yunet"].find()
    except WeightsUnavailableError as error:
        log.warning("Finding faces with MTCNN, which is slower than YuNet: %s", error)
        return "mtcnn"
    log.info("Finding faces with YuNet")
    return "yunet"


class FaceDetector:
    """Finds faces with `yunet`, `retinaface` or `mtcnn`. Give each thread its own.

    `weights` is a folder to take the weights from, in which case nothing else is searched or downloaded.

    >>> facetell.FaceDetector("yunet").detect(rgb).boxes
    """

    def __init__(self, name: str | None = None, *, weights: Path | None = None) -> None:
        self.name = name or default_detector()
        if self.name not in BACKENDS:
            raise unknown("face detector", self.name, BACKENDS)
        self.backend: Backend = BACKENDS[self.name](weights)

    def detect(self, rgb: np.ndarray, *, threshold: float | None = None, long_side: int | None = None) -> Faces:
        """Find the faces in an (H, W, 3) uint8 RGB picture.

        The picture is first scaled to `long_side`: by default the detector's own, or less for a smaller picture.
        """
        if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or rgb.size == 0:
            raise ValueError(f"expected an (H, W, 3) uint8 RGB picture, not {rgb.dtype} of shape {rgb.shape}")
        small = Photo(rgb).rgb(long_side or min(self.backend.long_side, max(rgb.shape[:2])))
        [faces] = self.detect_batch([small], threshold=threshold)
        return faces.moved(np.divide(rgb.shape[1::-1], small.shape[1::-1]))

    def detect_batch(self, pictures: Sequence[np.ndarray], *, threshold: float | None = None) -> list[Faces]:
        """Find the faces in pictures of one size, as they are."""
        if len(pictures) == 0:
            return []
        found = self.backend(pictures, self.backend.threshold if threshold is None else threshold)
        ranked = [rows[np.argsort(-rows[:, 14], kind="stable")] for rows in found]
        return [Faces(rows[:, :4], rows[:, 14], rows[:, 4:14].reshape(-1, 5, 2)) for rows in ranked]
