"""The keypoints task: a photo → the points of its faces."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import ItemsById
from facetell.engine.panel import Network
from facetell.engine.task import Draw, Effort
from facetell.errors import FacetellError
from facetell.lazy import lazy_modules
from facetell.media.faces.detector import FaceDetector
from facetell.media.ops import Damage
from facetell.tasks.keypoints.inference import FaceWindows, Landmarks, Scene, locate, outline, view_scene
from facetell.tasks.keypoints.items import Box, FaceItem
from facetell.tasks.keypoints.settings import KeypointSettings
from facetell.tasks.keypoints.submission import NumberedRows, numbered_rows

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.tasks.keypoints import data as listing
    from facetell.tasks.keypoints import explain, findings, prepare, training
else:
    listing, explain, findings, prepare, training = lazy_modules(__package__, "data explain findings prepare training")


class Keypoints(KeypointSettings):
    name = "keypoints"
    columns = ("Id", "Predicted")
    item_columns = ("box", "near")
    details_file = "points"
    half_tolerance = 0.003  # of a window's side
    for_own_network = {"model": "regression"}  # noqa: RUF012

    @property
    def ensemble_key(self) -> Hashable:
        return self.frame, self.points, self.annotated, self.point_names

    @property
    def outputs(self) -> int:
        return 2 * len(self.chosen)

    @property
    def outline(self) -> Callable[[np.ndarray, np.ndarray, Network], np.ndarray] | None:
        """For self-blending: a function from a picture, a face's box and the network to the face's points."""
        return partial(outline, self) if self.finds_whole_faces else None

    def list_items(self, data: Path, left_out: LeftOut, *, test: bool) -> DataFrame:
        table = listing.list_faces(data, left_out, test=test, order=self.point_names)
        if (count := listing.points_of(table.head(1)).shape[1]) != self.annotated:
            raise FacetellError(f"{data}: its faces have {count} points, and the run learned from {self.annotated}")
        return table

    def training_data(self, data: Path, cache: Path) -> tuple[Any, DataFrame]:
        return prepare.training_data(self if self.model == "plain" else self.with_normalisation(), data, cache)

    def extra_data(self, data: Path, cache: Path) -> DataFrame:
        left_out = LeftOut()
        return prepare.with_cutouts(self, self.list_items(data, left_out, test=False), data, cache, left_out)

    def item(self, path: Path, box: Any = "", near: Any = "") -> FaceItem:
        """`box` is x0, y0, x1 and y1 of the one face to answer."""
        return FaceItem(path, *(None if str(edges) == "" else Box.checked(edges, path) for edges in (box, near)))

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        return training.draw_points(self, row, draw)

    def network(self, *, fresh: bool) -> nn.Module:
        return training.point_network(self, fresh and self.pretrained)

    def training_model(self, network: Any) -> nn.Module:
        return training.WithHeatmaps(network) if self.model == "heatmap" else network

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.model == "heatmap":
            return training.distance_and_heat(model, batch, self.along_contour)
        return training.squared_error(model, batch)

    def read(self, item: FaceItem, effort: Effort, threads: int, damage: Damage | None = None) -> Scene:
        return Scene.read(item, damage)

    def viewer(self, folder: Path) -> Callable[[Scene], FaceWindows]:
        # Built on first use, since a given box needs none, and on the device that is allowed now.
        detector = cache(partial(copy_context().run, FaceDetector, self.detector, weights=folder))
        return partial(view_scene, task=self, detector=detector)

    def score(self, views: FaceWindows, network: Network) -> np.ndarray:
        return locate(self, views, network).ravel()

    def fallback(self, item: FaceItem | None) -> np.ndarray:
        """The mean shape, in the item's box or the mean box. A plain photo with no answer has no faces."""
        if item and not (item.box or item.near):
            return np.empty(0)
        low, high = np.reshape((item and item.box) or self.mean_box, (2, 2))
        return (low + np.reshape(self.mean_shape, (-1, 2)) * (high - low)).ravel()

    def answer(self, score: np.ndarray) -> Landmarks:
        return Landmarks(score.reshape(-1, len(self.chosen), 2))

    def exhibits(self, case: Any) -> list[Any]:
        return explain.exhibits(case)

    def listed(self, file: Path) -> ItemsById:
        return listing.listed_items(file, self.annotated)

    def submission_rows(self, items: ItemsById, sample: Path | None, left_out: LeftOut) -> NumberedRows:
        return numbered_rows(self, items, sample)

    def findings_type(self) -> type:
        return findings.PointFindings
