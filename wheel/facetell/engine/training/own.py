"""The parts of a training that a user may bring: a network, a loss, augmentation, callbacks, a metric and trackers."""

import inspect
import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import albumentations as A
import numpy as np
import torch
from torch import Tensor, nn

from facetell.engine.metric import AnyMetric
from facetell.errors import FacetellError
from facetell.files import fingerprint
from facetell.identity import code_identity
from facetell.models.encoder import OwnNetwork


@dataclass(frozen=True)
class Own:
    """docs/open-training.md describes each."""

    network: Callable[[int], nn.Module] | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    augment: Any = None
    callbacks: Sequence[Callable[[dict[str, float], nn.Module], bool | None]] = ()
    metric: AnyMetric | None = None
    trackers: Sequence[Any] = ()

    def identities(self) -> dict[str, str]:
        """Of the parts that shape a model: each one's name, and a hash that changes with its code."""
        parts = {name: part for name in ("network", "loss", "augment") if (part := getattr(self, name)) is not None}
        return {name: f"{getattr(own, '__name__', type(own).__name__)} {_hash(own)}" for name, own in parts.items()}

    def built(self, task: Any) -> nn.Module:
        assert self.network
        if isinstance(self.network, nn.Module):
            raise FacetellError("network takes a class or a function that makes a module from its number of outputs")
        network = OwnNetwork(self.network(task.outputs), task.mean, task.std)
        with torch.no_grad():
            given = network.eval()(torch.zeros(2, *task.shape[::-1], 3, dtype=torch.uint8))
        if not isinstance(given, Tensor) or given.shape != (2, task.outputs):
            raise FacetellError(
                f"the network must give (N, {task.outputs}), not {getattr(given, 'shape', type(given))}"
            )
        return network.train()

    def with_loss(self, measures: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.loss is None:
            return measures
        if "outputs" not in measures:
            raise FacetellError("this task's `loss` gives no `outputs` and `targets` for a loss of your own")
        loss = self.loss.to(measures["outputs"].device) if isinstance(self.loss, nn.Module) else self.loss
        return measures | {"loss": loss(measures["outputs"], measures["targets"]).mean() + measures.get("auxiliary", 0)}


def augmented(sample: dict[str, np.ndarray], pipeline: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """All of a sample's pictures get the same draw, and masks follow."""
    pixels, masks, seed = (
        sample["pixels"].copy(),
        sample["mask"].copy() if "mask" in sample else None,
        int(rng.integers(2**63)),
    )
    if "points" in sample and _moves_pixels(pipeline):
        raise FacetellError("keypoints take only augmentation that leaves pixels in place. Give any other as an `Op`")
    for place in np.ndindex(pixels.shape[:-3]):
        pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        changed = pipeline(image=pixels[place], **({} if masks is None else {"mask": masks[place]}))
        if (rgb := changed["image"]).shape != pixels.shape[-3:] or rgb.dtype != np.uint8:
            raise FacetellError(
                f"augment must keep a picture's size and type, and gave {rgb.dtype} of shape {rgb.shape}"
            )
        pixels[place] = rgb
        if masks is not None:
            masks[place] = changed["mask"]
    return sample | {"pixels": pixels} | ({} if masks is None else {"mask": masks})


def _moves_pixels(transform: Any) -> bool:
    if isinstance(transform, A.BaseCompose):
        return any(map(_moves_pixels, transform.transforms))
    return isinstance(transform, A.DualTransform) and "Dropout" not in type(transform).__name__


def _hash(part: Any) -> str:
    if isinstance(part, A.BaseCompose | A.BasicTransform):
        with suppress(ValueError, NotImplementedError):
            return fingerprint(json.dumps(A.to_dict(part)["transform"], default=code_identity))
    kind = part if inspect.isclass(part) else type(part) if isinstance(part, nn.Module) else None
    methods = [own for own in vars(kind).values() if inspect.isfunction(own)] if kind else []
    state = (
        {name: str(value) for name, value in vars(part).items() if name[0] != "_" or name == "_buffers"}
        if isinstance(part, nn.Module)
        else {}
    )
    return fingerprint(code_identity([part, methods]), state)
