"""Everything that resuming a model's training takes, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from facetell.engine.export import save_tensors
from facetell.errors import FacetellError


@dataclass
class State:
    batch: int = 0  # how many are done
    progress: float = 0.0  # through the schedule, from 0 to 1
    seconds: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)  # of this epoch's measures, with their total "weight"
    history: list[dict[str, float]] = field(default_factory=list)  # a row per epoch


def save_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, state: State) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"{key}/{name}": tensor for key, tensor in optimizer.state.get(parameter, {}).items()}
    save_tensors(path, tensors, {"state": json.dumps(asdict(state))})


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> State:
    parameters, weights = dict(model.named_parameters()), {}
    try:
        with safe_open(path, "pt") as file:
            for stored in file.keys():  # noqa: SIM118 (not a dict)
                key, name = stored.split("/", 1)
                tensor = file.get_tensor(stored)
                if key == "model":
                    weights[name] = tensor
                    continue
                parameter = parameters[name]
                # Fused optimisers take it for granted that moments lie in memory as their parameter does.
                placed = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.clone()
                on_device = key != "step" or optimizer.defaults.get("fused")
                optimizer.state[parameter][key] = placed.to(parameter.device) if on_device else placed
            model.load_state_dict(weights)
            return State(**json.loads(file.metadata()["state"]))
    except SafetensorError as error:
        raise FacetellError(f"{path}: damaged ({error}). Delete it to train that model from the start") from None
