"""The attribution task's settings and recipes. docs/settings.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from facetell.engine.classifier import Classifier
from facetell.engine.settings import Names, Share, Side, Training
from facetell.errors import FacetellError

_BEFORE_0_4 = {"grid": 1, "stride": None, "statistics": False}
_V2_L = {
    **_BEFORE_0_4,
    "encoder": "tf_efficientnetv2_l.in21k_ft_in1k",
    "size": 384,
    "crops": 0,
    "mix": 1.0,
    "shrink": 1.0,
    "training": Training(epochs=20, batch_size=16, accumulate=2, learning_rate=3e-4, ema=0.99),
}
_XL_TRAINING = Training(epochs=20, batch_size=4, accumulate=8, learning_rate=3e-4, ema=0.99)

RECIPES: dict[str, dict[str, Any]] = {
    "quick": {},
    "v2-l": _V2_L,
    "v2-xl": _V2_L | {"encoder": "tf_efficientnetv2_xl.in21k_ft_in1k", "size": 512, "training": _XL_TRAINING},
    # The network and input of Community Forensics, as in `published:commfor`.
    "commfor": {
        **_BEFORE_0_4,
        "encoder": "vit_small_patch16_384.augreg_in21k_ft_in1k",
        "size": 384,
        "short_side": 440,
        "crops": 0,
        "mirrors": False,
        "label_smoothing": 0.0,
        "shrink": 1.0,
        "training": Training(samples=14_000, batch_size=16, learning_rate=2e-5),
    },
    # Small enough to learn the demo's pictures from nothing, with nothing to download.
    "demo": {
        **_BEFORE_0_4,
        "encoder": "test_resnet",
        "pretrained": False,
        "size": 48,
        "crops": 2,
        "training": Training(epochs=20, batch_size=12, learning_rate=5e-3, ema=0.99),
    },
}


@dataclass(frozen=True, kw_only=True)
class AttributionSettings(Classifier):
    recipes = RECIPES
    former_defaults = _BEFORE_0_4
    inferred = ("mean", "std", "classes", "labels")

    encoder: str = "tf_efficientnetv2_b0.in1k"
    stride: PositiveInt | None = 16
    statistics: bool = True
    crops: Annotated[int, Field(ge=0, le=64)] = 9
    grid: PositiveInt = 8
    short_side: Side | None = None
    mirrors: bool = True
    classes: Names = ()
    shrink: PositiveFloat = 2.5  # smoothed labels and the mean of many small views leave it too unsure

    test_ops: Share = 0.7
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    mix: Share = 0.2
    mixup: NonNegativeFloat = 0.2
    cutmix: NonNegativeFloat = 1.0
    align: bool = True
    training: Training = Training(samples=14_000, batch_size=8, optimizer="muon", ema=0.99)

    def __post_init__(self) -> None:
        if self.short_side and self.short_side < self.size:
            raise FacetellError(f"short_side is {self.short_side}, which leaves no centre of size {self.size}")

    @property
    def training_crops(self) -> int:
        """Several from each decoded picture, since decoding and test ops cost as much as a small network."""
        return min(self.crops, 3)
