"""A run: a folder of trained models that describes itself."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from facetell.engine.task import Task
from facetell.errors import FacetellError
from facetell.files import fingerprint, sha256, write_json

FORMAT = 1
RUN_FILE = "run.json"
FOLDS_FILE = "folds.csv"
LOG_FILE = "log.csv"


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


@dataclass(frozen=True)
class Run:
    folder: Path
    task: Task
    recipe: str
    data: str  # a fingerprint of the table that it trains on
    members: tuple[Member, ...]
    hashes: dict[str, str]  # of each file that inference needs
    notice: str | None = None  # shown whenever the run is used
    ops: dict[str, str] | None = None  # the identity of each op of the user's. Runs from before 0.4 lack it.
    file_name: str = field(default=RUN_FILE, compare=False)

    @classmethod
    def open(cls, path: Path, task_type: Callable[[str], Callable[..., Task]]) -> Run:
        """Read a run from its folder or its JSON file. `task_type` gives the class for a task's name."""
        file = path / RUN_FILE if path.is_dir() else path
        if not file.exists():
            raise FacetellError(f"{path}: not a run ({f'it has no {RUN_FILE}' if path.exists() else 'no such folder'})")
        try:
            stored = json.loads(file.read_text(encoding="utf-8"))
            if stored["format"] > FORMAT:
                raise FacetellError(f"{file}: format {stored['format']} needs a newer facetell")
            task = task_type(stored["task"])(**stored["settings"])
            members = tuple(Member(**member) for member in stored["models"])
            details = {key: stored[key] for key in ("recipe", "data", "hashes", "notice")}
            return cls(
                file.parent.absolute(), task, members=members, ops=stored.get("ops"), file_name=file.name, **details
            )
        except (KeyError, TypeError, ValueError) as error:
            raise FacetellError(f"{file}: damaged ({type(error).__name__}: {error})") from None

    def reopened(self) -> Run:
        """The run as it is on disk now. Validation or another training may have changed it."""
        return Run.open(self.folder / self.file_name, lambda _: type(self.task))

    def save(self) -> None:
        described: dict[str, Any] = {
            "format": FORMAT,
            "task": self.task.name,
            "recipe": self.recipe,
            "notice": self.notice,
            "classes": self.task.classes,
            "settings": asdict(self.task),
            "data": self.data,
            "ops": self.ops,
            "hashes": self.hashes,
            "models": [asdict(member) for member in self.members],
        }
        write_json(self.folder / self.file_name, described)

    def with_member(self, member: Member) -> Run:
        hashes = {name: sha256(self.folder / name) for name in (member.weights, member.graph)}
        others = [other for other in self.members if other.weights != member.weights]
        return replace(self, members=(*others, member), hashes=self.hashes | hashes)

    def with_shrink(self, shrink: float) -> Run:
        return replace(self, task=replace(self.task, shrink=shrink))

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
        return fingerprint(self.task.name, asdict(self.task) | {"shrink": None}, weights, sorted(self.hashes.values()))


def locked(folder: Path) -> AbstractContextManager:
    """Folds of one run may train side by side, such as one on each GPU."""
    from filelock import FileLock

    return FileLock(folder / ".lock")
