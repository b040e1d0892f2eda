"""The network, its samples (a window near a face, and the points in it), and its losses over labelled points."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from facetell.engine.task import Draw
from facetell.media.augment import occlude
from facetell.media.ops import mixed
from facetell.media.pictures import windows
from facetell.media.pictures.images import read_image
from facetell.models.encoder import create_encoder
from facetell.models.keypoints import GrayRegressor, HeatmapNet, plain_cnn
from facetell.tasks.keypoints.inference import MIRROR, fitted_window
from facetell.tasks.keypoints.settings import KeypointSettings

# How far a window is jittered: its largest shift, and the range of its scale.
_IN_A_PICTURE = 0.08, (0.95, 1.05)
_FROM_A_BOX = 0.13, (0.8, 1.45)  # detectors differ this much, mostly by taking in more of the forehead
_FROM_POINTS = 0.035, (0.92, 1.1)
_BOX_SHARE = 0.3  # of samples, where later passes need the rest
_HEAT_WEIGHT = 0.1
_HEAT_SPREAD = 0.7  # cells
_STRAIGHT = 0.7  # the cosine of the largest bend in a contour
_EVEN = 0.4  # the least ratio of its steps


class WithHeatmaps(nn.Module):
    """What training runs, since its loss needs the heatmaps too."""

    def __init__(self, network: HeatmapNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.network.locate(pixels)


def point_network(task: KeypointSettings, pretrained: bool) -> nn.Module:
    points, encoder = len(task.chosen), task.encoder_name(fresh=pretrained)
    if task.model == "heatmap":
        assert task.mean and task.std, "with_normalisation sets these"
        return HeatmapNet(encoder, points, task.size, task.mean, task.std, pretrained)
    if task.model == "plain":
        body = plain_cnn(task.shape, task.channels, task.kernels, task.unpooled, task.hidden, points)
    else:
        body = create_encoder(encoder, task.size, pretrained, in_chans=1, num_classes=2 * points)
    return GrayRegressor(body, task.mean, task.std)


def draw_points(task: KeypointSettings, row: Any, draw: Draw) -> dict[str, np.ndarray]:
    rng, points = draw.rng, np.array(row.target.split(), float).reshape(-1, 2)
    rgb = read_image(Path(row.cutout))
    to_photo = row.window @ np.linalg.inv(windows.whole(rgb.shape[1::-1]))
    turn = np.radians(task.rotation)
    if task.frame == "picture":
        window, (shift, sides) = row.window, _IN_A_PICTURE
    elif task.refines and not (draw.augment and rng.random() < _BOX_SHARE):
        window, (shift, sides), turn = fitted_window(task, points), _FROM_POINTS, turn / 2
    else:
        window, (shift, sides) = windows.around(row.face, task.margin), _FROM_A_BOX

    if draw.augment:
        if rng.random() < task.test_ops:
            damage = mixed(draw.ops, rng)
            to_photo, rgb = to_photo @ damage.origin(rgb.shape[1::-1]), damage(rgb)
        # Turned in square pixels, or a window that is not square would be sheared.
        square = windows.window((0, 0), np.array(task.shape))
        jitter = windows.window(
            rng.uniform(-shift, shift, 2) * task.shape, rng.uniform(*sides), rng.uniform(-turn, turn)
        )
        window = window @ np.linalg.inv(square) @ jitter @ square
        if task.mirror and rng.random() < 0.5:
            window, points = window @ MIRROR, points[list(task.mirror)]
    pixels = windows.look(rgb, np.linalg.inv(to_photo) @ window, task.shape)
    if draw.augment:
        pixels = _relit(pixels, rng)
        if rng.random() < task.occlusion:
            pixels = occlude(pixels, rng)
    return {"pixels": pixels, "points": windows.inside(window, points[task.chosen]).astype(np.float32)}


def _relit(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains = rng.uniform(0.7, 1.3) * rng.uniform(0.92, 1.08, 3)
    return cv2.transform(rgb, np.c_[np.diag(gains), np.full(3, rng.uniform(-20, 20))])


def squared_error(model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    labelled = batch["points"][..., 0].isfinite()
    truth, points = (
        batch["points"][labelled],
        model(batch["pixels"]).float().view_as(batch["points"])[labelled],
    )
    misses, count = points - truth, max(len(truth), 1)
    return {
        "loss": misses.square().sum() / (2 * count),
        "distance": misses.norm(dim=-1).sum() / count,
        "outputs": points,
        "targets": truth,
    }


def distance_and_heat(model: nn.Module, batch: dict[str, Tensor], along_contour: float) -> dict[str, Tensor]:
    """The distance alone is slow to teach a heatmap where to look, so each is also drawn to a blob at its point."""
    truth, (points, logits, centres) = batch["points"].nan_to_num(), model(batch["pixels"])
    labelled = batch["points"][..., 0].isfinite()
    weights = labelled / labelled.sum().clamp(min=1)
    cells = len(centres) ** 0.5  # across the window
    misses, tangents = points - truth, contour_tangents(batch["points"])
    forgiven = misses - (1 - along_contour) * (misses * tangents).sum(dim=-1, keepdim=True) * tangents
    distance, penalty = ((own.norm(dim=-1) * weights).sum() for own in (misses, forgiven))
    x, y = ((truth[..., axis, None] - centres[:, axis]) * cells / _HEAT_SPREAD for axis in (0, 1))
    blobs = (-(x * x + y * y) / 2).clamp(min=-40).softmax(dim=-1)  # clamped, since denormal numbers are slow
    heat_loss = -((blobs * logits.log_softmax(dim=-1)).sum(dim=-1) * weights).sum()
    auxiliary, own = _HEAT_WEIGHT * heat_loss, {"outputs": points[labelled], "targets": truth[labelled]}
    return {"loss": penalty * cells + auxiliary, "distance": distance, "auxiliary": auxiliary, **own}


def contour_tangents(points: Tensor) -> Tensor:
    """(N, K, 2): the unit tangent at each point that lies on a smooth line with those before and after it, or zero.

    People agree on where a jaw's line is, and much less on where along it a point lies.
    """
    steps = functional.pad(points.diff(dim=1), (0, 0, 1, 1))
    before, after = steps[:, :-1], steps[:, 1:]
    one, other = before.norm(dim=-1), after.norm(dim=-1)
    is_smooth = ((before * after).sum(dim=-1) > _STRAIGHT * one * other) & (
        one.minimum(other) > _EVEN * one.maximum(other)
    )
    return functional.normalize(before + after, dim=-1).nan_to_num() * is_smooth[..., None]
