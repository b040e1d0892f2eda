"""How unlike its training data a classifier's input is: a Mahalanobis distance on its feature maps' statistics."""

import torch
from torch import Tensor, nn

from facetell.models.classifier import Classifier, channel_statistics

_CHANNELS = 64  # of each map. With all, the covariance of a large network would outweigh a small one.
_SHRINKAGE = 0.02  # of the covariance towards its diagonal


def described(classifier: Classifier, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the features by which novelty is judged."""
    logits, maps = classifier.encode(pixels)
    return logits, channel_statistics([features[:, :_CHANNELS] for features in maps])


class WithNovelty(nn.Module):
    """Pictures → a classifier's logits and, last, the log distance to the nearest class's centre."""

    centres: Tensor
    whitening: Tensor

    def __init__(self, classifier: Classifier, centres: Tensor, whitening: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("centres", centres)
        self.register_buffer("whitening", whitening)

    @classmethod
    def fitted(cls, classifier: Classifier, features: Tensor, targets: Tensor) -> "WithNovelty":
        features, (_, classes) = features.double(), targets.unique(return_inverse=True)
        centres = torch.stack([features[classes == number].mean(dim=0) for number in range(int(classes.max()) + 1)])
        offsets = features - centres[classes]
        scale = offsets.square().mean(dim=0).sqrt() + 1e-2
        variances, axes = torch.linalg.eigh((offsets / scale).T @ (offsets / scale) / len(offsets))
        floor = _SHRINKAGE * max(1, 2 * features.shape[1] / len(features))  # few samples leave more of it unknown
        return cls(classifier, centres.float(), (axes / (variances + floor).sqrt() / scale[:, None]).float())

    def forward(self, pixels: Tensor) -> Tensor:
        logits, features = described(self.classifier, pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            distances = ((features[:, None] - self.centres) @ self.whitening).square().mean(dim=2).amin(dim=1)
        return torch.cat([logits.float(), (distances[:, None] + 1e-6).log() / 2], dim=1)
