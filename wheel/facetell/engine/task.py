"""What the engine needs from a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from facetell.engine.training import Training
from facetell.media.ops import Damage, Op

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn


@dataclass(frozen=True, order=True)
class Effort:
    """How much to spend on one item. More effort sorts later."""

    frames: int
    span: float  # the share of each keyframe interval that frames may come from
    models: int


class Views(Protocol):
    """What a network is shown of one item."""

    @property
    def pixels(self) -> np.ndarray:
        """(N, size, size, 3) uint8 RGB."""

    @property
    def counts(self) -> Mapping[str, int]:
        """Figures for the report."""


class Answer(Protocol):
    @property
    def cells(self) -> tuple[Any, ...]:
        """The item's row in a submission, after its id."""


class Samples(Protocol):
    def __len__(self) -> int: ...

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One training sample. All that is random about it comes from `rng`."""


class Task(Protocol):
    """A frozen dataclass of settings with these methods. Importing its module must not import torch."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]
    suffixes: ClassVar[frozenset[str]]  # of the files that it reads
    columns: ClassVar[tuple[str, ...]]  # of a submission, the id first
    fallback: ClassVar[tuple[Any, ...]]  # the cells for an item with no answer

    @property
    def training(self) -> Training: ...
    @property
    def size(self) -> int: ...
    @property
    def frames(self) -> int: ...
    @property
    def shrink(self) -> float: ...

    def gather(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        """The task with all that the data decides filled in, and the data's table.

        Its columns are id, path, target, group, `version` (which changes with the item), `notice` (what a model that
        learns from the item must say when it is used, or nothing) and any of the task's own.
        """

    def labelled(self, data: Path) -> DataFrame:
        """The id, path, target and group of labelled raw files, none of which is opened."""

    def samples(self, table: DataFrame, *, augment: bool, own_ops: Sequence[Op] = ()) -> Samples:
        """`own_ops` are the user's test ops, to join the task's when it augments."""

    def network(self, *, fresh: bool) -> nn.Module:
        """What inference runs. `fresh` is for the start of training; otherwise weights will be loaded into it."""

    def trainee(self, network: nn.Module) -> nn.Module:
        """The network, with any parts around it that only training needs."""

    def loss(self, trainee: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`loss`, and any other means over the batch that are worth a curve."""

    def assets(self) -> list[Path]:
        """Files that inference needs beside the weights. They are copied into the run."""

    def packages(self) -> list[str]:
        """Distributions that inference needs beyond the engine's, and that Kaggle lacks."""

    def read(self, path: Path, effort: Effort, threads: int, damage: Damage | None = None) -> Any:
        """Decode one item, and damage it if asked to. All the runs of an ensemble share the result."""

    def viewer(self, assets: Path) -> Callable[[Any], Views]:
        """Load what it takes to turn a decoded item into a network's input."""

    def pool(self, views: Any, outputs: np.ndarray) -> np.ndarray:
        """One model's outputs for all the views → its score for the item. Scores are averaged over models."""

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(..., outputs) scores → (..., classes) probabilities, as they would stand in a submission."""

    def answer(self, score: np.ndarray) -> Answer: ...
