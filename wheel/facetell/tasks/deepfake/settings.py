"""The deepfake task's settings and recipes. docs/settings.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from facetell.engine.classifier import Classifier
from facetell.engine.settings import Detector, Offset, Training

# The published method: the whole encoder, single whole faces, and the mask loss.
_PUBLISHED: dict[str, Any] = {
    "stride": None,
    "bound": None,
    "pairs": False,
    "augment": "heavy",
    "mask_weight": 1.0,
}
_DFDC_B4 = {
    **_PUBLISHED,
    "encoder": "tf_efficientnet_b4.ns_jft_in1k",
    "size": 320,
    "detector": "retinaface",
    "training": Training(
        epochs=20, batch_size=24, optimizer="radam", learning_rate=2e-4, weight_decay=0, schedule="plateau"
    ),
}

RECIPES: dict[str, dict[str, Any]] = {
    "quick": {},
    "dfdc-b4": _DFDC_B4,
    "dfdc-b5": _DFDC_B4 | {"encoder": "tf_efficientnet_b5.ns_jft_in1k"},
    # `quick` at full size, for a GPU.
    "large": {
        "encoder": "tf_efficientnetv2_s.in21k_ft_in1k",
        "size": 336,
        "augment": "heavy",
        "training": Training(epochs=20, batch_size=32, optimizer="muon", learning_rate=5e-4, weight_decay=0.1),
    },
    "dino-norms": {
        **_PUBLISHED,
        "encoder": "vit_small_patch14_dinov2.lvd142m",
        "size": 224,
        "trainable": "norms",
        "training": Training(weight_decay=0),
    },
    # The network and input of GenD, as in `published:gend`.
    "gend": {
        **_PUBLISHED,
        "encoder": "vit_pe_core_large_patch14_336.fb",
        "size": 224,
        "aligned": True,
        "margin": 0.3,
        "unit_features": True,
        "trainable": "norms",
        "pairs": True,
        "mask_weight": 0.0,
        "training": Training(batch_size=16, learning_rate=3e-4, weight_decay=0),
    },
    # Small enough to learn the demo's clips from nothing, with nothing to download.
    "demo": {
        **_PUBLISHED,
        "encoder": "resnet10t",
        "pretrained": False,
        "size": 64,
        "detector": "mtcnn",
        "augment": "flip",
        "cache_frames": 10,
        "frames": 8,
        "training": Training(epochs=40, batch_size=16, learning_rate=2e-3),
    },
}


@dataclass(frozen=True, kw_only=True)
class DeepfakeSettings(Classifier):
    recipes = RECIPES
    inferred = (
        "mean",
        "std",
        "detector",
        "pictures",
        "cache_frames",
        "cache_margin",
        "margin",
        "offset",
        "aligned",
        "mask_weight",
        "patch",
        "labels",
    )
    former_defaults = _PUBLISHED
    classes = ("real", "fake")

    encoder: str = "tf_efficientnetv2_b0.in1k"
    stride: PositiveInt | None = 16
    bound: PositiveFloat | None = 6.0
    training: Training = Training(samples=30_000, batch_size=16, optimizer="muon", weight_decay=0.1)
    frames: PositiveInt = 30
    shift: float = 0.0  # added to the logit before it is shrunk

    detector: Detector | None = None
    pictures: Literal["photos", "crops"] | None = None
    cache_frames: PositiveInt = 20
    cache_margin: Annotated[float, Field(ge=0, le=4)] = 1.0
    margin: Annotated[float, Field(ge=-0.5)] = 0.7
    offset: Offset = (0.0, 0.0)
    aligned: bool = False

    patch: Annotated[float, Field(ge=0.25, le=1)] = 1.0
    pairs: bool = True
    augment: Literal["heavy", "light", "flip"] = "light"
    self_blend: Annotated[float, Field(ge=0, lt=1)] = 0.0
    trainable: Literal["all", "norms"] = "all"
    mask_weight: NonNegativeFloat | None = None
