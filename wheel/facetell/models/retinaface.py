"""RetinaFace (Deng et al., 2020) on a quarter-width MobileNet."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

_STAGES = (  # channels and stride of each separable convolution
    ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1)),
    ((128, 2), *((128, 1),) * 5),
    ((256, 2), (256, 1)),
)
_ANCHORS = {8: (10, 20), 16: (32, 64), 32: (128, 256)}  # sizes by stride
_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_BGR_MEAN = (104.0, 117.0, 123.0)
_WIDTH = 64


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Context(nn.Module):
    """Three views of a feature map, with receptive fields of 3, 5 and 7."""

    def __init__(self) -> None:
        super().__init__()
        quarter = _WIDTH // 4
        self.near = _conv(_WIDTH, 2 * quarter, 3)
        self.shared = _conv(_WIDTH, quarter, 3)
        self.middle = _conv(quarter, quarter, 3)
        self.far = nn.Sequential(_conv(quarter, quarter, 3), _conv(quarter, quarter, 3))

    def forward(self, features: Tensor) -> Tensor:
        shared = self.shared(features)
        return torch.cat([self.near(features), self.middle(shared), self.far(shared)], dim=1)


class RetinaFaceNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv(3, 8, 3, stride=2)
        self.stages = nn.ModuleList()
        channels = 8
        for stage in _STAGES:
            layers = []
            for outputs, stride in stage:
                layers += [_conv(channels, channels, 3, stride, groups=channels), _conv(channels, outputs, 1)]
                channels = outputs
            self.stages.append(nn.Sequential(*layers))
        self.lateral = nn.ModuleList(_conv(stage[-1][0], _WIDTH, 1) for stage in _STAGES)
        self.merge = nn.ModuleList(_conv(_WIDTH, _WIDTH, 3) for _ in _STAGES[1:])
        self.context = nn.ModuleList(_Context() for _ in _STAGES)
        self.scores, self.boxes, self.points = (
            nn.ModuleList(nn.Conv2d(_WIDTH, len(sizes) * values, 1) for sizes in _ANCHORS.values())
            for values in (2, 4, 10)
        )

    @classmethod
    def from_published(cls, tensors: dict[str, Tensor]) -> Self:
        """Load the published weights, which have other names but the same order."""
        network = cls()
        network.load_state_dict(dict(zip(network.state_dict(), tensors.values(), strict=True)))
        return network

    def forward(self, rgb: Tensor) -> Tensor:
        """(N, H, W, 3) uint8 → (N, anchors, 15): box, five points and score, in pixels."""
        features = self.stem((rgb.flip(-1) - torch.tensor(_BGR_MEAN, device=rgb.device)).permute(0, 3, 1, 2))
        pyramid = []
        for stage, lateral in zip(self.stages, self.lateral, strict=True):
            features = stage(features)
            pyramid.append(lateral(features))
        for level in (1, 0):
            coarser = functional.interpolate(pyramid[level + 1], size=pyramid[level].shape[2:])
            pyramid[level] = self.merge[level](pyramid[level] + coarser)
        return torch.cat([self._decode(level, self.context[level](maps)) for level, maps in enumerate(pyramid)], dim=1)

    def _decode(self, level: int, features: Tensor) -> Tensor:
        stride, sizes = list(_ANCHORS.items())[level]
        # Each is (N, rows, columns, anchors, values).
        scores, boxes, points = (
            heads[level](features).permute(0, 2, 3, 1).unflatten(3, (len(sizes), -1))
            for heads in (self.scores, self.boxes, self.points)
        )
        rows, columns = (torch.arange(count, device=features.device) + 0.5 for count in features.shape[2:])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)[:, :, None] * stride
        size = torch.tensor(sizes, device=features.device)[:, None]
        centres = cells + boxes[..., :2] * _CENTRE_VARIANCE * size
        halves = torch.exp(boxes[..., 2:] * _SIZE_VARIANCE) * size / 2
        points = cells.repeat(1, 1, 1, 5) + points * _CENTRE_VARIANCE * size
        return torch.cat([centres - halves, centres + halves, points, scores.softmax(-1)[..., 1:]], -1).flatten(1, 3)

    @torch.inference_mode()
    def detect(self, rgb: Tensor, threshold: float) -> list[Tensor]:
        likely = [rows[rows[:, -1] > threshold] for rows in self(rgb)]
        return [rows[nms(rows[:, :4], rows[:, -1], iou_threshold=0.4)] for rows in likely]
