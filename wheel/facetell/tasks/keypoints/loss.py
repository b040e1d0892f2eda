"""The keypoint losses. Both report the mean distance, as a share of the window."""

from torch import Tensor, nn
from torch.nn import functional

_HEAT_WEIGHT = 0.1
_HEAT_SPREAD = 0.7  # cells


def squared_error(trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    truth = batch["points"]
    points = trainee(batch["pixels"]).float().view_as(truth)
    return {"loss": functional.mse_loss(points, truth), "distance": (points - truth).norm(dim=-1).mean()}


def distance_and_heat(trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """The distance alone is slow to teach a heatmap where to look, so each is also drawn to a blob at its point."""
    truth, (points, logits, centres) = batch["points"], trainee(batch["pixels"])
    cells = len(centres) ** 0.5  # across the window
    distance = (points - truth).norm(dim=-1).mean()
    x, y = ((truth[..., axis, None] - centres[:, axis]) * cells / _HEAT_SPREAD for axis in (0, 1))
    blobs = (-(x * x + y * y) / 2).clamp(min=-40).softmax(dim=-1)  # clamped, since denormal numbers are slow
    heat_loss = -(blobs * logits.log_softmax(dim=-1)).sum(dim=-1).mean()
    return {"loss": distance * cells + _HEAT_WEIGHT * heat_loss, "distance": distance}
