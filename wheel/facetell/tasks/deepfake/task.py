"""The deepfake task: a video or a face picture → the probability that it is fake."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell.engine.calibration import Calibration
from facetell.engine.data.inventory import LeftOut, is_media
from facetell.engine.data.items import Item, ItemsById
from facetell.engine.panel import Examination, Panel
from facetell.engine.task import Draw, Effort
from facetell.errors import FacetellError
from facetell.lazy import lazy_modules
from facetell.media.faces.detector import FaceDetector
from facetell.media.ops import Damage
from facetell.media.video.packets import Sampling
from facetell.tasks.deepfake.answer import DeepfakeAnswer, concluded, probability_of
from facetell.tasks.deepfake.footage import Footage, frame_folders
from facetell.tasks.deepfake.inference import FRAME_RATE, FaceViewer, examine, video_efforts
from facetell.tasks.deepfake.settings import DeepfakeSettings

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.tasks.deepfake import data as listing
    from facetell.tasks.deepfake import explain, outliner, prepare, rows, training
else:
    listing, explain, outliner, prepare, rows, training = lazy_modules(
        __package__, "data explain outliner prepare rows training"
    )


class Deepfake(DeepfakeSettings):
    name = "deepfake"
    columns = ("filename", "label")
    details_file = ""
    outputs = 1
    usual_submission = "probabilities"
    for_own_network = {"mask_weight": 0, "patch": 1, "trainable": "all"}  # noqa: RUF012
    # A real test holds damage that no simulation foresaw, and under log loss confidence is the costly mistake.
    largest_shrink = 1.0

    def accepts(self, path: Path) -> bool:
        return is_media(path)

    def list_items(self, data: Path, left_out: LeftOut, *, test: bool) -> DataFrame:
        return listing.list_items(data, left_out, self.table_columns, test=test)

    def training_data(self, data: Path, cache: Path) -> tuple[Any, DataFrame]:
        return prepare.training_data(self.with_normalisation(), data, cache)

    def extra_data(self, data: Path, cache: Path) -> DataFrame:
        return prepare.extra_data(self, data, cache)

    def train(self, trainer: Any, outlines: Any = None) -> Any:
        """`outlines` is a keypoint run, whose points bound the region that self-blending alters."""
        guide = None if outlines is None else outliner.Outliner(self, outlines)
        task, table = trainer.training_data(self)
        if trainer.more_data and (table["part"] != "").all():
            table = listing.fold_groups(table, task.training.folds)
        if not (table["target"].any() or "self_blend" in trainer.settings):
            raise FacetellError(f"{trainer.data}: no usable fake item. To learn from real ones alone, set self_blend")
        prepare.require_same_settings(trainer.settings, self, task, trainer.data)
        return trainer.fit(task, guide.added_to(table) if guide else table)

    def training_rows(self, table: DataFrame, *, augment: bool) -> list[Any]:
        return rows.face_rows(self, table, augment)

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        return training.draw_faces(self, row, draw)

    def training_model(self, network: Any) -> nn.Module:
        return training.with_decoder(self, network)

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return training.label_and_mask_loss(model, batch, self.mask_weight or 0)

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> Footage:
        return Footage(item, Sampling(effort.frames, effort.span, FRAME_RATE * effort.follows_length), threads, damage)

    def folders_as_items(self, inputs: Sequence[Path], left_out: LeftOut) -> ItemsById:
        return frame_folders(inputs, left_out)

    def viewer(self, folder: Path) -> FaceViewer:
        return FaceViewer(self, FaceDetector(self.detector, weights=folder))

    def examine_all(self, decoded: Footage, ensembles: Sequence[Sequence[Panel]], keep: bool) -> list[Examination]:
        return examine(decoded, ensembles, keep)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        fake = probability_of(scores)
        return np.concatenate([1 - fake, fake], axis=-1)

    def answer(self, score: np.ndarray) -> DeepfakeAnswer:
        return DeepfakeAnswer(probability_of(score[0]))

    def conclude(
        self, score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
    ) -> DeepfakeAnswer:
        return concluded(score, novelty, evidence, calibration).about(index=self.decision(score, calibration))

    def exhibits(self, case: Any) -> list[Any]:
        return explain.exhibits(case)

    def efforts(self, default: Effort) -> list[Effort]:
        return video_efforts(default) if default.frames > 1 else super().efforts(default)

    def reading_cost(self, effort: Effort) -> float:
        # Measured on DFDC's clips: opening one, its chain of reference frames, and each frame that is used.
        return 0.08 + 0.7 * effort.span + 0.01 * effort.frames
