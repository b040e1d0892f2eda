"""Answer one item with every model of some runs. Submission and `facetell.load` both go through here."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facetell.engine.run import Run
from facetell.engine.runtime import load_network
from facetell.engine.task import Effort
from facetell.errors import FacetellError, ItemError
from facetell.files import StrPath

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    score: np.ndarray
    counts: Mapping[str, int]
    network_seconds: float


def check_ensemble(runs: Sequence[Run]) -> None:
    """Raise unless the runs are whole and can answer together, and pass on what they have to say."""
    if not runs:
        raise FacetellError("no run was given")
    if len({(run.task.name, run.task.classes) for run in runs}) > 1:
        raise FacetellError("the runs are for different tasks or classes, so their answers cannot be averaged")
    for run in runs:
        run.verify()
        if run.notice:
            log.warning("%s: %s", run.folder, run.notice)


def usual_effort(runs: Sequence[Run], frames: int | None = None) -> Effort:
    if frames is not None and frames < 1:
        raise FacetellError(f"frames must be at least 1, not {frames}")
    return Effort(frames or max(run.task.frames for run in runs), 1.0, sum(len(run.members) for run in runs))


class Predictor:
    def __init__(self, runs: Sequence[Run], runtime: str, threads: int) -> None:
        self.runs = runs
        self._threads = threads
        self._viewers = [run.task.viewer(run.folder) for run in runs]
        # Every run's first model comes before any second one, so that a shortened ensemble stays varied.
        turns = sorted((turn, owner) for owner, run in enumerate(runs) for turn in range(len(run.members)))
        self._networks = [
            (owner, load_network(runs[owner], runs[owner].members[turn], runtime, threads)) for turn, owner in turns
        ]

    def predict(self, path: StrPath, *, frames: int | None = None) -> Any:
        """The task's answer for one file. Raises `FacetellError` where it has none."""
        return self.runs[0].task.answer(self.score(Path(path), usual_effort(self.runs, frames)).score)

    def score(self, path: Path, effort: Effort) -> Scored:
        item = self.runs[0].task.read(path, effort, self._threads)
        networks = self._networks[: effort.models]
        views, failures = {}, []
        for owner in sorted({owner for owner, _ in networks}):
            try:
                views[owner] = self._viewers[owner](item)
            except ItemError as error:  # another run's detector may yet find what this one missed
                failures.append(error)
        if not views:
            raise failures[0]
        started = time.monotonic()
        scores = []
        for owner, network in networks:
            if owner in views:
                task = self.runs[owner].task
                scores.append(task.shrink * task.pool(views[owner], network(views[owner].pixels)))
        score = np.mean(scores, axis=0, dtype=float)
        if not np.isfinite(score).all():
            raise ItemError(path, "the network's output is not a number")
        return Scored(score, {**views[min(views)].counts, "models": len(scores)}, time.monotonic() - started)
