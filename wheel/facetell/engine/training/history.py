"""What training shows as it goes: the progress bar, a line for each epoch, and the run's log.csv."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch
from torch import Tensor

from facetell import ranks
from facetell.engine.run import LOG_FILE, locked
from facetell.engine.training.checkpoint import State
from facetell.files import atomic
from facetell.progress import progress

log = logging.getLogger(__name__)

_LOGGED = ("epoch", "loss", "held_out_loss", "held_out_accuracy", "held_out_distance")
_NO_MEANS = ("outputs", "targets", "auxiliary")
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class Means:
    """Running means, kept as sums in a dict that a checkpoint can store. Measures wait on their device for `fetch`."""

    sums: dict[str, float]
    _waiting: list[tuple[str, Tensor]] = field(default_factory=list)

    def add(self, measures: Mapping[str, Tensor], weight: int = 1) -> None:
        own = {name: tensor.detach().float() for name, tensor in measures.items() if name not in _NO_MEANS}
        own["weight"] = torch.ones_like(own["loss"])
        self._waiting.extend((name, tensor.reshape(()) * weight) for name, tensor in own.items())

    def fetch(self) -> "Means":
        """Add them to the sums, which waits for a GPU."""
        values = torch.stack([tensor for _, tensor in self._waiting]).tolist() if self._waiting else []
        for (name, _), value in zip(self._waiting, values, strict=True):
            self.sums[name] = self.sums.get(name, 0.0) + value
        self._waiting.clear()
        return self

    def shared(self) -> "Means":
        """Collective: `fetch`, and take the mean over the ranks, so that all see the same loss."""
        each = ranks.gathered(self.fetch().sums)
        self.sums.update({name: fmean(own[name] for own in each) for name in self.sums})
        return self

    def values(self) -> dict[str, float]:
        return {name: value / self.sums["weight"] for name, value in self.sums.items() if name != "weight"}


class History:
    def __init__(self, checkpoint: Path, state: State, metric: str | None = None) -> None:
        self._logged = dict.fromkeys([_LOGGED[0], f"held_out_{metric}", *_LOGGED])
        self._file, self._model, self._state = checkpoint.with_name(LOG_FILE), checkpoint.name.split(".")[0], state
        self._bar = progress(self._model, 100, initial=100 * state.progress, bar_format=_BAR)

    def close(self) -> None:
        self._bar.close()

    def end_step(self) -> None:
        if self._state.sums:
            self._bar.set_postfix(loss=f"{Means(self._state.sums).values()['loss']:.3g}", refresh=False)
        self._bar.update(100 * self._state.progress - self._bar.n)

    def end_epoch(self, epoch: float, learning_rate: float, held_out: Mapping[str, float]) -> None:
        """Collective. Only the leader has `held_out` scores."""
        state = self._state
        row = {"epoch": epoch, "seconds": state.seconds, "learning_rate": learning_rate} | Means(state.sums).values()
        row = ranks.gathered(row | {f"held_out_{name}": value for name, value in held_out.items()})[0]
        state.sums.clear()
        state.history = [*state.history, row]
        if not ranks.is_leader():
            return
        self._bar.clear()
        log.info("  ".join(f"{name} {row[name]:.3g}" for name in self._logged if name in row))
        curves = pd.DataFrame([{"model": self._model, **row} for row in state.history])
        with locked(self._file.parent), atomic(self._file) as scratch:
            if self._file.exists():
                earlier = pd.read_csv(self._file)
                curves = pd.concat([earlier[earlier["model"] != self._model], curves])
            curves.to_csv(scratch, index=False, float_format="%.6g")
