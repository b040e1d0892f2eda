"""The true outline of a face for self-blending, from a keypoint run."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from facetell.engine.inference.runtime import load_network
from facetell.engine.panel import Network
from facetell.engine.run import Run, open_runs
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.tasks.deepfake.settings import DeepfakeSettings


class Outliner:
    """A keypoint run as a function from a picture and a face's box to the face's points."""

    def __init__(self, task: DeepfakeSettings, run: Run | StrPath) -> None:
        if not task.self_blend:
            raise FacetellError("outlines are for training with self-blending, such as --set self_blend=0.25")
        self._run = run if isinstance(run, Run) else open_runs(Path(run))[0]
        self._run.verify()
        if not (outline := getattr(self._run.task, "outline", None)):
            raise FacetellError(f"{self._run.folder}: outlines need a keypoint run that finds a whole face in a box")
        self._outline = outline

    def __call__(self, rgb: np.ndarray, box: np.ndarray) -> np.ndarray:
        return np.asarray(self._outline(rgb, box, self._network))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}  # each loader opens its own

    def added_to(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(outliner=[self] * len(table), version=table["version"] + self._run.identity)

    @cached_property
    def _network(self) -> Network:
        return load_network(self._run, self._run.members[0], "onnx", threads=1)
