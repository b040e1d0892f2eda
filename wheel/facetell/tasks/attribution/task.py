"""The attribution task: its settings, and how the engine trains and asks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass

from facetell.engine.data.inventory import LeftOut, is_picture_file
from facetell.engine.fields import Colour, Names, OpNames, Share, Side
from facetell.engine.listing import read_listing
from facetell.engine.task import Effort, Item, Network, Samples
from facetell.engine.training import STRICT, Training
from facetell.media.images import read_image
from facetell.media.ops import Damage, Op
from facetell.tasks.attribution.answer import Source
from facetell.tasks.attribution.views import PictureViews, view_picture

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.engine.findings import Findings
    from facetell.engine.run import Run
    from facetell.engine.trial import Trial


@dataclass(frozen=True, config=STRICT)
class Attribution:
    """docs/settings.md describes each setting. Those left empty are settled by the data or the encoder."""

    name: ClassVar[str] = "attribution"
    inferred: ClassVar[frozenset[str]] = frozenset({"mean", "std", "classes", "labels"})
    columns: ClassVar[tuple[str, ...]] = ("ID", "TARGET")
    answers_faces: ClassVar[bool] = False
    details: ClassVar[str] = "probabilities"
    caveat: ClassVar[str] = (
        "The model can only choose among the generators that it was trained on. "
        "A real photo, or another generator's picture, still gets one of them."
    )
    frames: ClassVar[int] = 1
    sharpest: ClassVar[float] = 5.0

    encoder: str = "mobilenetv3_large_100.ra_in1k"
    pretrained: bool = True
    size: Side = 160
    crops: Annotated[int, Field(ge=0, le=64)] = 9
    mean: Colour | None = None
    std: Colour | None = None
    classes: Names = ()
    labels: Names = ()  # what a submission calls each class

    test_ops: Share = 0.7
    held_out_ops: OpNames = ()
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    mix: Share = 0.2
    mixup: NonNegativeFloat = 0.2
    cutmix: NonNegativeFloat = 1.0
    align: bool = True
    training: Training = Training(samples=14_000, batch_size=8, ema=0.99)

    shrink: PositiveFloat = 2.5  # smoothed labels and the mean of many small views leave it too unsure

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def training_crops(self) -> int:
        """Several from each decoded picture, since decoding and test ops cost as much as a small network."""
        return min(self.crops, 3)

    @property
    def meaning(self) -> tuple[Names, Names]:
        return self.classes, self.labels

    def accepts(self, path: Path) -> bool:
        return is_picture_file(path)

    def gather(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        from facetell.models.encoder import published_config
        from facetell.tasks.attribution.audit import audit
        from facetell.tasks.attribution.sources import training_pictures

        published, left_out = published_config(self.encoder), LeftOut()
        table, classes, labels = training_pictures(data, self.classes, left_out)
        mean, std = self.mean or published.mean, self.std or published.std
        return replace(self, mean=mean, std=std, classes=classes, labels=labels), audit(table, classes, cache, left_out)

    def labelled(self, data: Path, left_out: LeftOut) -> DataFrame:
        from facetell.tasks.attribution.sources import other_pictures

        return other_pictures(data, self.classes, self.labels, left_out)

    def samples(self, table: DataFrame, *, augment: bool, own_ops: Sequence[Op] = ()) -> Samples:
        from facetell.tasks.attribution.samples import PictureSamples

        return PictureSamples(self, table, augment, own_ops)

    def network(self, *, fresh: bool) -> nn.Module:
        from facetell.models.classifier import Classifier

        assert self.mean and self.std, "gather settles these"
        return Classifier(self.encoder, len(self.classes), self.size, self.mean, self.std, fresh and self.pretrained)

    def trainee(self, network: Any) -> nn.Module:
        return network

    def loss(self, trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        from facetell.tasks.attribution.loss import mixed_cross_entropy

        return mixed_cross_entropy(self, trainee, batch)

    def assets(self) -> list[Path]:
        return []

    def packages(self) -> list[str]:
        return []

    def listed(self, listing: Path) -> list[tuple[str, Item]]:
        return read_listing(listing, self.accepts)

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> np.ndarray:
        pixels = read_image(item.path)
        return damage(pixels) if damage else pixels

    def viewer(self, assets: Path) -> Callable[[np.ndarray], PictureViews]:
        return partial(view_picture, size=self.size, crops=self.crops)

    def score(self, views: PictureViews, network: Network) -> np.ndarray:
        return np.average(network(views.pixels), axis=0, weights=views.weights)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30))  # never quite nothing
        return odds / odds.sum(axis=-1, keepdims=True)

    def fallback(self, item: Item | None) -> np.ndarray:
        return np.zeros(len(self.classes))

    def answer(self, score: np.ndarray) -> Source:
        probabilities = dict(zip(self.classes, self.probabilities(score).tolist(), strict=True))
        return Source(int(score.argmax()), probabilities, self.labels)

    def judge(self, runs: Sequence[Run], trial: Trial, *, calibrate: bool) -> Findings:
        from facetell.engine.classification.findings import ClassFindings

        return ClassFindings.of(runs, trial, calibrate)
