"""Show a trained classifier some of its training samples again, so that it can later tell what is unlike them."""

from typing import NamedTuple

import torch
from torch import nn

from facetell.engine.training.batches import Samples, loader, shuffled
from facetell.models.classifier import Classifier
from facetell.models.novelty import WithNovelty, described

_MOST_SAMPLES, _LEAST_SAMPLES = 750, 32
_BATCH = 8


class Familiar(NamedTuple):
    network: nn.Module
    spread: float | None  # as in `Member`. None for a network that has been left as it was.


def sample_count(network: nn.Module, samples: Samples) -> int:
    return min(max(len(samples), _LEAST_SAMPLES), _MOST_SAMPLES) if isinstance(network, Classifier) else 0


@torch.no_grad()
def with_novelty(network: nn.Module, samples: Samples, count: int) -> Familiar:
    if not isinstance(network, Classifier):
        return Familiar(network, None)
    device, rows = next(network.eval().parameters()).device, []
    for batch in loader(samples, shuffled(len(samples), _BATCH, seed=0, epochs=_LEAST_SAMPLES), workers=0):
        pixels, targets = batch["pixels"].to(device), batch["target"]
        # A sample may hold several pictures, with a target for each or one for all.
        targets = targets.reshape(len(pixels), -1).expand(-1, pixels[0].numel() // pixels.shape[-3:].numel())
        rows.append((*(each.cpu() for each in described(network, pixels.flatten(0, -4))), targets.flatten()))
        if len(rows) * len(pixels) >= count:
            break
    logits, features, targets = map(torch.cat, zip(*rows, strict=True))
    spread = logits[targets == targets.min(), 0].std(correction=0)
    return Familiar(WithNovelty.fitted(network, features, targets), round(float(spread), 3))
