"""The base class of every task. docs/architecture.md shows a whole new one."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from facetell.engine.calibration import Calibration
from facetell.engine.data.inventory import LeftOut, is_picture_file, notice_in
from facetell.engine.data.items import Item, ItemsById, read_listing
from facetell.engine.data.submission import SubmissionRows, follow_sample
from facetell.engine.panel import Examination, Network, Panel, Scored
from facetell.engine.settings import Colour, Detector, OpNames, Share, Side, Training
from facetell.errors import FacetellError, ItemError, unknown
from facetell.files import stamp
from facetell.lazy import lazy_modules
from facetell.media.faces.weights import detector_files, detector_packages
from facetell.media.ops import Damage, Op, mixed
from facetell.media.pictures.images import shrink
from facetell.outputs import claim_folder

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.engine.data import checks, groups
    from facetell.models import encoder as encoders
else:
    checks, groups, encoders = lazy_modules("facetell", "engine.data.checks engine.data.groups models.encoder")

AFTER_TRAINING = ("shrink", "shift", "metric", "submits", "positive")  # settings that no model depends on
TASKS: dict[str, type[Task]] = {}  # every subclass that has a `name` of its own


@dataclass(frozen=True, order=True)
class Effort:
    """How much to spend on one item. More effort sorts later."""

    frames: int
    span: float  # the share of each keyframe interval that frames may come from
    models: int
    follows_length: bool = False  # a long video gets more than `frames`, so that no stretch of it goes unseen


@dataclass(frozen=True)
class Views:
    """What a network is shown of one item."""

    pixels: np.ndarray  # (N, height, width, 3) uint8 RGB
    counts: Mapping[str, int] = field(default_factory=dict)  # columns for the submission's report


@dataclass(frozen=True)
class Draw:
    """All that a training sample may depend on, beside its row."""

    rng: np.random.Generator  # seeded by the run's seed, the epoch and the row
    epoch: int = 0
    augment: bool = False  # false for held-out samples
    ops: Sequence[Op] = ()  # the test ops that training may use
    whole: bool = False  # true where an augmented sample must not be cut down to a patch

    def damage(self, share: float) -> Damage:
        """A random mix of test ops for that share of augmented samples, and no ops for the rest."""
        return mixed(self.ops, self.rng) if self.augment and self.rng.random() < share else Damage((), 0)


class Answer:
    """A task's result for one item."""

    id = ""
    status = "ok"  # or the kind of failure, in which case the rest is the fallback
    reason = ""  # for the failure, or for an inconclusive verdict
    verdict = ""  # of a task that gives one

    def about(self, **known: Any) -> Self:
        """A copy with these values, such as for the four fields above."""
        vars(changed := copy.copy(self)).update(known)
        return changed

    def record(self) -> Mapping[str, Any]:
        """Its fields in a JSON result, after `id`, `status` and `reason`."""
        return {"answer": list(self.cells())}

    def headline(self) -> str:
        """The answer in a few words."""
        return ", ".join(map(str, self.cells()))

    def cells(self) -> Sequence[Any]:
        """What a submission holds for the item, beside its id."""
        raise NotImplementedError

    def details(self) -> Sequence[Mapping[str, Any]]:
        """Rows for the side file that the task names in `details_file`."""
        return ()

    def shown(self) -> Sequence[Mapping[str, Any]]:
        """Rows to print for a person, if the task has details."""
        return self.details()


@dataclass(frozen=True, kw_only=True)
class Task:
    """A frozen dataclass of settings, with the methods by which the engine trains a model and asks it.

    A subclass sets `name` and writes `list_items`, `draw`, `network`, `loss`, `fallback` and `answer`. `Classifier`
    has all but the first. CPU workers import its module, so it should import torch and pandas only on first use.
    """

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {}}  # named changes to the default settings
    former_defaults: ClassVar[Mapping[str, Any]] = {}  # for a stored run that is older than a setting
    inferred: ClassVar[tuple[str, ...]] = ("mean", "std")  # the settings that `training_data` may change
    columns: ClassVar[tuple[str, ...]] = ("id", "answer")  # of a submission
    for_own_network: ClassVar[Mapping[str, Any]] = {}  # the settings that go with a user's own network
    item_columns: ClassVar[tuple[str, ...]] = ()  # of the table, which `item` needs beside the path
    details_file: ClassVar[str] = ""  # X.csv gets X.DETAILS_FILE.csv beside it
    half_tolerance: ClassVar[float] = 0.1  # how far half precision may move an output, absolute and relative
    caveat: ClassVar[str] = ""  # printed under the answers

    encoder: str = "mobilenetv3_large_100.ra_in1k"
    architecture: str | None = None  # of an encoder from a hub or a folder, so that loading a run needs neither
    pretrained: bool = True
    size: Side = 160
    mean: Colour | None = None
    std: Colour | None = None
    test_ops: Share = 0.5
    held_out_ops: OpNames = ()
    training: Training = Training()

    # Without annotations these are no settings, but a subclass may make them so.
    frames = 1
    shrink = 1.0
    shift = 0.0
    classes = tuple[str, ...]()
    detector = cast(Detector | None, None)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    # Settings

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The task with these fields, checked. Values may be text, as on a command line."""
        return TypeAdapter(cls).validate_python(settings)

    @classmethod
    def from_recipe(cls, name: str) -> Self:
        if name not in cls.recipes:
            raise unknown(f"{cls.name} recipe", name, cls.recipes)
        return cls(**cls.recipes[name])

    def settings(self) -> dict[str, Any]:
        """Every setting by its own name, those of `training` included."""
        own = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "training"}
        return own | asdict(self.training)

    def with_settings(self, changes: Mapping[str, Any] | None) -> Self:
        changes = {name: None if str(value).lower() == "none" else value for name, value in (changes or {}).items()}
        settings = self.settings() | changes
        if misspelt := settings.keys() - self.settings().keys():
            raise unknown("setting", min(misspelt), self.settings())
        training = {each.name: settings.pop(each.name) for each in fields(Training)}
        try:
            return self.from_settings(settings | {"training": training})
        except ValidationError as error:
            problems = [
                (each["loc"][each["loc"][0] == "training"], each["input"], each["msg"]) for each in error.errors()
            ]
            raise FacetellError("bad setting " + "; ".join("{}={}: {}".format(*each) for each in problems)) from None

    def with_normalisation(self) -> Self:
        """The task with the encoder's own `mean` and `std`, unless they are set."""
        published, architecture = encoders.published_config(self.encoder), encoders.architecture_of(self.encoder)
        colours = {"mean": self.mean or published.mean, "std": self.std or published.std}
        return self.with_settings({**colours, "architecture": architecture})

    def encoder_name(self, *, fresh: bool) -> str:
        return self.encoder if fresh and self.pretrained else self.architecture or self.encoder

    @property
    def shape(self) -> tuple[int, int]:
        """The width and height of the network's input."""
        return self.size, self.size

    @property
    def ensemble_key(self) -> Hashable:
        """Runs can be ensembled only if this is equal."""
        return self.classes

    # Data

    def accepts(self, path: Path) -> bool:
        """Whether a file in a folder is of a kind that the task reads."""
        return is_picture_file(path)

    def list_items(self, data: Path, left_out: LeftOut, *, test: bool) -> DataFrame:
        """A table of labelled files: `id`, `path`, `target`, and optionally `group` and columns of the task's own.

        `test` is true for `validate --data`. Files that are not used go into `left_out`.
        """
        raise NotImplementedError

    def training_data(self, data: Path, cache: Path) -> tuple[Self, DataFrame]:
        """The task with the settings that the data decides, and the table of readable items with their groups.

        It also has `version`, which changes with the item, and `notice`, which a model that learns it must show.
        """
        left_out = LeftOut()
        table = self.list_items(data, left_out, test=False)
        return self.with_normalisation(), self.checked(table, data, cache, left_out)

    def extra_data(self, data: Path, cache: Path) -> DataFrame:
        """A table like that of `training_data` for a further data set. The settings are already decided."""
        left_out = LeftOut()
        return self.checked(self.list_items(data, left_out, test=False), data, cache, left_out)

    def checked(self, table: DataFrame, data: Path, cache: Path, left_out: LeftOut, **options: Any) -> DataFrame:
        """The last steps of `training_data`. `options` are those of `check_files`."""
        claim_folder(cache, "cache")
        table = checks.check_files(table, cache / checks.JOURNAL_FILE, left_out, **options)
        checks.report_failures(left_out, len(table), cache)
        usual = {"version": [str(stamp(Path(path))) for path in table["path"]], "notice": notice_in(data)}
        return groups.assign_groups(table.assign(**{name: usual[name] for name in usual if name not in table}))

    def item(self, path: Path) -> Item:
        """A subclass that takes more keywords gets them from `item_columns` and from the caller of `predict`."""
        return Item(path)

    def folders_as_items(self, inputs: Sequence[Path], left_out: LeftOut) -> ItemsById:
        """For `as_video`."""
        raise FacetellError(f"the {self.name} task answers pictures, not videos")

    def item_of(self, row: Any) -> Any:
        return self.item(Path(row.path), **{name: getattr(row, name) for name in self.item_columns})

    # Training

    def train(self, trainer: Any) -> Any:
        """Make the run with a `Trainer`. A subclass that takes more keywords gets them from `facetell.train`."""
        return trainer.fit(*trainer.training_data(self))

    def training_rows(self, table: DataFrame, *, augment: bool) -> list[Any]:
        """What `draw` is given for each sample of an epoch."""
        return [SimpleNamespace(**row) for row in table.drop(columns="thumbnails", errors="ignore").to_dict("records")]

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        """One training sample."""
        raise NotImplementedError

    def network(self, *, fresh: bool) -> nn.Module:
        """What inference runs. `fresh` is for the start of training; otherwise weights will be loaded into it."""
        raise NotImplementedError

    def training_model(self, network: Any) -> nn.Module:
        """The network, with any parts around it that only training needs."""
        return network

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """`loss`, and any other means over the batch that are worth a curve.

        For a user's own loss and metric, also the network's `outputs` and their `targets`. Such a loss replaces
        `loss`, but for the part of it that is given as `auxiliary`.
        """
        raise NotImplementedError

    # Inference

    def read(self, item: Any, effort: Effort, threads: int, damage: Damage | None = None) -> Any:
        """Decode one item, and damage it if asked to. All the runs of an ensemble share the result."""
        pixels = item.pixels()
        return damage(pixels) if damage else pixels

    def viewer(self, folder: Path) -> Callable[[Any], Views]:
        """A function from a decoded item to the network's input. `folder` is the run's, and holds its `assets`."""
        return lambda pixels: Views(shrink(pixels, self.shape)[None])

    def score(self, views: Any, network: Network) -> np.ndarray:
        """One model's score for the item, as a flat array. Scores are averaged over models."""
        return network(views.pixels).mean(axis=0)

    def examine(self, decoded: Any, panels: Sequence[Panel]) -> Examination:
        """Ask every run's models about a decoded item."""
        scored: list[Scored | ItemError] = []
        counts: Mapping[str, int] = {}
        for panel in panels:
            try:
                views = panel.viewer(decoded)
            except ItemError as error:  # another run's detector may yet find what this one missed
                scored.append(error)
                continue
            score = np.mean([panel.task.score(views, network) for network in panel.networks], axis=0, dtype=float)
            scored.append(Scored(score, float(np.concatenate(panel.take_novelty()).mean())))
            counts = counts or views.counts
        return Examination(scored, counts)

    def examine_all(self, decoded: Any, ensembles: Sequence[Sequence[Panel]], keep: bool) -> list[Examination]:
        """For a task whose item streams past once. `keep` asks for what `exhibits` will need of it."""
        return [self.examine(decoded, panels) for panels in ensembles]

    def fallback(self, item: Any) -> np.ndarray:
        """The score of an item that has no answer."""
        raise NotImplementedError

    def answer(self, score: np.ndarray) -> Answer:
        raise NotImplementedError

    def conclude(
        self, score: np.ndarray, novelty: float, evidence: Mapping[str, Any], calibration: Calibration | None
    ) -> Answer:
        """The answer with its verdict, for a task that gives one."""
        return self.answer(score)

    def suspicion(self, answer: Any) -> float | None:
        """The probability that the item is not genuine, by which a scan ranks it."""
        return None

    def exhibits(self, case: Any) -> list[Any]:
        """The sections of the `explain` page for a `Case`, each an `Exhibit`."""
        return []

    def efforts(self, default: Effort) -> list[Effort]:
        """What a time budget may choose from, least first."""
        return [replace(default, models=models) for models in range(1, default.models + 1)]

    def reading_cost(self, effort: Effort) -> float:
        """Of reading an item with this effort, in any unit."""
        return 1.0

    def assets(self) -> list[Path]:
        """Files that inference needs beside the weights. They are copied into the run."""
        return detector_files(self.detector)

    def packages(self) -> list[str]:
        """Distributions that inference needs beyond the engine's, and that Kaggle lacks."""
        return detector_packages(self.detector)

    # Submissions and validation

    def listed(self, file: Path) -> ItemsById:
        """The items in a file that lists a test set."""
        return read_listing(file, self.accepts)

    def submission_rows(self, items: ItemsById, sample: Path | None, left_out: LeftOut) -> SubmissionRows:
        return follow_sample(sample, self.columns, items, left_out) if sample else SubmissionRows(self.columns, items)

    def revision(self) -> Callable[[list[Any]], list[Any]] | None:
        """A last step over all of a submission's answers. A subclass gets more keywords from `facetell.submit`."""
        return None

    def findings_type(self) -> type | None:
        """The subclass of `Findings` that scores a validation. A `Classifier` needs none."""
        return None


def with_options(task: Task, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call one of a task's methods with those of a user's options that are set. Raises if it lacks one of them."""
    options = {name: value for name, value in options.items() if value is not None and value is not False}
    if unfit := options and options.keys() - inspect.signature(method).parameters.keys():
        raise FacetellError(f"the {task.name} task takes no {min(unfit)}")
    return method(*arguments, **options)
