"""Training samples, each several views of a picture, and a smoothed cross-entropy after MixUp or CutMix."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.v2 import CutMix, MixUp

from facetell.engine.task import Draw
from facetell.media.pictures.images import read_image
from facetell.tasks.attribution.inference import cut_views
from facetell.tasks.attribution.settings import AttributionSettings


def draw_views(task: AttributionSettings, row: Any, draw: Draw) -> dict[str, np.ndarray]:
    draw = replace(draw, augment=draw.augment and not row.pseudo)  # a pseudo-labelled picture is already post-processed
    rgb = draw.damage(task.test_ops)(read_image(Path(row.path)))
    views = cut_views(task, rgb, draw.rng.random((task.training_crops, 2)))
    if draw.augment:
        views = np.stack([cv2.flip(view, 1) if draw.rng.random() < 0.5 else view for view in views])
    return {"pixels": views, "target": np.array(row.target, np.int64), "mixable": np.array(draw.augment)}


def mixed_cross_entropy(task: AttributionSettings, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    pixels, mixable = batch["pixels"].float(), batch["mixable"]
    targets = functional.one_hot(batch["target"], len(task.classes)).float()
    mixers = [mixer(alpha=alpha) for mixer, alpha in ((MixUp, task.mixup), (CutMix, task.cutmix)) if alpha]
    if mixers and mixable.any() and torch.rand(()) < task.mix:
        # Views are stacked as channels, so that a whole picture mixes with a whole picture and a crop with a crop.
        planes = pixels[mixable].movedim(-1, 2).flatten(1, 2)
        planes, targets[mixable] = mixers[int(torch.randint(len(mixers), ()))](planes, targets[mixable])
        pixels[mixable] = planes.unflatten(1, (-1, 3)).movedim(2, -1)

    views = pixels.shape[1]
    logits = model(pixels.flatten(0, 1)).float()
    own = {"outputs": logits, "targets": targets.repeat_interleave(views, 0)}
    loss = functional.cross_entropy(logits, own["targets"], label_smoothing=task.label_smoothing)
    chosen = logits.unflatten(0, (-1, views)).mean(dim=1).argmax(dim=1)
    return {"loss": loss, "accuracy": (chosen == targets.argmax(dim=1)).float().mean(), **own}
