"""The deepfake loss: a class-weighted label term, and a mask term for the samples that have a mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def label_and_mask_loss(trainee: nn.Module, batch: dict[str, Tensor], mask_weight: float) -> dict[str, Tensor]:
    pixels, target, weight, masked = (batch[key] for key in ("pixels", "target", "weight", "masked"))
    logits, mask_logits = trainee(pixels, masked) if mask_weight else (trainee(pixels), None)
    logits = logits[:, 0].float()
    label_loss = functional.binary_cross_entropy_with_logits(logits, target, weight)
    measures = {"loss": label_loss, "accuracy": (((logits > 0) == (target > 0.5)) * weight).mean()}
    if not mask_weight:
        return measures
    mask_loss = torch.zeros_like(label_loss)
    if mask_logits is not None:
        masks = functional.adaptive_avg_pool2d(batch["mask"][masked].float(), (*mask_logits.shape[1:],))
        per_sample = functional.binary_cross_entropy_with_logits(mask_logits.float(), masks, reduction="none")
        mask_loss = (per_sample.mean(dim=(1, 2)) * weight[masked]).sum() / len(target)
    return measures | {"loss": label_loss + mask_weight * mask_loss, "label_loss": label_loss, "mask_loss": mask_loss}
