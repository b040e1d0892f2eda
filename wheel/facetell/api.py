"""The public functions. They join tasks to the engine, and import what is slow only when it is needed."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from facetell import tasks
from facetell.engine.manifest import run_files
from facetell.engine.predictor import Predictor, check_ensemble
from facetell.engine.run import RUN_FILE, Run
from facetell.engine.runtime import choose_runtime
from facetell.engine.settings import override, seconds
from facetell.engine.submit import Summary
from facetell.engine.submit import submit as submit_runs
from facetell.engine.workers import DEFAULT_TIMEOUT
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.machine import core_count, process_start
from facetell.media.ops import Op
from facetell.tasks.deepfake.task import Deepfake

if TYPE_CHECKING:
    from facetell.tasks.deepfake.cache import Cache

Paths = StrPath | Sequence[StrPath]
Runs = Run | StrPath | Sequence[Run | StrPath]


def prepare(
    data: StrPath,
    out: StrPath,
    *,
    recipe: str = "quick",
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
) -> Cache:
    """Find the faces in labelled videos or photos and store them in a cache, which `train` takes as its data."""
    from facetell.tasks.deepfake.prepare import prepare

    task = override(cast(Deepfake, tasks.recipe("deepfake", recipe)), settings or {})
    return prepare(task, Path(data), Path(out), workers)


def train(
    task: str,
    data: StrPath,
    out: StrPath,
    *,
    recipe: str = "quick",
    settings: Mapping[str, Any] | None = None,
    folds: Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    ops: Sequence[Op] = (),
    budget: float | str | None = None,
    notice: str | None = None,
) -> Run:
    """Train a model for each fold (by default all) and seed. Called again, it resumes.

    `ops` join the built-in test ops. `budget` counts from this call and is shared by the models.
    `notice` is shown whenever the run is used.
    """
    deadline = _deadline(budget, time.monotonic())
    chosen = override(tasks.recipe(task, recipe), settings or {})
    every_fold = range(chosen.training.folds)
    if outside := [fold for fold in folds or () if fold not in every_fold]:
        raise FacetellError(f"there is no fold {outside[0]}: folds run from 0 to {every_fold[-1]}")
    if not all(0 <= seed < 2**31 for seed in seeds or ()):
        raise FacetellError("seeds run from 0 to 2147483647")

    from facetell.engine.train import train_run

    folder = Path(out)
    earlier = Run.open(folder, tasks.task_type) if (folder / RUN_FILE).exists() else None
    chosen, table = chosen.gather(Path(data), folder / "cache")
    return train_run(
        chosen,
        table,
        folder,
        earlier,
        recipe=recipe,
        folds=folds or every_fold,
        seeds=seeds or [0],
        own_ops=ops,
        deadline=deadline,
        notice=notice,
    )


def load(runs: Runs, *, runtime: str = "auto") -> Predictor:
    """Load a run, several runs or a bundle as one model, whose `predict` answers a file in this process."""
    opened = _open(runs)
    check_ensemble(opened)
    return Predictor(opened, choose_runtime(runtime), core_count())


def submit(
    inputs: Paths,
    runs: Runs,
    out: StrPath | None = "submission.csv",
    *,
    sample: StrPath | None = None,
    budget: float | str | None = None,
    started: float | None = None,
    frames: int | None = None,
    timeout: float | str = DEFAULT_TIMEOUT,
    workers: int | None = None,
    runtime: str = "auto",
) -> Summary:
    """Answer files and folders of files, keeping `out` a complete submission throughout. Called again, it resumes.

    `budget` counts from the start of this process, or from `started`, a `time.monotonic()`. `timeout` is per file.
    """
    return submit_runs(
        _open(runs),
        _paths(inputs),
        out=None if out is None else Path(out),
        sample=None if sample is None else Path(sample),
        deadline=_deadline(budget, process_start() if started is None else started),
        frames=frames,
        timeout=seconds(timeout),
        workers=workers,
        runtime=runtime,
    )


def demo(task: str = "deepfake", *, out: StrPath) -> Summary:
    """Make a small data set in `out`/data, train `out`/run on it and write `out`/submission.csv."""
    tasks.recipe(task, "demo")
    from facetell.tasks.deepfake.demo import NOTICE, make_data

    folder = Path(out)
    test, sample = make_data(folder / "data")
    run = train(task, folder / "data", folder / "run", recipe="demo", folds=[0], notice=NOTICE)
    return submit(test, run, folder / "submission.csv", sample=sample)


def _deadline(budget: float | str | None, started: float) -> float:
    return math.inf if budget is None else started + seconds(budget)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def _open(runs: Runs) -> list[Run]:
    opened = []
    for run in [runs] if isinstance(runs, Run | str | PathLike) else runs:
        if isinstance(run, Run):
            opened.append(run)
        else:
            opened += [Run.open(file, tasks.task_type) for file in run_files(Path(run))]
    return opened
