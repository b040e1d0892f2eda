"""The keypoints task: its settings, and how the engine trains and asks it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from facetell.engine.data.inventory import LeftOut, is_picture_file
from facetell.engine.fields import Colour, Counts, Detector, Indices, Names, OpNames, Share, Side
from facetell.engine.task import Effort, Item, Network, Samples
from facetell.engine.training import STRICT, Training
from facetell.errors import FacetellError
from facetell.media.faces import FaceDetector
from facetell.media.ops import Damage, Op
from facetell.media.weights import detector_files, detector_packages
from facetell.tasks.keypoints.layouts import LAYOUTS, OUTLINING
from facetell.tasks.keypoints.scene import FaceWindows, Scene, locate, view_scene

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.engine.findings import Findings
    from facetell.engine.run import Run
    from facetell.engine.trial import Trial


@dataclasses.dataclass(frozen=True)
class Landmarks:
    points: np.ndarray  # (faces, K, 2) in the picture's pixels, faces from left to right

    @property
    def cells(self) -> list[float]:
        return list(self.points.round(3).ravel().tolist())

    @property
    def details(self) -> list[dict[str, float]]:
        faces = enumerate(self.points.round(2).tolist())
        return [
            {"face": face, "point": point, "x": x, "y": y} for face, own in faces for point, (x, y) in enumerate(own)
        ]

    shown = details


@dataclass(frozen=True, config=STRICT)
class Keypoints:
    """docs/settings.md describes each setting. Those left empty are settled by the data or the encoder."""

    name: ClassVar[str] = "keypoints"
    classes: ClassVar[tuple[str, ...]] = ()
    inferred: ClassVar[frozenset[str]] = frozenset(
        {"mean", "std", "detector", "annotated", "point_names", "mirror", "eyes", "mean_shape", "mean_box"}
    )
    columns: ClassVar[tuple[str, ...]] = ("Id", "Predicted")
    answers_faces: ClassVar[bool] = True
    details: ClassVar[str] = "points"
    caveat: ClassVar[str] = ""
    frames: ClassVar[int] = 1
    shrink: ClassVar[float] = 1.0

    model: Literal["heatmap", "regression", "plain"] = "heatmap"
    encoder: str = "mobilenetv3_large_100.ra_in1k"
    pretrained: bool = True
    mean: Colour | None = None
    std: Colour | None = None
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
    test_ops: Share = 0.3
    held_out_ops: OpNames = ()
    training: Training = Training(samples=80_000, batch_size=16, learning_rate=2e-3, weight_decay=0.05)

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
    def refines(self) -> bool:
        return self.frame == "face" and self.passes > 1 and len(self.chosen) >= OUTLINING

    @property
    def meaning(self) -> tuple[str, str, int, Names]:
        return self.frame, self.points, self.annotated, self.point_names

    def accepts(self, path: Path) -> bool:
        return is_picture_file(path)

    def gather(self, data: Path, cache: Path) -> tuple[Any, DataFrame]:
        from facetell.tasks.keypoints.gather import gather

        return gather(self, data, cache)

    def labelled(self, data: Path, left_out: LeftOut) -> DataFrame:
        from facetell.tasks.keypoints.sources import list_faces, points_of

        table = list_faces(data, left_out, test=True, order=self.point_names)
        if (count := points_of(table.head(1)).shape[1]) != self.annotated:
            raise FacetellError(f"{data}: its faces have {count} points, and the run learned from {self.annotated}")
        return table

    def samples(self, table: DataFrame, *, augment: bool, own_ops: Sequence[Op] = ()) -> Samples:
        from facetell.tasks.keypoints.samples import PointSamples

        return PointSamples(self, table, augment, own_ops)

    def network(self, *, fresh: bool) -> nn.Module:
        from facetell.models.encoder import create_encoder
        from facetell.models.keypoints import GrayRegressor, HeatmapNet, plain_cnn

        points, pretrained = len(self.chosen), fresh and self.pretrained
        if self.model == "plain":
            return GrayRegressor(
                plain_cnn(self.shape, self.channels, self.kernels, self.unpooled, self.hidden, points),
                self.mean,
                self.std,
            )
        if self.model == "regression":
            return GrayRegressor(
                create_encoder(self.encoder, self.size, pretrained, in_chans=1, num_classes=2 * points),
                self.mean,
                self.std,
            )
        assert self.mean and self.std, "gather settles these"
        return HeatmapNet(self.encoder, points, self.size, self.mean, self.std, pretrained)

    def trainee(self, network: Any) -> nn.Module:
        from facetell.models.keypoints import WithHeatmaps

        return WithHeatmaps(network) if self.model == "heatmap" else network

    def loss(self, trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        from facetell.tasks.keypoints.loss import distance_and_heat, squared_error

        return (distance_and_heat if self.model == "heatmap" else squared_error)(trainee, batch)

    def assets(self) -> list[Path]:
        return detector_files(self.detector)

    def packages(self) -> list[str]:
        return detector_packages(self.detector)

    def listed(self, listing: Path) -> list[tuple[str, Item]]:
        from facetell.tasks.keypoints.sources import listed_items

        return listed_items(listing, self.annotated)

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> Scene:
        return Scene.read(item, damage)

    def viewer(self, assets: Path) -> Callable[[Scene], FaceWindows]:
        return partial(view_scene, task=self, detector=cache(partial(FaceDetector, self.detector, weights=assets)))

    def score(self, views: FaceWindows, network: Network) -> np.ndarray:
        return locate(self, views, network).ravel()

    def fallback(self, item: Item | None) -> np.ndarray:
        """The mean shape, in the item's box or the mean box. A plain photo with no answer has no faces."""
        if item and not (item.box or item.near):
            return np.empty(0)
        low, high = np.reshape((item and item.box) or self.mean_box, (2, 2))
        return (low + np.reshape(self.mean_shape, (-1, 2)) * (high - low)).ravel()

    def answer(self, score: np.ndarray) -> Landmarks:
        return Landmarks(score.reshape(-1, len(self.chosen), 2))

    def judge(self, runs: Sequence[Run], trial: Trial, *, calibrate: bool) -> Findings:
        from facetell.tasks.keypoints.findings import PointFindings

        return PointFindings(runs, trial, [])
