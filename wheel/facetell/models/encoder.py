"""Any timm model as the first part of a network that takes pictures as they come from a decoder."""

import json
import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn

from facetell.errors import FacetellError, unknown

# It warns of the classifier's weights going unused wherever feature maps are asked for.
logging.getLogger("timm.models._builder").addFilter(lambda record: "Unexpected keys" not in str(record.msg))


def published_config(encoder: str) -> PretrainedCfg:
    """How timm says that the encoder's weights expect their input."""
    if _has_source(encoder):
        stored = _stored_config(encoder)[0]
        return PretrainedCfg(**{name: stored[name] for name in ("mean", "std", "fixed_input_size") if name in stored})
    try:
        known = timm.is_model(encoder) and (timm.get_pretrained_cfg(encoder) or PretrainedCfg())
    except RuntimeError:  # a known architecture with an unknown tag
        known = False
    if not known:
        raise unknown("timm encoder", encoder, timm.list_models() + timm.list_pretrained())
    return known


def architecture_of(encoder: str) -> str | None:
    """For one from `hf-hub:` or `local-dir:`, timm's name for it and its arguments, as `create_encoder` takes them."""
    return f"{_stored_config(encoder)[1]} {json.dumps(_stored_config(encoder)[2])}" if _has_source(encoder) else None


def _has_source(encoder: str) -> bool:
    return encoder.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


@cache
def _stored_config(encoder: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    source, name = parse_model_name(encoder)
    try:
        return load_model_config_from_hf(name) if source == "hf-hub" else load_model_config_from_path(name)
    except Exception as error:  # the hub's errors have no common base
        raise FacetellError(f"cannot read the config.json of {encoder}: {error}") from error


def create_encoder(encoder: str, size: int, pretrained: bool, **options: Any) -> Any:
    if not _has_source(encoder):
        encoder, _, arguments = encoder.partition(" ")
        options = json.loads(arguments or "{}") | options
    if published_config(encoder).fixed_input_size:
        options["img_size"] = size
    try:
        return timm.create_model(encoder, pretrained=pretrained, **options)
    except Exception as error:  # the hub's errors have no common base
        if not pretrained:
            raise
        raise FacetellError(
            f"cannot get the pretrained weights of {encoder}: {error}\n"
            "Choose another with --set encoder=NAME, or start from random weights with --set pretrained=false"
        ) from error


class TakesPixels(nn.Module):
    """Takes (N, H, W, 3) uint8 RGB. Normalisation is inside, so every runtime does it alike."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean) * 255)
        self.register_buffer("std", torch.tensor(std) * 255)

    def normalise(self, pixels: Tensor) -> Tensor:
        # Permuted first: ONNX Runtime is slow to broadcast along a last axis of three.
        return (pixels.permute(0, 3, 1, 2).float() - self.mean[:, None, None]) / self.std[:, None, None]


class OwnNetwork(TakesPixels):
    """A user's module, which takes normalised (N, 3, H, W) pictures."""

    def __init__(self, body: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std)
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body(self.normalise(pixels))
