"""The deepfake task: its settings, and how the engine trains and asks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from facetell.engine.task import Effort, Samples
from facetell.engine.training import STRICT, Training
from facetell.media.faces import FaceDetector
from facetell.media.images import PICTURE_SUFFIXES
from facetell.media.ops import Damage, Op, op_named
from facetell.media.video import VIDEO_SUFFIXES
from facetell.media.weights import WEIGHTS
from facetell.tasks.deepfake.footage import FaceViews, Footage, view_faces

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

CLIP = 1e-3  # one confident mistake then costs 6.9 in log loss, not infinity


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _known_ops(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(op_named(name).name for name in names)


Colour = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=3, max_length=3)]
OpNames = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_known_ops)]
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Verdict:
    probability: float  # of a fake

    @property
    def cells(self) -> tuple[float]:
        return (round(self.probability, 6),)


@dataclass(frozen=True, config=STRICT)
class Deepfake:
    """docs/settings.md describes each setting. Those left as None are settled by the data or the encoder."""

    name: ClassVar[str] = "deepfake"
    classes: ClassVar[tuple[str, ...]] = ("real", "fake")
    suffixes: ClassVar[frozenset[str]] = VIDEO_SUFFIXES | PICTURE_SUFFIXES
    columns: ClassVar[tuple[str, ...]] = ("filename", "label")
    fallback: ClassVar[tuple[Any, ...]] = (0.5,)

    encoder: str = "efficientnet_b0.ra_in1k"
    pretrained: bool = True
    size: Annotated[int, Field(ge=32, le=2048)] = 160
    mean: Colour | None = None
    std: Colour | None = None

    detector: Literal["yunet", "retinaface", "mtcnn"] | None = None
    pictures: Literal["photos", "crops"] | None = None
    cache_frames: PositiveInt = 20
    cache_margin: Annotated[float, Field(ge=0, le=4)] = 1.0
    margin: NonNegativeFloat = 0.7

    augment: Literal["heavy", "flip"] = "heavy"
    test_ops: Share = 0.5
    held_out_ops: OpNames = ()
    self_blend: Annotated[float, Field(ge=0, lt=1)] = 0.0
    trainable: Literal["all", "norms"] = "all"
    mask_weight: NonNegativeFloat = 1.0
    training: Training = Training()

    frames: PositiveInt = 30
    shrink: PositiveFloat = 1.0

    def gather(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        from facetell.models.classifier import published_config
        from facetell.tasks.deepfake.gather import gather

        published = published_config(self.encoder)
        settled, table = gather(self, data, cache)
        return replace(self, mean=self.mean or published.mean, std=self.std or published.std, **settled), table

    def labelled(self, data: Path) -> DataFrame:
        from facetell.tasks.deepfake.sources import list_items

        return list_items(data)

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
        return [WEIGHTS[self.detector].find()] if self.detector in WEIGHTS else []

    def packages(self) -> list[str]:
        return ["av", "facenet-pytorch"] if self.detector == "mtcnn" else ["av"]

    def read(self, path: Path, effort: Effort, threads: int, damage: Damage | None = None) -> Footage:
        return Footage.read(path, effort.frames, effort.span, threads, damage)

    def viewer(self, assets: Path) -> Callable[[Footage], FaceViews]:
        detector = FaceDetector(self.detector, weights=assets)
        return partial(
            view_faces, detector=detector, margin=self.margin, size=self.size, crops=self.pictures == "crops"
        )

    def pool(self, views: FaceViews, outputs: np.ndarray) -> np.ndarray:
        """Average each person's frames. A video is as fake as its most suspect person."""
        return np.max([outputs[views.people == person].mean(axis=0) for person in np.unique(views.people)], axis=0)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        fake = np.clip((1 + np.tanh(scores / 2)) / 2, CLIP, 1 - CLIP)  # the sigmoid, in a form that cannot overflow
        return np.concatenate([1 - fake, fake], axis=-1)

    def answer(self, score: np.ndarray) -> Verdict:
        return Verdict(float(self.probabilities(score)[1]))
