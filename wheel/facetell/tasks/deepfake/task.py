"""The deepfake task: a video or a face picture → the probability that it is fake."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell.engine.data.inventory import LeftOut, is_media
from facetell.engine.data.items import Item
from facetell.engine.task import Draw, Effort, Network
from facetell.errors import FacetellError
from facetell.lazy import lazy_modules
from facetell.media.faces.detector import FaceDetector
from facetell.media.ops import Damage
from facetell.tasks.deepfake.inference import FaceViews, Footage, Verdict, video_efforts, view_faces
from facetell.tasks.deepfake.settings import DeepfakeSettings

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.tasks.deepfake import data as listing
    from facetell.tasks.deepfake import prepare, training
else:
    listing, prepare, training = lazy_modules(__package__, "data prepare training")

CLIP = 1e-3  # one confident mistake then costs 6.9 in log loss, not infinity


class Deepfake(DeepfakeSettings):
    name = "deepfake"
    columns = ("filename", "label")
    details_file = ""
    outputs = 1
    # A real test holds damage that no simulation foresaw, and under log loss confidence is the costly mistake.
    largest_shrink = 1.0

    def accepts(self, path: Path) -> bool:
        return is_media(path)

    def list_items(self, data: Path, left_out: LeftOut, *, test: bool) -> DataFrame:
        return listing.list_items(data, left_out, test=test)

    def training_data(self, data: Path, cache: Path) -> tuple[Any, DataFrame]:
        return prepare.training_data(self.with_normalisation(), data, cache)

    def train(self, trainer: Any, outlines: Any = None) -> Any:
        """`outlines` is a keypoint run, whose points bound the region that self-blending alters."""
        outliner = None if outlines is None else training.Outliner(self, outlines)
        task, table = self.training_data(trainer.data, trainer.cache)
        if not (table["target"].any() or "self_blend" in trainer.settings):
            raise FacetellError(f"{trainer.data}: no usable fake item. To learn from real ones alone, set self_blend")
        prepare.require_same_settings(trainer.settings, self, task, trainer.data)
        return trainer.fit(task, outliner.added_to(table) if outliner else table)

    def training_rows(self, table: DataFrame, *, augment: bool) -> list[Any]:
        return training.face_rows(self, table, augment)

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        return training.draw_faces(self, row, draw)

    def training_model(self, network: Any) -> nn.Module:
        return training.with_decoder(self, network)

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return training.label_and_mask_loss(model, batch, self.mask_weight or 0)

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> Footage:
        return Footage.read(item.path, effort.frames, effort.span, threads, damage)

    def viewer(self, folder: Path) -> Callable[[Footage], FaceViews]:
        return partial(view_faces, task=self, detector=FaceDetector(self.detector, weights=folder))

    def score(self, views: FaceViews, network: Network) -> np.ndarray:
        return views.pool(network(views.pixels))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        fake = np.clip((1 + np.tanh(scores / 2)) / 2, CLIP, 1 - CLIP)  # the sigmoid, in a form that cannot overflow
        return np.concatenate([1 - fake, fake], axis=-1)

    def answer(self, score: np.ndarray) -> Verdict:
        return Verdict(float(self.probabilities(score)[1]))

    def efforts(self, default: Effort) -> list[Effort]:
        return video_efforts(default) if default.frames > 1 else super().efforts(default)

    def reading_cost(self, effort: Effort) -> float:
        # Measured on DFDC's clips: opening one, its chain of reference frames, and each frame that is used.
        return 0.08 + 0.7 * effort.span + 0.01 * effort.frames
