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
            _, maps = classifier.encode(torch.zeros(1, size, size, 3, dtype=torch.uint8))
            classifier.train()
        deepest, *skips = (features.shape[1] for features in maps)
        widths = _WIDTHS[: len(skips)]
        self.entry = nn.Conv2d(deepest, _WIDTHS[0], 1)
        self.blocks = nn.ModuleList(map(UnetDecoderBlock, (_WIDTHS[0], *widths), skips, widths))
        self.exit = nn.Conv2d((_WIDTHS[0], *widths)[-1], 1, 3, padding=1)

    def forward(self, pixels: Tensor, masked: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits for every picture, and (M, h, w) mask logits for those where `masked` is true, if any is."""
        logits, maps = self.classifier.encode(pixels)
        if not masked.any():
            return logits, None
        features = self.entry(maps[0])[masked]
        for block, skip in zip(self.blocks, maps[1:], strict=True):
            features = block(features, *skip.shape[2:], skip[masked])
        return logits, self.exit(features)[:, 0]
