"""Class activation maps: which parts of its input move a classifier towards an answer."""

import numpy as np
import torch

from facetell.engine.inference.torch_network import stored_module
from facetell.engine.run import Run

_MOST_MODELS = 3


def activation_maps(run: Run, pixels: np.ndarray, output: int) -> np.ndarray:
    """(N, h, w) from 0 to 1, by Grad-CAM on the deepest feature map that the output depends on."""
    if "network" in run.own:  # only its graph is stored, which gives no gradients
        return np.zeros((len(pixels), 1, 1))
    maps = []
    for member in run.members[:_MOST_MODELS]:
        module = stored_module(run, member)
        logits, stages = getattr(module, "classifier", module).encode(torch.from_numpy(pixels).float().requires_grad_())
        against = logits.mean(dim=1) if logits.shape[1] > 1 else 0
        gradients = torch.autograd.grad((logits[:, output] - against).sum(), stages, allow_unused=True)
        # A transformer's maps are copies that lead to no output. There, how active each place is must do.
        used = [(own, slope) for own, slope in zip(stages, gradients, strict=True) if slope is not None]
        features, slope = used[0] if used else (stages[0].abs(), torch.ones_like(stages[0]))
        maps.append((features * slope).sum(dim=1).relu().detach().numpy())
    heat = np.mean(maps, axis=0)
    return np.asarray(heat / (heat.max(axis=(1, 2), keepdims=True) + 1e-12))
