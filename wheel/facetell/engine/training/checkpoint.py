"""All that is needed to resume a model's training, in one safetensors file."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from facetell import ranks
from facetell.engine.training.export import copied, write_tensors
from facetell.errors import FacetellError

_COPYING_SHARE = 0.005


@dataclass
class State:
    batch: int = 0  # how many are done
    progress: float = 0.0  # through the schedule, from 0 to 1
    seconds: float = 0.0
    bfloat16: bool = False  # on a CPU
    loss_scale: float = 2.0**16  # in half precision on a GPU
    overflowed: bool = False  # there, so that it goes on in single precision
    sums: dict[str, float] = field(default_factory=dict)  # of this epoch's measures, with their total "weight"
    history: list[dict[str, float]] = field(default_factory=list)  # a row per epoch


class Checkpoints:
    """The leader copies the tensors, and writes them while training goes on."""

    def __init__(self, path: Path, models: dict[str, nn.Module], optimizer: torch.optim.Optimizer) -> None:
        """`models` has "model", which the optimiser trains, and any copies of it."""
        self._path, self._models, self._optimizer = path, models, optimizer
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future | None = None
        self._saved, self._cost = time.monotonic(), 0.0

    def is_due(self, every: float) -> bool:
        """Less often than that where copying a large model would take a noticeable share of the time."""
        return time.monotonic() - self._saved >= (every and max(every, self._cost / _COPYING_SHARE))

    def save(self, state: State) -> None:
        if not ranks.is_leader():
            return
        started = time.monotonic()
        self.wait()
        tensors = {
            f"{key}/{name}": own for key, model in self._models.items() for name, own in model.state_dict().items()
        }
        for name, parameter in self._models["model"].named_parameters():
            own = self._optimizer.state.get(parameter, {})  # Muon also notes a flag there, which it can work out again
            tensors |= {f"{key}/{name}": value for key, value in own.items() if isinstance(value, torch.Tensor)}
        metadata = {"state": json.dumps(asdict(state))}
        self._writing = self._writer.submit(write_tensors, self._path, copied(tensors), metadata)
        self._saved, self._cost = time.monotonic(), time.monotonic() - started

    def wait(self) -> None:
        """Raises if the last write failed."""
        if self._writing:
            self._writing.result()

    def restore(self) -> State:
        """Collective: put the last saved tensors back."""
        self.wait()
        ranks.gathered()
        self._optimizer.state.clear()
        return _load(self._path, self._models, self._optimizer)

    def close(self) -> None:
        self._writer.shutdown()
        self.wait()


def _load(path: Path, models: dict[str, nn.Module], optimizer: torch.optim.Optimizer) -> State:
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
