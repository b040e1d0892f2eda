"""Keypoint networks. Each gives (N, 2K): x and y in turn, from -0.5 to 0.5 across its input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from facetell.errors import FacetellError
from facetell.models.encoder import TakesPixels, create_encoder

_LUMA = (0.299, 0.587, 0.114)
_WIDTH = 96  # channels of the heatmap head


class GrayRegressor(TakesPixels):
    """Any network of one input channel that ends in a number for each coordinate."""

    luma: Tensor

    def __init__(self, body: nn.Module, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
        super().__init__(mean or (0.45,) * 3, std or (0.225,) * 3)
        self.register_buffer("luma", torch.tensor(_LUMA).view(1, 3, 1, 1))
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body((self.normalise(pixels) * self.luma).sum(dim=1, keepdim=True))


def plain_cnn(
    shape: tuple[int, int], channels: Sequence[int], kernels: Sequence[int], unpooled: int, hidden: int, points: int
) -> nn.Module:
    """Convolutions without padding, each with ReLU and all but the first `unpooled` with max pooling."""
    if len(channels) != len(kernels):
        raise FacetellError(f"channels has {len(channels)} layers and kernels has {len(kernels)}. Give both for each")
    layers: list[nn.Module] = []
    (width, height), inputs = shape, 1
    for depth, (outputs, kernel) in enumerate(zip(channels, kernels, strict=True)):
        pool = 1 if depth < unpooled else 2
        # Pooling first gives the same numbers, and leaves ReLU a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, kernel), nn.MaxPool2d(pool) if pool > 1 else nn.Identity(), nn.ReLU()]
        width, height, inputs = (width - kernel + 1) // pool, (height - kernel + 1) // pool, outputs
        if min(width, height) < 1:
            raise FacetellError(f"layer {depth + 1} leaves nothing of a {shape[0]} × {shape[1]} picture")
    connected = nn.Linear(inputs * width * height, hidden), nn.ReLU(), nn.Linear(hidden, 2 * points)
    return nn.Sequential(*layers, nn.Flatten(), *connected)


class HeatmapNet(TakesPixels):
    """Each cell of a coarse map votes for a place near it. A point is the votes' mean, weighted by its heatmap."""

    def __init__(
        self, encoder: str, points: int, size: int, mean: Sequence[float], std: Sequence[float], pretrained: bool
    ) -> None:
        super().__init__(mean, std)
        self.encoder = create_encoder(encoder, size, pretrained, features_only=True, out_indices=(-3, -2, -1))
        widths = self.encoder.feature_info.channels()
        self.laterals = nn.ModuleList(Conv2dNormActivation(width, _WIDTH, 1) for width in reversed(widths))
        self.mixers = nn.ModuleList(Conv2dNormActivation(_WIDTH, _WIDTH) for _ in widths)
        self.head = nn.Conv2d(_WIDTH, 3 * points, 1)
        nn.init.normal_(self.head.weight, std=0.01)

    def locate(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (N, K, 2) points, their (N, K, cells) heatmap logits, and the (cells, 2) centres."""
        merged = None
        maps = reversed(self.encoder(self.normalise(pixels)))
        for features, lateral, mixer in zip(maps, self.laterals, self.mixers, strict=True):
            coarser = 0 if merged is None else functional.interpolate(merged, features.shape[2:])
            merged = mixer(lateral(features) + coarser)
        outputs = self.head(merged).float()
        rows, columns = outputs.shape[2:]
        y, x = ((torch.arange(count, device=pixels.device) + 0.5) / count - 0.5 for count in (rows, columns))
        y, x = y.repeat_interleave(columns), x.repeat(rows)
        logits, to_x, to_y = outputs.flatten(2).chunk(3, dim=1)
        heat = logits.softmax(dim=-1)
        points = [(heat * (x + to_x / columns)).sum(dim=-1), (heat * (y + to_y / rows)).sum(dim=-1)]
        return torch.stack(points, dim=-1), logits, torch.stack([x, y], dim=-1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.locate(pixels)[0].flatten(1)
