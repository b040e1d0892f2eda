"""A run: a folder of trained models that describes itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from facetell.engine.calibration import Calibration
from facetell.engine.task import AFTER_TRAINING, TASKS, Task
from facetell.errors import FacetellError
from facetell.files import fingerprint, sha256, versioned_json, write_json
from facetell.lazy import LazyModule

FORMAT = 1
BUNDLE_FORMAT = 1
MANIFEST_FILE = "facetell-bundle.json"  # a bundle's runs, and the hash of each of its files
RUN_FILE = "run.json"
BLEND_FORMAT, BLEND_FILE = 1, "blend.json"  # lists the runs in a blend's folder
SAMPLE_FILE = "sample_submission.csv"  # the start of the one that came with the training data
LOG_FILE = "log.csv"
NO_FOLD = -1  # of a published model, which holds out every item of the user's


@dataclass(frozen=True)
class Member:
    """One trained model."""

    fold: int
    seed: int
    weights: str  # safetensors
    graph: str  # ONNX, with no weights of its own
    extras: str | None  # safetensors of the parts that inference does not run
    reference: list[float]  # the output for `runtime.reference_picture`
    groups: list[str]  # that it trained on
    has_novelty: bool = False  # as its last output. A classifier from 0.4 on does.
    spread: float = 1.5  # the standard deviation of its first logit within the first class, or a typical one
    operations: str | None = None  # JSON, by which torch runs a user's own network

    @property
    def files(self) -> list[str]:
        """Those that inference needs."""
        return [name for name in (self.weights, self.graph, self.operations) if name]

    @property
    def outputs(self) -> int:
        return len(self.reference) - self.has_novelty


@dataclass(frozen=True)
class Run:
    """A folder of trained models. `facetell.train` returns one, and every function that takes a run's path takes it.

    >>> run = facetell.train("deepfake", "DATA", "run", folds=[0])
    >>> run.folder.name, len(run.members), run.task.encoder
    """

    folder: Path
    task: Task  # with every setting
    recipe: str
    data: str  # a fingerprint of the table that it trains on
    members: tuple[Member, ...]
    hashes: dict[str, str]  # of each file that inference needs
    notice: str | None = None  # shown whenever the run is used
    ops: dict[str, str] | None = None  # the identity of each op of the user's. Runs from before 0.4 lack it.
    calibration: Calibration | None = None  # from its last full validation
    own: dict[str, str] = field(default_factory=dict)  # the identity of each other part that the user brought
    weight: float = 1.0  # of each of its models in an ensemble. A blend sets it.
    credit: dict[str, str] | None = None  # of published weights: their name, authors, licence, training data and source
    blended: bool = field(default=False, compare=False)  # then its shrink factor and thresholds are the blend's
    file_name: str = field(default=RUN_FILE, compare=False)

    @classmethod
    def open(cls, path: Path) -> Run:
        """Read a run from its folder or its JSON file. Its task's class must have been imported."""
        file = path / RUN_FILE if path.is_dir() else path
        if not file.exists():
            raise FacetellError(f"{path}: not a run ({f'it has no {RUN_FILE}' if path.exists() else 'no such folder'})")
        with versioned_json(file, FORMAT) as stored:
            if stored["task"] not in TASKS:
                raise FacetellError(f"{file}: first import the module that defines its task, {stored['task']!r}")
            task_type = TASKS[stored["task"]]
            task = task_type.from_settings({**task_type.former_defaults, **stored["settings"]})
            members = tuple(Member(**member) for member in stored["models"])
            details = {key: stored[key] for key in ("recipe", "data", "hashes", "notice")}
            details |= {key: stored[key] for key in ("ops", "own", "weight", "credit") if key in stored}
            details["calibration"] = stored.get("calibration") and Calibration(**stored["calibration"])
            return cls(file.parent.absolute(), task, members=members, file_name=file.name, **details)

    def reopened(self) -> Run:
        """The run as it is on disk now. Validation or another training may have changed it."""
        return replace(Run.open(self.folder / self.file_name), blended=self.blended)

    def save(self) -> None:
        described: dict[str, Any] = {
            "format": FORMAT,
            "task": self.task.name,
            "recipe": self.recipe,
            "notice": self.notice,
            "credit": self.credit,
            "classes": self.task.classes,
            "settings": asdict(self.task),
            "data": self.data,
            "ops": self.ops,
            "own": self.own,
            "weight": self.weight,
            "calibration": self.calibration and asdict(self.calibration),
            "hashes": self.hashes,
            "models": [asdict(member) for member in self.members],
        }
        write_json(self.folder / self.file_name, described)

    @property
    def share(self) -> float:
        """Its weight in an ensemble."""
        return self.weight * len(self.members)

    def with_member(self, member: Member) -> Run:
        hashes = {name: sha256(self.folder / name) for name in member.files}
        others = [other for other in self.members if other.weights != member.weights]
        return replace(self, members=(*others, member), hashes=self.hashes | hashes)

    def with_settings(self, changes: Mapping[str, Any]) -> Run:
        return replace(self, task=self.task.with_settings(changes)) if changes else self

    def calibrated(self, shrink: float, calibration: Calibration | None = None, shift: float = 0.0) -> Run:
        fitted = {"shrink": shrink} | ({"shift": shift} if "shift" in self.task.settings() else {})
        return replace(self, task=self.task.with_settings(fitted), calibration=calibration)

    def adjusted(self, score: Any) -> Any:
        """A score of its models as it counts in an answer."""
        return self.task.shrink * (score + self.task.shift)

    def update(self, change: Callable[[Run], Run]) -> Run:
        """Change the run as it is on disk, where another process may have added a model since it was opened."""
        with locked(self.folder):
            changed = change(self.reopened())
            changed.save()
        return changed

    def verify(self) -> None:
        """Raise unless the run has a model and every file that inference needs is whole."""
        if not self.members:
            raise FacetellError(f"{self.folder}: no model has finished training. Run the same command again to resume")
        for name, expected in self.hashes.items():
            path = self.folder / name
            if not path.is_file():
                raise FacetellError(f"{path}: missing from the run")
            if sha256(path) != expected:
                raise FacetellError(f"{path}: damaged (its hash is not the one that the run recorded)")

    @property
    def identity(self) -> str:
        """Changes with anything that can change a score before it is shrunk."""
        weights = [member.weights for member in self.members]
        return fingerprint(
            self.task.name, asdict(self.task) | dict.fromkeys(AFTER_TRAINING), weights, sorted(self.hashes.values())
        )


def open_runs(path: Path) -> list[Run]:
    """The runs of a blend or a bundle, or the one run at the path. Each goes on to check its own weights."""
    if (path / BLEND_FILE).is_file():
        with versioned_json(path / BLEND_FILE, BLEND_FORMAT) as blend:
            return [replace(Run.open(path / name), blended=True) for name in blend["runs"]]
    if not (path / MANIFEST_FILE).is_file():
        return [Run.open(path)]
    with versioned_json(path / MANIFEST_FILE, BUNDLE_FORMAT) as manifest:
        if not manifest["runs"]:
            raise FacetellError(f"{path}: a bundle to train from, which holds no run")
        for name in manifest["runs"]:
            if not (path / name).is_file() or sha256(path / name) != manifest["hashes"][name]:
                raise FacetellError(f"{path / name}: missing, or changed since the bundle was made")
        return [Run.open(path / name) for name in manifest["runs"]]


def locked(folder: Path) -> AbstractContextManager:
    """The lock on a run's files. Its folds may train side by side, such as one on each GPU."""
    return LazyModule("filelock").FileLock(folder / ".lock")
