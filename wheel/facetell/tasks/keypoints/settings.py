"""The keypoints task's settings and recipes. docs/settings.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from facetell.engine.settings import Counts, Detector, Indices, Names, Share, Side, Training
from facetell.engine.task import Task
from facetell.tasks.keypoints.layouts import LAYOUTS, OUTLINING

_BEFORE_0_4 = {"along_contour": 1.0}
_CLASSIC = _BEFORE_0_4 | {"occlusion": 0.0, "test_ops": 0.0}
_PLAIN = _CLASSIC | {"model": "plain", "frame": "picture"}

RECIPES: dict[str, dict[str, Any]] = {
    "quick": {},
    # The next three are those of Berkeley's CS194-26.
    "nose": {
        **_PLAIN,
        "points": "nose",
        "size": 80,
        "height": 60,
        "training": Training(folds=1, held_out=0.2, epochs=20, batch_size=4, weight_decay=0),
    },
    "small": {
        **_PLAIN,
        "size": 240,
        "height": 180,
        "channels": (12, 16, 20, 24, 30),
        "kernels": (7, 5, 3, 3, 3),
        "unpooled": 1,
        "hidden": 600,
        "training": Training(folds=1, held_out=0.2, epochs=30, batch_size=4, weight_decay=0),
    },
    "resnet18": {
        **_CLASSIC,
        "model": "regression",
        "encoder": "resnet18.a1_in1k",
        "size": 224,
        "training": Training(folds=1, held_out=0.3, epochs=20, batch_size=16, weight_decay=0),
    },
    # Small enough to learn the demo's faces from nothing, with nothing to download.
    "demo": {
        **_BEFORE_0_4,
        "encoder": "test_resnet",
        "pretrained": False,
        "size": 64,
        "detector": "mtcnn",
        "training": Training(epochs=25, batch_size=8, learning_rate=5e-3),
    },
}


@dataclass(frozen=True, kw_only=True)
class KeypointSettings(Task):
    recipes = RECIPES
    former_defaults = _BEFORE_0_4
    inferred = ("mean", "std", "detector", "annotated", "point_names", "mirror", "eyes", "mean_shape", "mean_box")

    model: Literal["heatmap", "regression", "plain"] = "heatmap"
    channels: Counts = (12, 18, 24)
    kernels: Counts = (7, 5, 3)
    unpooled: NonNegativeInt = 0
    hidden: PositiveInt = 128

    size: Side = 128
    height: Side | None = None
    frame: Literal["face", "picture"] = "face"
    detector: Detector | None = None
    margin: Annotated[float, Field(ge=0, le=2)] = 0.3
    passes: Annotated[int, Field(ge=1, le=10)] = 2

    points: Literal["all", "nose"] = "all"
    annotated: NonNegativeInt = 0  # points on each face
    point_names: Names = ()  # where a table names its columns
    mirror: Indices = ()
    eyes: Indices = ()
    mean_shape: tuple[float, ...] = ()  # as fractions of a face's box
    mean_box: tuple[float, ...] = ()

    rotation: Annotated[float, Field(ge=0, le=180)] = 15
    occlusion: Share = 0.3
    along_contour: Share = 0.5
    test_ops: Share = 0.3
    training: Training = Training(
        samples=80_000, most_epochs=200, batch_size=16, optimizer="muon", learning_rate=2e-3, weight_decay=0.05
    )

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.height or self.size

    @property
    def chosen(self) -> list[int]:
        """The annotated points that the network gives."""
        if self.points == "all" or self.annotated == 1:
            return list(range(self.annotated))
        return [LAYOUTS[self.annotated].nose or 0]

    @property
    def finds_whole_faces(self) -> bool:
        return self.frame == "face" and len(self.chosen) >= OUTLINING

    @property
    def refines(self) -> bool:
        """Whether a face is looked at again, around the points that the first pass found."""
        return self.finds_whole_faces and self.passes > 1
