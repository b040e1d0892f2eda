"""From a photo to its faces, and from a face's box to its points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from facetell.engine.panel import Network
from facetell.engine.task import Answer, Views
from facetell.errors import ItemError, NoFaceError
from facetell.media.faces.detector import FaceDetector
from facetell.media.faces.search import find_faces, refuse_crowd
from facetell.media.ops import Damage
from facetell.media.pictures import windows
from facetell.media.pictures.photo import Photo
from facetell.tasks.keypoints.items import Box, FaceItem
from facetell.tasks.keypoints.settings import KeypointSettings

MIRROR = np.diag([-1.0, 1.0, 1.0])
_LEAST_OVERLAP = 0.5  # of the smaller box, for a detected face to be the one that is meant


@dataclass(frozen=True)
class Landmarks(Answer):
    """`points` is (faces, K, 2) in pixels, faces from left to right, as in `load("run").predict("a.jpg").points`."""

    points: np.ndarray

    def cells(self) -> list[float]:
        return list(self.points.round(3).ravel().tolist())

    def record(self) -> dict[str, list]:
        return {"points": self.points.round(2).tolist()}

    def headline(self) -> str:
        return "{} face(s) of {} points".format(*self.points.shape)

    def details(self) -> list[dict[str, float]]:
        faces = enumerate(self.points.round(2).tolist())
        return [
            {"face": face, "point": point, "x": x, "y": y} for face, own in faces for point, (x, y) in enumerate(own)
        ]


@dataclass
class Scene:
    """A photo. It remembers its faces, so that all the runs of an ensemble answer the same ones."""

    item: FaceItem
    photo: Photo
    origin: np.ndarray = field(default_factory=lambda: np.eye(3))  # from its pixels to the undamaged photo's
    turns: int = 0  # quarter turns anticlockwise that set the faces that were found upright
    _boxes: np.ndarray | None = None

    @classmethod
    def read(cls, item: FaceItem, damage: Damage | None) -> Self:
        photo = Photo(item.path if item.content is None else item.pixels())
        width, height = photo.size
        if (box := item.box) and (min(box.x1, box.y1) < 0 or box.x0 > width or box.y0 > height):
            raise ItemError(item.path, f"the box ({box}) lies outside the picture, which is {width} × {height}")
        if damage and damage.ops:
            return cls(item, Photo(damage(photo.rgb())), damage.origin(photo.size))
        return cls(item, photo)

    def boxes(self, detector: Callable[[], FaceDetector]) -> np.ndarray:
        """(faces, 4), from left to right. The detector is asked for only if there is no box."""
        if self.item.box:
            return self._here(self.item.box)[None]
        if self._boxes is None:
            found = find_faces(self.photo, detector())
            boxes, self.turns = found.faces.boxes, found.turns
            if self.item.near:
                boxes = _most_like(boxes, self._here(self.item.near))
            refuse_crowd(self.item.path, len(boxes))
            if not len(boxes):
                raise NoFaceError(self.item.path, f"{detector().name} found no face")
            self._boxes = boxes[np.argsort(boxes[:, 0])]
        return self._boxes

    def _here(self, box: Box) -> np.ndarray:
        corners = np.reshape(box, (2, 2))
        centre, scale = windows.inside(self.origin, corners.mean(axis=0)), np.linalg.norm(self.origin[:2, :2], axis=0)
        half = (corners[1] - corners[0]) / scale / 2
        return np.concatenate([centre - half, centre + half])


@dataclass(frozen=True, kw_only=True)
class FaceWindows(Views):
    scene: Scene
    windows: list[np.ndarray]


def view_scene(scene: Scene, *, task: KeypointSettings, detector: Callable[[], FaceDetector]) -> FaceWindows:
    if task.frame == "picture":
        first = [windows.whole(scene.photo.size)]
    else:
        boxes = scene.boxes(detector)
        first = [windows.around(box.reshape(2, 2), task.margin, scene.turns * np.pi / 2) for box in boxes]
    pixels = np.stack([scene.photo.look(window, task.shape) for window in first])
    return FaceWindows(pixels, {"faces": len(first)}, scene=scene, windows=first)


def outline(task: KeypointSettings, rgb: np.ndarray, box: np.ndarray, network: Network) -> np.ndarray:
    views = view_scene(Scene(FaceItem(Path(), Box(*box)), Photo(rgb)), task=task, detector=FaceDetector)
    return np.asarray(locate(task, views, network)[0])


def locate(task: KeypointSettings, views: FaceWindows, network: Network) -> np.ndarray:
    """(faces, K, 2) in the original photo's pixels. Each later pass looks where the one before found the face."""
    current, pixels = views.windows, views.pixels
    for _ in range(task.passes - 1 if task.refines else 0):
        found = network(pixels).reshape(len(pixels), -1, 2)
        current = [fitted_window(task, windows.mapped(*pair)) for pair in zip(current, found, strict=True)]
        pixels = np.stack([views.scene.photo.look(window, task.shape) for window in current])
    if task.mirror:
        direct, mirrored = network(np.concatenate([pixels, pixels[:, :, ::-1]])).reshape(2, len(pixels), -1, 2)
        found = (direct + mirrored[:, list(task.mirror) if task.points == "all" else [0]] * (-1, 1)) / 2
    else:
        found = network(pixels).reshape(len(pixels), -1, 2)
    return np.array(
        [windows.mapped(views.scene.origin @ window, own) for window, own in zip(current, found, strict=True)]
    )


def fitted_window(task: KeypointSettings, points: np.ndarray) -> np.ndarray:
    """Around a face's points, with its eyes level."""
    across, down = np.nan_to_num(points[task.eyes[1]] - points[task.eyes[0]]) if task.eyes else (1, 0)
    return windows.around(points, task.margin, float(np.arctan2(down, across)))


def _most_like(boxes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    shared = (np.minimum(boxes[:, 2:], wanted[2:]) - np.maximum(boxes[:, :2], wanted[:2])).clip(0).prod(axis=1)
    areas, area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), (wanted[2:] - wanted[:2]).prod()
    ranked = np.argsort(-shared / (areas + area - shared))[:1]
    return boxes[ranked[shared[ranked] >= _LEAST_OVERLAP * np.minimum(areas[ranked], area)]]
