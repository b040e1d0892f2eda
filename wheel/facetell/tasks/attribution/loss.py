"""The attribution loss: smoothed cross-entropy on each view, after MixUp or CutMix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.v2 import CutMix, MixUp

if TYPE_CHECKING:
    from facetell.tasks.attribution.task import Attribution


def mixed_cross_entropy(task: Attribution, trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    pixels, mixable = batch["pixels"].float(), batch["mixable"]
    targets = functional.one_hot(batch["target"], len(task.classes)).float()
    mixers = [mixer(alpha=alpha) for mixer, alpha in ((MixUp, task.mixup), (CutMix, task.cutmix)) if alpha]
    if mixers and mixable.any() and torch.rand(()) < task.mix:
        # Views are stacked as channels, so that a whole picture mixes with a whole picture and a crop with a crop.
        planes = pixels[mixable].movedim(-1, 2).flatten(1, 2)
        planes, targets[mixable] = mixers[int(torch.randint(len(mixers), ()))](planes, targets[mixable])
        pixels[mixable] = planes.unflatten(1, (-1, 3)).movedim(2, -1)

    views = pixels.shape[1]
    logits = trainee(pixels.flatten(0, 1)).float()
    loss = functional.cross_entropy(logits, targets.repeat_interleave(views, 0), label_smoothing=task.label_smoothing)
    chosen = logits.unflatten(0, (-1, views)).mean(dim=1).argmax(dim=1)
    return {"loss": loss, "accuracy": (chosen == targets.argmax(dim=1)).float().mean()}
