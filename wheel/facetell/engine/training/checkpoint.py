"""All that is needed to resume a model's training, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from facetell.engine.training.export import save_tensors
from facetell.errors import FacetellError


@dataclass
class State:
    batch: int = 0  # how many are done
    progress: float = 0.0  # through the schedule, from 0 to 1
    seconds: float = 0.0
    bfloat16: bool = False  # on a CPU
    sums: dict[str, float] = field(default_factory=dict)  # of this epoch's measures, with their total "weight"
    history: list[dict[str, float]] = field(default_factory=list)  # a row per epoch


def save_checkpoint(path: Path, models: dict[str, nn.Module], optimizer: torch.optim.Optimizer, state: State) -> None:
    """`models` has "model", which the optimiser trains, and any copies of it."""
    tensors = {f"{key}/{name}": tensor for key in models for name, tensor in models[key].state_dict().items()}
    for name, parameter in models["model"].named_parameters():
        own = optimizer.state.get(parameter, {})  # Muon also notes a flag there, which it can work out again
        tensors |= {f"{key}/{name}": value for key, value in own.items() if isinstance(value, torch.Tensor)}
    save_tensors(path, tensors, {"state": json.dumps(asdict(state))})


def load_checkpoint(path: Path, models: dict[str, nn.Module], optimizer: torch.optim.Optimizer) -> State:
    parameters = dict(models["model"].named_parameters())
    weights: dict[str, dict[str, torch.Tensor]] = {key: {} for key in models}
    try:
        with safe_open(path, "pt") as file:
            for stored in file.keys():  # noqa: SIM118 (not a dict)
                key, name = stored.split("/", 1)
                tensor = file.get_tensor(stored)
                if key in models:
                    weights[key][name] = tensor
                    continue
                parameter = parameters[name]
                # Fused optimisers take it for granted that moments lie in memory as their parameter does.
                placed = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.clone()
                on_device = key != "step" or optimizer.defaults.get("fused")
                optimizer.state[parameter][key] = placed.to(parameter.device) if on_device else placed
            for key, model in models.items():
                model.load_state_dict(weights[key])
            return State(**json.loads(file.metadata()["state"]))
    except SafetensorError as error:
        raise FacetellError(f"{path}: damaged ({error}). Delete it to train that model from the start") from None
