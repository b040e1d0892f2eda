"""Answer one item with every model of some runs. Submissions, validation, `explain` and `load` all go through here."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from facetell.engine.calibration import Calibration
from facetell.engine.data.items import Item
from facetell.engine.inference.runtime import load_network
from facetell.engine.inference.sources import Source, opened
from facetell.engine.panel import Examination, Model, Network, Panel, Scored
from facetell.engine.run import Member, Run
from facetell.engine.task import Effort, with_options
from facetell.errors import FacetellError, ItemError
from facetell.machine import using_gpu
from facetell.media.ops import Damage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    score: np.ndarray  # the ensemble's, which `Task.answer` takes
    by_run: dict[int, Scored | ItemError]  # each run's own result, or why it has none
    counts: Mapping[str, float]  # columns for the submission's report
    network_seconds: float
    novelty: float = np.nan
    evidence: Mapping[str, Any] = field(default_factory=dict)


def check_ensemble(runs: Sequence[Run]) -> None:
    """Raise unless the runs are undamaged and can be averaged, and log each run's notice."""
    if len({(run.task.name, run.task.ensemble_key) for run in runs}) > 1:
        raise FacetellError("the runs are for different tasks, classes or points, so their answers cannot be averaged")
    for run in runs:
        run.verify()
        if run.notice:
            log.warning("%s: %s", run.folder.name if run.credit else run.folder, run.notice)


def default_effort(runs: Sequence[Run], frames: int | None = None, span: float = 1.0) -> Effort:
    if not 0 <= span <= 1:
        raise FacetellError(f"span runs from 0 to 1, not {span}")
    if frames is not None and frames < 1:
        raise FacetellError(f"frames must be at least 1, not {frames}")
    usual, models = max(run.task.frames for run in runs), sum(len(run.members) for run in runs)
    return Effort(frames or usual, span, models, follows_length=usual > 1 and frames is None and span == 1)


def ensemble_calibration(runs: Sequence[Run]) -> Calibration | None:
    return Calibration.mean([run.calibration for run in runs], [run.share for run in runs])


def ensemble_mean(scores: np.ndarray, models: Sequence[float]) -> np.ndarray:
    """The mean of (runs, ...) scores with these weights. A run's NaN, for no answer, is left out."""
    weights = np.reshape(models, (-1,) + (1,) * (scores.ndim - 1)) * np.isfinite(scores)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.nan_to_num(scores) * weights).sum(axis=0) / weights.sum(axis=0))


class Predictor:
    """The models of one or more runs, loaded in this process. `facetell.load` returns one."""

    def __init__(
        self, runs: Sequence[Run], runtime: str, threads: int, load: Callable[[Run, Member, int], Network] | None = None
    ) -> None:
        """`load` gives networks that run elsewhere."""
        load = load or (lambda run, member, _: load_network(run, member, runtime, threads))
        self.runs = runs
        self.threads = threads
        with using_gpu(runtime == "cuda"):
            self._viewers = [run.task.viewer(run.folder) for run in runs]
        # Every run's first model comes before any second one, so that a shortened ensemble stays varied.
        turns = sorted((turn, number) for number, run in enumerate(runs) for turn in range(len(run.members)))
        members = [(number, runs[number].members[turn]) for turn, number in turns]
        self._models = [
            Model(run, each.fold, load(runs[run], each, threads), each.has_novelty, each.spread)
            for run, each in members
        ]

    def predict(self, path: Source, *, frames: int | None = None, span: float = 1.0, **options: Any) -> Any:
        """The task's answer for one input. Raises `FacetellError` if it has none.

        `path` may also be a file's bytes, an RGB array, a PIL image, `Frames`, or a folder of one video's frames.
        `frames` and `span` are those of `facetell.submit`. `options` are the task's own, such as a keypoint `box`.

        >>> facetell.load("run").predict("clip.mp4", frames=8).probability
        """
        task = self.runs[0].task
        with opened(path) as (file, content):
            item = replace(with_options(task, task.item, file, **options), content=content)
            return self.answer(item, self.score(item, default_effort(self.runs, frames, span)))

    def answer(self, item: Item, prediction: Prediction) -> Any:
        found = prediction.score, prediction.novelty, prediction.evidence, ensemble_calibration(self.runs)
        return self.runs[0].task.conclude(*found).about(id=item.path.name)

    def score(
        self, item: Item, effort: Effort, *, damage: Damage | None = None, only: Callable[[Model], bool] | None = None
    ) -> Prediction:
        """`only` picks the models that answer, such as those that held the item out."""
        panels, task = self.panels(effort, only), self.runs[0].task
        [found] = task.examine_all(task.read(item, effort, self.threads, damage), [list(panels.values())], False)
        return self.prediction(item, panels, found)

    def panels(self, effort: Effort, only: Callable[[Model], bool] | None = None) -> dict[int, Panel]:
        """By the place of their runs."""
        models = list(filter(only, self._models))[: effort.models]
        return {
            number: Panel(run.task, self._viewers[number], own, run.weight)
            for number, run in enumerate(self.runs)
            if (own := [model for model in models if model.run == number])
        }

    def prediction(self, item: Item, panels: dict[int, Panel], found: Examination) -> Prediction:
        by_run = dict(zip(panels, found.scored, strict=True))
        answered = {run: scored for run, scored in by_run.items() if isinstance(scored, Scored)}
        if not answered:
            raise next(error for error in found.scored if isinstance(error, ItemError))
        shrunk = np.array([self.runs[run].adjusted(scored.score) for run, scored in answered.items()])
        if not np.isfinite(shrunk).all():
            raise ItemError(item.path, "the network's output is not a number")
        counts = [len(panels[run].models) for run in answered]
        shares = np.multiply(counts, [panels[run].weight for run in answered]).tolist()
        return Prediction(
            ensemble_mean(shrunk, shares),
            by_run,
            {**found.counts, "models": sum(counts)},
            sum(panel.seconds for panel in panels.values()),
            float(np.average([scored.novelty for scored in answered.values()], weights=shares)),
            found.evidence,
        )
