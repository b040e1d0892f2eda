"""Any timm model as a classifier."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from facetell.models.encoder import TakesPixels, create_encoder

_HEAD_WIDTH = 512
_MAPS = 4


class Classifier(TakesPixels):
    """Pictures → (N, outputs) logits."""

    def __init__(
        self,
        encoder: str,
        outputs: int,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
        pretrained: bool,
        stride: int | None = None,
        statistics: bool = False,
        bound: float | None = None,
        unit_features: bool = False,
    ) -> None:
        super().__init__(mean, std)
        self.encoder = create_encoder(encoder, size, pretrained, num_classes=outputs)
        if stride and (stages := _stages_within(self.encoder, stride)):
            self.encoder = EarlyStages(self.encoder, stages, outputs)
        for head in self._heads():
            if pretrained and isinstance(head, nn.Linear):
                # timm scales a new head by its number of outputs, which for one output gives logits in the tens.
                nn.init.normal_(head.weight, std=0.01)
            if unit_features:
                head.register_forward_pre_hook(_to_unit_length)
        self.bound = bound
        self.statistics: nn.Sequential | None = None  # a second head, which sees every depth
        if statistics:
            with torch.no_grad():
                width = channel_statistics(self.eval().encode(torch.zeros(1, size, size, 3))[1]).shape[1]
            self.statistics = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, outputs))
            self.train()

    def forward(self, pixels: Tensor) -> Tensor:
        return (
            self._bounded(self.encoder(self.normalise(pixels))) if self.statistics is None else self.encode(pixels)[0]
        )

    def encode(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and up to four feature maps, deepest first."""
        encoder, inputs = self.encoder, self.normalise(pixels)
        if hasattr(encoder, "forward_intermediates"):
            final, maps = encoder.forward_intermediates(inputs)
            logits = encoder.forward_head(final)
        else:  # timm's older networks only name the layers to listen to
            maps = []
            layers = [encoder.get_submodule(stage["module"]) for stage in encoder.feature_info]
            hooks = [layer.register_forward_hook(lambda _, __, output: maps.append(output)) for layer in layers]
            logits = encoder(inputs)
            for hook in hooks:
                hook.remove()
        by_size = {features.shape[2:]: features for features in maps}
        # A plain transformer keeps one resolution, so its maps are spread over its depth instead.
        chosen = list(by_size.values())[::-1] if len(by_size) > 1 else maps[:: -max(1, len(maps) // _MAPS)]
        chosen = chosen[:_MAPS]
        if self.statistics is not None:
            logits = logits + self.statistics(channel_statistics(chosen))
        return self._bounded(logits), chosen

    def freeze_all_but_norms(self) -> None:
        """Leave only the normalisation layers and the head to be trained."""
        self.encoder.requires_grad_(False)
        for head in (*self._heads(), getattr(self.encoder, "widen", nn.Identity())):
            head.requires_grad_(True)
        for module in self.encoder.modules():
            if "Norm" in type(module).__name__:  # torch's and timm's many kinds share no base class
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(True)

    def new_parts(self) -> list[nn.Module]:
        """Those that published weights lack, and that depend on the classes."""
        return [*self._heads(), *([self.statistics] if self.statistics else [])]

    def _bounded(self, logits: Tensor) -> Tensor:
        """A blurred or washed-out face can give a logit of 50, which would outweigh the rest of its video."""
        return logits if self.bound is None else self.bound * (logits / self.bound).tanh()

    def _heads(self) -> tuple[nn.Module, ...]:
        heads = self.encoder.get_classifier()
        return heads if isinstance(heads, tuple) else (heads,)  # a distilled model has two


class EarlyStages(nn.Module):
    """A timm model without its last stages, which hold most of its weights and know objects rather than textures."""

    def __init__(self, model: Any, stages: int, outputs: int) -> None:
        super().__init__()
        self._indices, width = list(range(stages)), model.feature_info[stages - 1]["num_chs"]
        model.prune_intermediate_layers(self._indices, prune_norm=True)
        self.model = model
        self.widen = nn.Sequential(nn.Conv2d(width, _HEAD_WIDTH, 1, bias=False), nn.BatchNorm2d(_HEAD_WIDTH), nn.SiLU())
        self.classifier = nn.Linear(_HEAD_WIDTH, outputs)

    def forward_intermediates(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.model.forward_intermediates(inputs, self._indices, stop_early=True, intermediates_only=True)
        return maps[-1], maps

    def forward_head(self, features: Tensor) -> Tensor:
        return self.classifier(self.widen(features).mean(dim=(2, 3)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.forward_head(self.forward_intermediates(inputs)[0])

    def get_classifier(self) -> nn.Module:
        return self.classifier


def channel_statistics(maps: Sequence[Tensor]) -> Tensor:
    """The mean and the log standard deviation of every channel, which describe texture rather than layout."""
    parts = []
    for features in (features.float() for features in maps):
        mean = features.mean(dim=(2, 3), keepdim=True)
        parts += [mean.flatten(1), ((features - mean).square().mean(dim=(2, 3)) + 1e-4).log() / 2]
    return torch.cat(parts, dim=1)


def _to_unit_length(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return nn.functional.normalize(inputs[0], dim=1)


def _stages_within(model: Any, stride: int) -> int:
    """How many stages to keep, or 0 for a model that has none to drop, or that timm cannot prune."""
    if not hasattr(model, "prune_intermediate_layers"):
        return 0
    kept = sum(stage["reduction"] <= stride for stage in model.feature_info)
    return kept if kept < len(model.feature_info) else 0
