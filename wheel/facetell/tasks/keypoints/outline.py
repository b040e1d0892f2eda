"""A keypoint run as a plain function from a face to its outline, for those who need no more of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from facetell.engine.run import Run
from facetell.engine.runtime import load_network
from facetell.engine.task import Box, Item, Network
from facetell.errors import FacetellError
from facetell.media.photo import Photo
from facetell.tasks.keypoints.layouts import OUTLINING
from facetell.tasks.keypoints.scene import Scene, locate
from facetell.tasks.keypoints.task import Keypoints


@dataclass
class Outliner:
    run: Run

    def __post_init__(self) -> None:
        self.run.verify()
        task = self.run.task
        if not (isinstance(task, Keypoints) and task.frame == "face" and len(task.chosen) >= OUTLINING):
            raise FacetellError(f"{self.run.folder}: outlines need a keypoint run that finds a whole face in a box")
        self._task = task

    def __call__(self, rgb: np.ndarray, box: np.ndarray) -> np.ndarray:
        views = self._task.viewer(self.run.folder)(Scene(Item(self.run.folder, Box(*box)), Photo(rgb)))
        return locate(self._task, views, self._network)[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}  # each loader opens its own

    @cached_property
    def _network(self) -> Network:
        return load_network(self.run, self.run.members[0], "onnx", threads=1)
