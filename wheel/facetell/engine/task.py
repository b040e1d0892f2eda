"""What the engine needs from a task."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from facetell.engine.training import Training
from facetell.errors import FacetellError
from facetell.media.ops import Damage, Op

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.engine.data.inventory import LeftOut
    from facetell.engine.findings import Findings
    from facetell.engine.run import Run
    from facetell.engine.trial import Trial

Network = Callable[[np.ndarray], np.ndarray]  # (N, height, width, 3) uint8 → (N, outputs)


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def checked(cls, edges: Sequence[Any], where: str) -> Box:
        try:
            box = cls(*map(float, edges))
        except (TypeError, ValueError):
            raise FacetellError(f"{where}: a box is four numbers, x0 y0 x1 y1, not {edges}") from None
        if not (all(map(math.isfinite, box)) and box.x0 < box.x1 and box.y0 < box.y1):
            raise FacetellError(f"{where}: the box ({box}) has no area. It runs x0 y0 x1 y1")
        return box

    def __str__(self) -> str:
        return " ".join(f"{edge:.7g}" for edge in self)


ANYWHERE = Box(0, 0, 1e6, 1e6)


class Item(NamedTuple):
    """What gets one answer: a file, or one face in it."""

    path: Path
    box: Box | None = None  # the face, which then need not be found
    near: Box | None = None  # of the faces that are found, the one that is most like this

    @classmethod
    def of(cls, row: Any) -> Item:
        """From a table's row, which holds boxes as text if it has any."""
        texts = (getattr(row, column, "") for column in ("box", "near"))
        return cls(Path(row.path), *(Box.checked(text.split(), row.id) if text else None for text in texts))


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
        """(N, height, width, 3) uint8 RGB."""

    @property
    def counts(self) -> Mapping[str, int]:
        """Figures for the report."""


class Answer(Protocol):
    @property
    def cells(self) -> Sequence[Any]:
        """What a submission holds for the item, beside ids."""

    @property
    def details(self) -> Sequence[Mapping[str, Any]]:
        """Rows for the file that the task names in `details`."""

    @property
    def shown(self) -> Sequence[Mapping[str, Any]]:
        """Rows for a person to read, where the cells would not do."""


class Samples(Protocol):
    def __len__(self) -> int: ...

    def draw(self, index: int, epoch: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One training sample. All that is random about it comes from `rng`."""


class Task(Protocol):
    """A frozen dataclass of settings with these methods. Importing its module must not import torch."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]
    inferred: ClassVar[frozenset[str]]  # the settings that `gather` may change
    columns: ClassVar[tuple[str, ...]]  # of a submission, the id first
    answers_faces: ClassVar[bool]  # then items may have boxes, and a submission has a numbered row for each cell
    details: ClassVar[str]  # X.csv gets X.DETAILS.csv beside it, unless this is empty
    caveat: ClassVar[str]  # what a person who reads an answer should know

    @property
    def training(self) -> Training: ...
    @property
    def frames(self) -> int: ...
    @property
    def shrink(self) -> float: ...

    @property
    def shape(self) -> tuple[int, int]:
        """The width and height of the network's input."""

    @property
    def classes(self) -> tuple[str, ...]:
        """Empty if targets are not classes."""

    @property
    def meaning(self) -> Hashable:
        """Of a score. Runs that agree on this can be averaged."""

    def accepts(self, path: Path) -> bool:
        """Whether a file in a folder is of the kind that it reads."""

    def gather(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        """The task with all that the data decides filled in, and the data's table.

        Its columns are id, path, target, group, `version` (which changes with the item), `notice` (what a model that
        learns from the item must say when it is used, or nothing) and any of the task's own. It may have
        `box` and `near` for `Item.of`, and a `fold` where the data set prescribes one.
        """

    def labelled(self, data: Path, left_out: LeftOut) -> DataFrame:
        """The id, path and target of labelled raw files, with the columns that `assign_groups` takes."""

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

    def listed(self, listing: Path) -> list[tuple[str, Item]]:
        """The ids and items in a CSV or XML file that lists a test set."""

    def read(self, item: Item, effort: Effort, threads: int, damage: Damage | None = None) -> Any:
        """Decode one item, and damage it if asked to. All the runs of an ensemble share the result."""

    def viewer(self, assets: Path) -> Callable[[Any], Views]:
        """Load what it takes to turn a decoded item into a network's input."""

    def score(self, views: Any, network: Network) -> np.ndarray:
        """One model's score for the item, as a flat array. Scores are averaged over models."""

    def fallback(self, item: Item | None) -> np.ndarray:
        """The score of an item that has no answer."""

    def answer(self, score: np.ndarray) -> Answer: ...

    def judge(self, runs: Sequence[Run], trial: Trial, *, calibrate: bool) -> Findings:
        """Compare a trial's scores with the targets."""


class Classifying(Task, Protocol):
    sharpest: ClassVar[float]  # the largest shrink factor that may be fitted

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(..., outputs) scores → (..., classes) probabilities, as they would stand in a submission."""
