"""The keypoint losses. Both report the mean distance, as a share of the window, over the labelled points."""

from torch import Tensor, nn

_HEAT_WEIGHT = 0.1
_HEAT_SPREAD = 0.7  # cells


def squared_error(trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    labelled = batch["points"][..., 0].isfinite()
    truth, points = batch["points"][labelled], trainee(batch["pixels"]).float().view_as(batch["points"])[labelled]
    misses, count = points - truth, max(len(truth), 1)
    return {"loss": misses.square().sum() / (2 * count), "distance": misses.norm(dim=-1).sum() / count}


def distance_and_heat(trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """The distance alone is slow to teach a heatmap where to look, so each is also drawn to a blob at its point."""
    truth, (points, logits, centres) = batch["points"].nan_to_num(), trainee(batch["pixels"])
    labelled = batch["points"][..., 0].isfinite()
    weights = labelled / labelled.sum().clamp(min=1)
    cells = len(centres) ** 0.5  # across the window
    distance = ((points - truth).norm(dim=-1) * weights).sum()
    x, y = ((truth[..., axis, None] - centres[:, axis]) * cells / _HEAT_SPREAD for axis in (0, 1))
    blobs = (-(x * x + y * y) / 2).clamp(min=-40).softmax(dim=-1)  # clamped, since denormal numbers are slow
    heat_loss = -((blobs * logits.log_softmax(dim=-1)).sum(dim=-1) * weights).sum()
    return {"loss": distance * cells + _HEAT_WEIGHT * heat_loss, "distance": distance}
