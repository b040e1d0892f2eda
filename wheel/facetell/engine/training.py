"""The settings of the trainer, which every task's recipe holds."""

from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, config=STRICT)
class Training:
    folds: PositiveInt = 5  # 1 trains on everything
    epochs: PositiveInt | None = None
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1  # batches per optimiser step
    optimizer: Literal["adamw", "radam"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["cosine", "plateau"] = "cosine"

    def epochs_for(self, samples: int) -> int:
        """Left unset, enough to show about 40,000 samples, so that small and large sets take a like time."""
        return self.epochs or min(max(round(40_000 / samples), 3), 40)
