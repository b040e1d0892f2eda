"""The settings of the trainer, which every task's recipe holds."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, config=STRICT)
class Training:
    folds: PositiveInt = 5
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of groups that a single fold holds out
    epochs: PositiveInt | None = None
    samples: PositiveInt = 40_000  # about how many to show, where epochs is not set
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1  # batches per optimiser step
    optimizer: Literal["adamw", "radam"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["cosine", "plateau"] = "cosine"
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the decay of a moving average of the weights, which is then kept

    @property
    def holds_out(self) -> bool:
        return self.folds > 1 or self.held_out > 0

    def epochs_for(self, items: int) -> int:
        """Left unset, as many as make small and large sets take a like time."""
        return self.epochs or min(max(round(self.samples / items), 3), 40)
