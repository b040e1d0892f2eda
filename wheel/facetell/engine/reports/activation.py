"""Class activation maps: which parts of its input move a classifier towards an answer."""

from typing import Any

import numpy as np
import torch

from facetell.engine.inference.torch_network import stored_module
from facetell.engine.run import Run

_MOST_MODELS = 3


def activation_maps(run: Run, pixels: np.ndarray, output: int) -> np.ndarray:
    """(N, h, w) from 0 to 1, by Grad-CAM on the deepest feature map that the output depends on."""
    if "network" in run.own:  # only its graph is stored, which gives no gradients
        return np.zeros((len(pixels), 1, 1))
    modules = (stored_module(run, member).requires_grad_(False) for member in run.members[:_MOST_MODELS])
    heat = np.mean([[_map(module, picture, output) for picture in pixels] for module in modules], axis=0)
    return np.asarray(heat / (heat.max(axis=(1, 2), keepdims=True) + 1e-12))


def _map(module: Any, picture: np.ndarray, output: int) -> np.ndarray:
    classifier, pixels = getattr(module, "classifier", module), torch.from_numpy(picture[None]).float()
    # A transformer's maps are copies that lead to no output, so the tokens that enter its last block are taken.
    if is_transformer := hasattr(classifier.encoder, "num_prefix_tokens") and hasattr(classifier.encoder, "blocks"):
        tokens: list[torch.Tensor] = []
        with classifier.encoder.blocks[-1].register_forward_pre_hook(lambda _, x: tokens.append(x[0].requires_grad_())):
            logits, stages = classifier.encode(pixels)
        grid, stages = stages[0].shape[2:], tokens
    else:
        logits, stages = classifier.encode(pixels.requires_grad_())
    against = logits.mean(dim=1) if logits.shape[1] > 1 else 0
    gradients = torch.autograd.grad((logits[:, output] - against).sum(), stages, allow_unused=True)
    # Where no map leads to the output, how active each place is must do.
    products = [own * slope for own, slope in zip(stages, gradients, strict=True) if slope is not None]
    product = (products or [stages[0].abs()])[0][0].detach()
    heat = product[-grid.numel() :].sum(dim=1).reshape(grid) if is_transformer else product.sum(dim=0)
    return np.asarray(heat.relu())
