"""The types of the settings that several tasks have, and the settings of training."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from facetell.errors import FacetellError
from facetell.media.ops import op_named

_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}
_NUMBER = r"\d+(?:\.\d+)?"


def _listed(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _known_ops(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(op_named(name).name for name in names)


Colour = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=3, max_length=3)]
Counts = Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed), Field(min_length=1)]
Detector = Literal["yunet", "retinaface", "mtcnn"]
Indices = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Offset = Annotated[tuple[float, float], BeforeValidator(_listed)]
OpNames = Annotated[Names, AfterValidator(_known_ops)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=2048)]


@dataclass(frozen=True, kw_only=True)
class Training:
    """docs/settings.md describes each of these."""

    folds: PositiveInt = 5
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of groups that a single fold holds out
    epochs: PositiveInt | None = None
    samples: PositiveInt = 40_000  # about how many to show, where epochs is not set
    most_epochs: PositiveInt = 40  # where epochs is not set. More would overfit a small set.
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1  # batches per optimiser step
    optimizer: Literal["adamw", "radam", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["cosine", "plateau"] = "cosine"
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the decay of a moving average of the weights, which is then kept

    @property
    def holds_out(self) -> bool:
        return self.folds > 1 or self.held_out > 0

    def epochs_for(self, items: int, fill_budget: bool = False) -> int:
        """If `epochs` is not set, enough to show about `samples`, or as many as a time budget may be filled with."""
        return self.epochs or min(
            self.most_epochs if fill_budget else max(round(self.samples / items), 3), self.most_epochs
        )


def seconds(duration: float | str) -> float:
    """A duration such as 90, "45s", "30m" or "8h30m", in seconds."""
    text = duration.lower().replace(" ", "") if isinstance(duration, str) else f"{duration:f}"
    total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(f"({_NUMBER})([hms]?)", text))
    if not re.fullmatch(f"{_NUMBER}|({_NUMBER}[hms])+", text) or total <= 0:
        raise FacetellError(f"{duration!r} is not a duration: write it like 45s, 30m or 8h30m")
    return total
