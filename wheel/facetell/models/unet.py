"""A UNet decoder on a classifier's encoder, so that one network learns both what is fake and where."""

import torch
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from torch import Tensor, nn

from facetell.models.classifier import Classifier

_WIDTHS = (64, 32, 16)  # a thin decoder leaves the work to the encoder, which is all that inference keeps


class UNet(nn.Module):
    def __init__(self, classifier: Classifier, size: int) -> None:
        super().__init__()
        self.classifier = classifier
        with torch.no_grad():
            classifier.eval()
            _, maps = self._encode(torch.zeros(1, size, size, 3, dtype=torch.uint8))
            classifier.train()
        deepest, *skips = (features.shape[1] for features in maps)
        widths = _WIDTHS[: len(skips)]
        self.entry = nn.Conv2d(deepest, _WIDTHS[0], 1)
        self.blocks = nn.ModuleList(map(UnetDecoderBlock, (_WIDTHS[0], *widths), skips, widths))
        self.exit = nn.Conv2d((_WIDTHS[0], *widths)[-1], 1, 3, padding=1)

    def forward(self, pixels: Tensor, masked: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits for every picture, and (M, h, w) mask logits for those where `masked` is true, if any is."""
        logits, maps = self._encode(pixels)
        if not masked.any():
            return logits, None
        features = self.entry(maps[0])[masked]
        for block, skip in zip(self.blocks, maps[1:], strict=True):
            features = block(features, *skip.shape[2:], skip[masked])
        return logits, self.exit(features)[:, 0]

    def _encode(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and up to four feature maps, deepest first."""
        encoder, inputs = self.classifier.encoder, self.classifier.normalise(pixels)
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
        chosen = list(by_size.values())[::-1] if len(by_size) > 1 else maps[:: -max(1, len(maps) // 4)]
        return logits, chosen[: len(_WIDTHS) + 1]
