"""Any timm model, taking pictures as they come from a decoder."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from facetell.errors import FacetellError, unknown


def published_config(encoder: str) -> PretrainedCfg:
    """How timm says that the encoder's weights expect their input."""
    try:
        known = timm.is_model(encoder) and (timm.get_pretrained_cfg(encoder) or PretrainedCfg())
    except RuntimeError:  # a known architecture with an unknown tag
        known = False
    if not known:
        raise unknown("timm encoder", encoder, timm.list_models() + timm.list_pretrained())
    return known


class Classifier(nn.Module):
    """(N, H, W, 3) uint8 RGB → (N, outputs) logits. Normalisation is inside, so every runtime does it alike."""

    encoder: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self, encoder: str, outputs: int, size: int, mean: Sequence[float], std: Sequence[float], pretrained: bool
    ) -> None:
        super().__init__()
        sized: dict[str, Any] = {"img_size": size} if published_config(encoder).fixed_input_size else {}
        try:
            self.encoder = timm.create_model(encoder, pretrained=pretrained, num_classes=outputs, **sized)
        except Exception as error:  # the hub's errors have no common base
            if not pretrained:
                raise
            raise FacetellError(
                f"cannot get the pretrained weights of {encoder}: {error}\n"
                "Choose another with --set encoder=NAME, or start from random weights with --set pretrained=false"
            ) from error
        head = self.encoder.get_classifier()
        if pretrained and isinstance(head, nn.Linear):
            # timm scales a new head by its number of outputs, which for one output gives logits in the tens.
            nn.init.normal_(head.weight, std=0.01)
        self.register_buffer("mean", torch.tensor(mean) * 255)
        self.register_buffer("std", torch.tensor(std) * 255)

    def normalise(self, pixels: Tensor) -> Tensor:
        # Permuted first: ONNX Runtime is slow to broadcast along a last axis of three.
        return (pixels.permute(0, 3, 1, 2).float() - self.mean[:, None, None]) / self.std[:, None, None]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder(self.normalise(pixels))

    def freeze_all_but_norms(self) -> None:
        """Leave only the normalisation layers and the head to be trained."""
        self.encoder.requires_grad_(False)
        self.encoder.get_classifier().requires_grad_(True)
        for module in self.encoder.modules():
            if "Norm" in type(module).__name__:  # torch's and timm's many kinds share no base class
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(True)
