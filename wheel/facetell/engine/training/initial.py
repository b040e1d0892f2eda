"""Start a model from another run's weights, or from a weights file."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from facetell.engine.data.folds import trained_rows
from facetell.engine.data.groups import find_overlap
from facetell.engine.run import Member, Run, open_runs
from facetell.errors import FacetellError, named
from facetell.files import sha256
from facetell.models.classifier import Classifier

log = logging.getLogger(__name__)

_NETWORK = ("encoder", "architecture", "stride", "statistics", "bound", "unit_features")
_INHERITED = (*_NETWORK, "size", "mean", "std", "aligned", "short_side")
_WRAPPERS = ("module.", "classifier.")  # of several GPUs, and of a model with novelty
_PLACES = ("", "encoder.", "encoder.model.", "body.")  # where a file's tensors may belong in our networks
_LEAST_FOUND = 0.5  # of a network's tensors


@dataclass(frozen=True)
class Initial:
    path: Path
    run: Run | None

    @classmethod
    def open(cls, path: Path) -> Self:
        if path.is_file() and path.suffix != ".json":
            return cls(path, None)
        run, *others = open_runs(path)
        if others:
            raise FacetellError(f"{path}: holds {len(others) + 1} runs, and training starts from one")
        run.verify()
        return cls(path, run)

    @cached_property
    def identity(self) -> str:
        return f"{self.path.name} {self.run.identity if self.run else sha256(self.path)[:24]}"

    def settings(self, task: Any, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the run's network was built with, unless the user has chosen others."""
        theirs = self.run.task.settings() if self.run and "encoder" not in chosen else {}
        return {
            name: theirs[name]
            for name in _INHERITED
            if name in theirs and name in task.settings() and name not in chosen
        }

    def member(self, fold: int, held_out: pd.DataFrame) -> Member:
        """A model that has seen none of the held-out items: that of the same fold, if it will do."""
        assert self.run
        for member in sorted(self.run.members, key=lambda member: member.fold != fold):
            seen = trained_rows(self.run.folder, member.groups)
            if held_out.empty or seen is None:
                return member
            leaks = held_out["path"].isin(seen["path"])
            if "thumbnails" in seen and "thumbnails" in held_out:
                leaks |= find_overlap(held_out, seen)["is_copy"]
            if not leaks.any():
                return member
        raise FacetellError(
            f"data leak: every model of {self.path} trained on items that fold {fold} holds out, such as "
            f"{held_out.loc[leaks, 'id'].iloc[0]}. Give both runs the same folds, or use --set folds=1"
        )

    def load_into(self, network: nn.Module, classes: tuple[str, ...], member: Member | None) -> None:
        """Every tensor of the encoder must be there. The head is new unless it is for the same classes."""
        file = self.run.folder / member.weights if self.run and member else self.path
        theirs, ours = _tensors(file), network.state_dict()
        place = max(_PLACES, key=lambda place: sum(place + name in ours for name in theirs))
        theirs = {place + name: tensor for name, tensor in theirs.items() if place + name in ours}
        head = _head_prefixes(network)
        same_classes = self.run is None or self.run.task.classes == classes
        if not (
            same_classes
            and all(name in theirs and theirs[name].shape == ours[name].shape for name in ours if name.startswith(head))
        ):
            theirs = {name: tensor for name, tensor in theirs.items() if not name.startswith(head)}
        due = [name for name in ours if name.startswith(place) and not name.startswith(head)]
        if lacking := [name for name in due if name not in theirs or theirs[name].shape != ours[name].shape]:
            raise FacetellError(
                f"{file}: is for another network. It lacks, or has another shape of, {named(lacking, 3)}"
            )
        network.load_state_dict(theirs | {name: ours[name] for name in ("mean", "std") if name in ours}, strict=False)
        log.info(
            "Starting from %s%s", file, "" if any(name.startswith(head) for name in theirs) else ", with a new head"
        )


def _head_prefixes(network: Any) -> tuple[str, ...]:
    """Of the names of the tensors that depend on the classes: a classifier's heads, or else the last layer."""
    layers = [module for module in network.modules() if list(module.parameters(recurse=False))]
    heads = network.new_parts() if isinstance(network, Classifier) else layers[-1:]
    return tuple(f"{name}." for name, module in network.named_modules() if module in heads)


def _tensors(file: Path) -> dict[str, Tensor]:
    stored: Any
    try:
        stored = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise FacetellError(
            f"{file}: not a file of plain tensors. Save a state_dict, with torch or safetensors"
        ) from None
    if not isinstance(stored, dict):
        raise FacetellError(f"{file}: holds a {type(stored).__name__}, not a state_dict")
    stored = next((stored[key] for key in ("state_dict", "model") if isinstance(stored.get(key), dict)), stored)
    for wrapper in _WRAPPERS:
        if sum(name.startswith(wrapper) for name in stored) > _LEAST_FOUND * len(stored):
            stored = {name.removeprefix(wrapper): tensor for name, tensor in stored.items()}
    return dict(stored)
