"""Answer one item with every model of some runs. Submissions, validation, `explain` and `load` all go through here."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facetell.engine.data.items import Item
from facetell.engine.inference.runtime import load_network
from facetell.engine.run import Run
from facetell.engine.task import Effort, Network, with_options
from facetell.errors import FacetellError, ItemError
from facetell.files import StrPath
from facetell.media.ops import Damage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    score: np.ndarray  # the ensemble's, which `Task.answer` takes
    by_run: dict[int, np.ndarray | ItemError]  # each run's mean score before its shrink factor, or why it has none
    counts: Mapping[str, int]  # columns for the submission's report
    network_seconds: float


class Model(NamedTuple):
    run: int  # its run's place in the ensemble
    fold: int
    network: Network


def check_ensemble(runs: Sequence[Run]) -> None:
    """Raise unless the runs are undamaged and can be averaged, and log each run's notice."""
    if len({(run.task.name, run.task.ensemble_key) for run in runs}) > 1:
        raise FacetellError("the runs are for different tasks, classes or points, so their answers cannot be averaged")
    for run in runs:
        run.verify()
        if run.notice:
            log.warning("%s: %s", run.folder, run.notice)


def default_effort(runs: Sequence[Run], frames: int | None = None, span: float = 1.0) -> Effort:
    if not 0 <= span <= 1:
        raise FacetellError(f"span runs from 0 to 1, not {span}")
    if frames is not None and frames < 1:
        raise FacetellError(f"frames must be at least 1, not {frames}")
    return Effort(frames or max(run.task.frames for run in runs), span, sum(len(run.members) for run in runs))


def ensemble_mean(scores: np.ndarray, models: Sequence[int]) -> np.ndarray:
    """The mean of (runs, ...) scores in which every model counts alike. A run's NaN, for no answer, is left out."""
    weights = np.reshape(models, (-1,) + (1,) * (scores.ndim - 1)) * np.isfinite(scores)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.nan_to_num(scores) * weights).sum(axis=0) / weights.sum(axis=0))


class Predictor:
    """The models of one or more runs, loaded in this process. `facetell.load` returns one."""

    def __init__(self, runs: Sequence[Run], runtime: str, threads: int) -> None:
        self.runs = runs
        self._threads = threads
        self._viewers = [run.task.viewer(run.folder) for run in runs]
        # Every run's first model comes before any second one, so that a shortened ensemble stays varied.
        turns = sorted((turn, number) for number, run in enumerate(runs) for turn in range(len(run.members)))
        members = [(number, runs[number].members[turn]) for turn, number in turns]
        self._models = [Model(run, each.fold, load_network(runs[run], each, runtime, threads)) for run, each in members]

    def predict(self, path: StrPath, *, frames: int | None = None, span: float = 1.0, **options: Any) -> Any:
        """The task's answer for the file at `path`. Raises `FacetellError` if it has none.

        `frames` and `span` are those of `facetell.submit`. `options` are the task's own, such as a keypoint `box`.

        >>> facetell.load("run").predict("clip.mp4", frames=8).probability
        """
        task = self.runs[0].task
        item = with_options(task, task.item, Path(path), **options)
        return task.answer(self.score(item, default_effort(self.runs, frames, span)).score)

    def score(
        self,
        item: Item,
        effort: Effort,
        *,
        damage: Damage | None = None,
        only: Callable[[Model], bool] | None = None,
        scorer: Callable[[Any, Network], np.ndarray] | None = None,
    ) -> Prediction:
        """`only` picks the models that answer, such as those that held the item out. `scorer` replaces `Task.score`."""
        decoded = self.runs[0].task.read(item, effort, self._threads, damage)
        models = list(filter(only, self._models))[: effort.models]
        views, failures = {}, {}
        for run in sorted({model.run for model in models}):
            try:
                views[run] = self._viewers[run](decoded)
            except ItemError as error:  # another run's detector may yet find what this one missed
                failures[run] = error
        if not views:
            raise failures[min(failures)]

        started, means, counts = time.monotonic(), {}, []
        for run, seen in views.items():
            score = scorer or self.runs[run].task.score
            scores = [score(seen, model.network) for model in models if model.run == run]
            means[run] = np.mean(scores, axis=0, dtype=float)
            counts.append(len(scores))
        shrunk = np.array([self.runs[run].task.shrink * mean for run, mean in means.items()])
        if not np.isfinite(shrunk).all():
            raise ItemError(item.path, "the network's output is not a number")
        report = {**views[min(views)].counts, "models": sum(counts)}
        return Prediction(ensemble_mean(shrunk, counts), {**failures, **means}, report, time.monotonic() - started)
