"""The deepfake task: its settings, and how the engine trains and asks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from facetell.engine.data.inventory import LeftOut, is_media
from facetell.engine.fields import Colour, Detector, OpNames, Share, Side
from facetell.engine.listing import read_listing
from facetell.engine.task import Effort, Item, Network, Samples
from facetell.engine.training import STRICT, Training
from facetell.media.faces import FaceDetector
from facetell.media.ops import Damage, Op
from facetell.media.weights import detector_files, detector_packages
from facetell.tasks.deepfake.footage import FaceViews, Footage, view_faces

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.engine.findings import Findings
    from facetell.engine.run import Run
    from facetell.engine.trial import Trial

CLIP = 1e-3  # one confident mistake then costs 6.9 in log loss, not infinity


@dataclass(frozen=True)
class Verdict:
    probability: float  # of a fake
    details: ClassVar[tuple[()]] = ()
    shown: ClassVar[tuple[()]] = ()

    @property
    def cells(self) -> tuple[float]:
        return (round(self.probability, 6),)


@dataclass(frozen=True, config=STRICT)
class Deepfake:
    """docs/settings.md describes each setting. Those left as None are settled by the data or the encoder."""

    name: ClassVar[str] = "deepfake"
    classes: ClassVar[tuple[str, ...]] = ("real", "fake")
    inferred: ClassVar[frozenset[str]] = frozenset(
        {"mean", "std", "detector", "pictures", "cache_frames", "cache_margin", "margin", "mask_weight"}
    )
    columns: ClassVar[tuple[str, ...]] = ("filename", "label")
    answers_faces: ClassVar[bool] = False
    details: ClassVar[str] = ""
    caveat: ClassVar[str] = ""
    meaning: ClassVar[None] = None
    # A real test holds damage that no simulation foresaw, and under log loss confidence is the costly mistake.
    sharpest: ClassVar[float] = 1.0

    encoder: str = "efficientnet_b0.ra_in1k"
    pretrained: bool = True
    size: Side = 160
    mean: Colour | None = None
    std: Colour | None = None

    detector: Detector | None = None
    pictures: Literal["photos", "crops"] | None = None
    cache_frames: PositiveInt = 20
    cache_margin: Annotated[float, Field(ge=0, le=4)] = 1.0
    margin: NonNegativeFloat = 0.7

    augment: Literal["heavy", "light", "flip"] = "light"
    test_ops: Share = 0.5
    held_out_ops: OpNames = ()
    self_blend: Annotated[float, Field(ge=0, lt=1)] = 0.0
    trainable: Literal["all", "norms"] = "all"
    mask_weight: NonNegativeFloat = 1.0
    training: Training = Training()

    frames: PositiveInt = 30
    shrink: PositiveFloat = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def accepts(self, path: Path) -> bool:
        return is_media(path)

    def gather(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        from facetell.models.encoder import published_config
        from facetell.tasks.deepfake.gather import gather

        published = published_config(self.encoder)
        settled, table = gather(self, data, cache)
        return replace(self, mean=self.mean or published.mean, std=self.std or published.std, **settled), table

    def labelled(self, data: Path, left_out: LeftOut) -> DataFrame:
        from facetell.tasks.deepfake.sources import list_items

        return list_items(data, left_out, test=True)

    def samples(self, table: DataFrame, *, augment: bool, own_ops: Sequence[Op] = ()) -> Samples:
        from facetell.tasks.deepfake.samples import FaceSamples

        return FaceSamples(self, table, augment, own_ops)

    def network(self, *, fresh: bool) -> nn.Module:
        from facetell.models.classifier import Classifier

        assert self.mean and self.std, "gather settles these"
        return Classifier(self.encoder, 1, self.size, self.mean, self.std, pretrained=fresh and self.pretrained)

    def trainee(self, network: Any) -> nn.Module:
        from facetell.models.unet import UNet

        if self.trainable == "norms":
            network.freeze_all_but_norms()
        return UNet(network, self.size) if self.mask_weight else network

    def loss(self, trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        from facetell.tasks.deepfake.loss import label_and_mask_loss

        return label_and_mask_loss(trainee, batch, self.mask_weight)

    def assets(self) -> list[Path]:
        return detector_files(self.detector)

    def packages(self) -> list[str]:
        return detector_packages(self.detector)

    def listed(self, listing: Path) -> list[tuple[str, Item]]:
        return read_listing(listing, self.accepts)

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> Footage:
        return Footage.read(item.path, effort.frames, effort.span, threads, damage)

    def viewer(self, assets: Path) -> Callable[[Footage], FaceViews]:
        detector = FaceDetector(self.detector, weights=assets)
        return partial(
            view_faces, detector=detector, margin=self.margin, size=self.size, crops=self.pictures == "crops"
        )

    def score(self, views: FaceViews, network: Network) -> np.ndarray:
        return self.pool(views, network(views.pixels))

    def pool(self, views: FaceViews, outputs: np.ndarray) -> np.ndarray:
        """Average each person's frames. A video is as fake as its most suspect person."""
        return np.max([outputs[views.people == person].mean(axis=0) for person in np.unique(views.people)], axis=0)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        fake = np.clip((1 + np.tanh(scores / 2)) / 2, CLIP, 1 - CLIP)  # the sigmoid, in a form that cannot overflow
        return np.concatenate([1 - fake, fake], axis=-1)

    def fallback(self, item: Item | None) -> np.ndarray:
        return np.zeros(1)

    def answer(self, score: np.ndarray) -> Verdict:
        return Verdict(float(self.probabilities(score)[1]))

    def judge(self, runs: Sequence[Run], trial: Trial, *, calibrate: bool) -> Findings:
        from facetell.engine.classification.findings import ClassFindings

        return ClassFindings.of(runs, trial, calibrate)
