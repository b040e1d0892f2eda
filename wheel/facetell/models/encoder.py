"""Any timm model as the first part of a network that takes pictures as they come from a decoder."""

import logging
from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from facetell.errors import FacetellError, unknown

# It warns of the classifier's weights going unused wherever feature maps are asked for.
logging.getLogger("timm.models._builder").addFilter(lambda record: "Unexpected keys" not in str(record.msg))


def published_config(encoder: str) -> PretrainedCfg:
    """How timm says that the encoder's weights expect their input."""
    try:
        known = timm.is_model(encoder) and (timm.get_pretrained_cfg(encoder) or PretrainedCfg())
    except RuntimeError:  # a known architecture with an unknown tag
        known = False
    if not known:
        raise unknown("timm encoder", encoder, timm.list_models() + timm.list_pretrained())
    return known


def create_encoder(encoder: str, size: int, pretrained: bool, **options: Any) -> Any:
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
