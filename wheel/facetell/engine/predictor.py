"""Answer one item with every model of some runs. Submission, validation and `facetell.load` all go through here."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facetell.engine.run import Run
from facetell.engine.runtime import load_network
from facetell.engine.task import Box, Effort, Item, Network
from facetell.errors import FacetellError, ItemError
from facetell.files import StrPath
from facetell.media.ops import Damage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    score: np.ndarray
    by_run: dict[int, np.ndarray | ItemError]  # before shrinking
    counts: Mapping[str, int]
    network_seconds: float


class Model(NamedTuple):
    owner: int  # which run
    fold: int
    network: Network


def check_ensemble(runs: Sequence[Run]) -> None:
    """Raise unless the runs are whole and can answer together, and pass on what they have to say."""
    if len({(run.task.name, run.task.meaning) for run in runs}) > 1:
        raise FacetellError("the runs are for different tasks, classes or points, so their answers cannot be averaged")
    for run in runs:
        run.verify()
        if run.notice:
            log.warning("%s: %s", run.folder, run.notice)


def usual_effort(runs: Sequence[Run], frames: int | None = None, span: float = 1.0) -> Effort:
    if not 0 <= span <= 1:
        raise FacetellError(f"span runs from 0 to 1, not {span}")
    if frames is not None and frames < 1:
        raise FacetellError(f"frames must be at least 1, not {frames}")
    return Effort(frames or max(run.task.frames for run in runs), span, sum(len(run.members) for run in runs))


class Predictor:
    def __init__(self, runs: Sequence[Run], runtime: str, threads: int) -> None:
        self.runs = runs
        self._threads = threads
        self._viewers = [run.task.viewer(run.folder) for run in runs]
        # Every run's first model comes before any second one, so that a shortened ensemble stays varied.
        turns = sorted((turn, owner) for owner, run in enumerate(runs) for turn in range(len(run.members)))
        members = [(owner, runs[owner].members[turn]) for turn, owner in turns]
        self._models = [
            Model(owner, member.fold, load_network(runs[owner], member, runtime, threads)) for owner, member in members
        ]

    def predict(
        self, path: StrPath, *, frames: int | None = None, span: float = 1.0, box: Sequence[float] | None = None
    ) -> Any:
        """The task's answer for one file, or for the face in a `box` of it. Raises `FacetellError` if it has none."""
        task = self.runs[0].task
        if box is not None and not task.answers_faces:
            raise FacetellError(f"a {task.name} run answers whole files, and takes no box")
        item = Item(Path(path), None if box is None else Box.checked(box, str(path)))
        return task.answer(self.score(item, usual_effort(self.runs, frames, span)).score)

    def score(
        self, item: Item, effort: Effort, *, damage: Damage | None = None, asked: Callable[[Model], bool] | None = None
    ) -> Scored:
        """`asked` picks the models that answer, such as those that held the item out."""
        decoded = self.runs[0].task.read(item, effort, self._threads, damage)
        models = list(filter(asked, self._models))[: effort.models]
        views, failures = {}, {}
        for owner in sorted({model.owner for model in models}):
            try:
                views[owner] = self._viewers[owner](decoded)
            except ItemError as error:  # another run's detector may yet find what this one missed
                failures[owner] = error
        if not views:
            raise failures[min(failures)]

        started = time.monotonic()
        scores: list[list[np.ndarray]] = [[] for _ in self.runs]
        for owner, _, network in models:
            if owner in views:
                scores[owner].append(self.runs[owner].task.score(views[owner], network))
        shrunk = [run.task.shrink * score for run, own in zip(self.runs, scores, strict=True) for score in own]
        if not np.isfinite(shrunk).all():
            raise ItemError(item.path, "the network's output is not a number")
        return Scored(
            np.mean(shrunk, axis=0, dtype=float),
            {**failures, **{owner: np.mean(scores[owner], axis=0, dtype=float) for owner in views}},
            {**views[min(views)].counts, "models": len(shrunk)},
            time.monotonic() - started,
        )
