"""The public functions. They join tasks to the engine, and import what is slow only when it is needed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from facetell import ranks, tasks
from facetell.engine.kaggle import KAGGLE_PYTHONS, Names, find_in_mount
from facetell.engine.launch import launch
from facetell.engine.ledger import claim_submission
from facetell.engine.manifest import run_files
from facetell.engine.predictor import Predictor, check_ensemble
from facetell.engine.projection import Projection, project
from facetell.engine.run import Run
from facetell.engine.runtime import choose_runtime
from facetell.engine.settings import seconds
from facetell.engine.submit import Summary
from facetell.engine.submit import submit as submit_runs
from facetell.engine.workers import DEFAULT_TIMEOUT
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.machine import core_count, gpu_count
from facetell.media.ops import OPS, Op, op_named
from facetell.outputs import OutputFiles, check_folder, claim_folder
from facetell.tasks.attribution.answer import balance
from facetell.tasks.deepfake.task import Deepfake, Verdict
from facetell.tasks.keypoints.outline import Outliner

if TYPE_CHECKING:
    from facetell.engine.bundle import Bundle
    from facetell.engine.validate import Validation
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

    return prepare(tasks.deepfake_recipe(recipe, settings), Path(data), Path(out), workers)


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
    unlabelled: StrPath | None = None,
    thresholds: Sequence[float] | None = None,
    final_recipe: str | None = None,
    outlines: Run | StrPath | None = None,
    processes: int | None = None,
) -> Run:
    """Train a model for each fold (by default all) and seed. Called again, it resumes.

    `ops` join the built-in test ops. `budget` counts from this call and is shared by the models.
    `processes` train each model together: by default one for each GPU.

    For attribution, `unlabelled` pictures add a stage of pseudo-labelling for each of `thresholds` (by default 0.9 and
    0.8), the last of them with `final_recipe`. For deepfakes, `outlines` is a keypoint run that guides self-blending.
    """
    deadline = _deadline(budget, time.monotonic())
    chosen = tasks.recipe(task, recipe, settings)
    every_fold = range(chosen.training.folds)
    if outside := [fold for fold in folds or () if fold not in every_fold]:
        raise FacetellError(f"there is no fold {outside[0]}: folds run from 0 to {every_fold[-1]}")
    if not all(0 <= seed < 2**31 for seed in seeds or ()):
        raise FacetellError("seeds run from 0 to 2147483647")

    if unlabelled is None and (thresholds or final_recipe):
        raise FacetellError("thresholds and a final recipe are for pseudo-labelling, which needs unlabelled pictures")
    if unlabelled is not None and task != "attribution":
        raise FacetellError(f"pseudo-labelling is for attribution, not for {task}")

    if outlines is not None and not (isinstance(chosen, Deepfake) and chosen.self_blend):
        raise FacetellError("outlines are for deepfake training with self-blending, such as --set self_blend=0.25")
    outliner = None if outlines is None else Outliner(_open(outlines)[0])

    from facetell.engine.train import owning, stored_run, train_run

    folder = Path(out)
    check_folder(folder, "run")
    if not Path(data).exists():
        raise FacetellError(f"{data}: no such file or folder")
    if unlabelled is None:  # before any work, as far as it can be told without the data
        stored_run(folder, chosen, {op.name: op.identity for op in ops}, chosen.inferred)
    with owning(folder, chosen, ops, Path(data).resolve(), unlabelled, thresholds, final_recipe, outlines):
        asked, (chosen, table) = chosen, chosen.gather(Path(data), folder / "cache")
        if isinstance(asked, Deepfake):
            from facetell.tasks.deepfake.staleness import require_same_settings

            require_same_settings(settings or (), asked, chosen, Path(data))
        if outliner:
            table = table.assign(outliner=[outliner] * len(table), version=table["version"] + outliner.run.identity)
        train_one = partial(train_run, table=table, folds=folds or every_fold, seeds=seeds or [0], own_ops=ops)
        work: Callable[[], Run] = partial(train_one, chosen, folder=folder, recipe=recipe, deadline=deadline)
        if unlabelled is not None:
            from facetell.tasks.attribution.stages import THRESHOLDS, train_in_stages, unseen_pictures

            thresholds = thresholds or THRESHOLDS
            stages = [(recipe, chosen)] * (len(thresholds) + 1)
            if final_recipe:
                same_folds = {"folds": chosen.training.folds, "held_out": chosen.training.held_out}
                final = tasks.recipe(task, final_recipe, {**(settings or {}), **same_folds})
                stages[-1] = final_recipe, final.gather(Path(data), folder / "cache")[0]
            stored_run(folder, stages[-1][1], {op.name: op.identity for op in ops})
            pool = unseen_pictures(chosen, Path(unlabelled), table, folder / "cache")
            work = partial(train_in_stages, train_one, stages, thresholds, pool, folder, deadline)
        processes = processes or min(gpu_count(), chosen.training.batch_size // 2)
        return launch(work, processes) if processes > 1 and ranks.count() == 1 else work()


def validate(
    runs: Runs,
    *,
    data: StrPath | None = None,
    out: StrPath | None = None,
    ops: Sequence[str | Op] | None = None,
    repeats: int = 5,
    each_op: bool = True,
    limit: int | None = None,
    calibrate: bool = True,
    workers: int | None = None,
    runtime: str = "auto",
) -> Validation:
    """Score runs and their ensemble under test ops: out of fold, or on other labelled `data`.

    Writes report.html, scores.csv and predictions.csv, by default into the first run. Out of fold, it also fits and
    stores each run's shrink factor, unless `calibrate` is false. Called again, it resumes.
    """
    from facetell.engine.validate import validate

    opened = _open(runs)
    source = None if data is None else Path(data).absolute()
    folder = Path(out) if out else opened[0].folder / (f"validation-{source.stem}" if source else "validation")
    return validate(
        opened,
        folder,
        data=source,
        ops=[op if isinstance(op, Op) else op_named(op) for op in ops or OPS],
        repeats=repeats,
        each_op=each_op,
        limit=limit,
        calibrate=calibrate,
        workers=workers,
        runtime=runtime,
    )


def explain(file: StrPath, run: Run | StrPath, out: StrPath, *, runtime: str = "auto") -> Verdict:
    """Write a page that shows each person's probability over time, their faces and the predicted masks."""
    from facetell.tasks.deepfake.explain import explain

    opened = _open(run)
    if len(opened) > 1 or not isinstance(opened[0].task, Deepfake):
        raise FacetellError(f"{run}: explain takes one deepfake run")
    check_ensemble(opened)
    with OutputFiles("page", [Path(out)], [Path(file)]).atomic(Path(out)) as scratch:
        return explain(opened[0], opened[0].task, Path(file), scratch, choose_runtime(runtime))


def morph(photos: Sequence[StrPath], runs: Runs, out: StrPath, *, size: int = 512, seconds: float = 1.5) -> Path:
    """Write an MP4 or GIF of `size` pixels, in which each photo's face turns into the next over `seconds`."""
    from facetell.tasks.keypoints.morph import morph

    opened = _open(runs)
    if opened[0].task.name != "keypoints":
        raise FacetellError(
            f"{opened[0].folder}: a morph needs a keypoint run, and this one is for {opened[0].task.name}"
        )
    morph(load(opened), _paths(photos), Path(out), size, seconds)
    return Path(out)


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
    span: float = 1.0,
    timeout: float | str = DEFAULT_TIMEOUT,
    workers: int | None = None,
    runtime: str = "auto",
    balanced: bool = False,
) -> Summary:
    """Answer files and folders of files, keeping `out` a complete submission throughout. Called again, it resumes.

    `budget` counts from this call, or from `started`, a `time.monotonic()`. `timeout` is per file.
    A `span` under 1 takes frames from that first share of each keyframe interval alone, which is faster.
    `balanced` is for attribution, where the test set is known to have equally many pictures of each class.
    """
    opened = _open(runs)
    if balanced and opened[0].task.name != "attribution":
        raise FacetellError(f"a balanced assignment is for attribution, not for {opened[0].task.name}")
    return submit_runs(
        opened,
        _paths(inputs),
        out=None if out is None else Path(out),
        sample=None if sample is None else Path(sample),
        deadline=_deadline(budget, time.monotonic() if started is None else started),
        frames=frames,
        span=span,
        timeout=seconds(timeout),
        workers=workers,
        runtime=runtime,
        revision=balance if balanced else None,
    )


def bundle(
    runs: Runs,
    out: StrPath,
    *,
    owner: str | None = None,
    slug: str = "facetell-bundle",
    competition: str | None = None,
    pythons: Sequence[str] = KAGGLE_PYTHONS,
    limit_mb: float = 1000,
) -> Bundle:
    """Write `out`, a folder to upload as a Kaggle dataset, and beside it `out`-kernel, the notebook that uses it.

    `owner` is the Kaggle user name. Wheels are fetched for each of `pythons`; with none, nothing is downloaded.
    """
    from facetell.engine.bundle import make_bundle

    return make_bundle(_open(runs), Path(out), Names.checked(owner, slug, competition), pythons, limit_mb)


def project_time(inputs: Paths, runs: Runs, files: int) -> Projection:
    """Time the runs on a few of `inputs`, and project that to a test set of `files` on this machine."""
    return project(_open(runs), _paths(inputs), files)


def demo(task: str = "deepfake", *, out: StrPath) -> Summary:
    """Make a small data set in `out`/data, train `out`/run on it and write `out`/submission.csv."""
    folder = Path(out)
    check_folder(folder / "data", f"{task} demo")
    check_folder(folder / "run", "run")
    claim_submission(tasks.recipe(task, "demo"), folder / "submission.csv", ())
    data = demo_data(task, out=folder / "data")
    run = train(task, data, folder / "run", recipe="demo", folds=[0])
    inputs, sample = find_in_mount(data) or (data, None)
    return submit(inputs, run, folder / "submission.csv", sample=sample)


def demo_data(task: str = "deepfake", *, out: StrPath) -> Path:
    """Make the demo's data alone. A model trained on it says so whenever it is used."""
    tasks.recipe(task, "demo")  # refuses a task that has none
    claim_folder(Path(out), f"{task} demo")
    if not any(Path(out).glob("[!.]*")):  # what is there already stays as it is
        with TemporaryDirectory(prefix=".", dir=out) as scratch:
            import_module(f"facetell.tasks.{task}.demo").make_data(Path(scratch))
            for made in Path(scratch).iterdir():
                made.rename(Path(out, made.name))
    return Path(out)


def _deadline(budget: float | str | None, started: float) -> float:
    return math.inf if budget is None else started + seconds(budget)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def _open(runs: Runs) -> list[Run]:
    opened = []
    for run in [runs] if isinstance(runs, Run | str | PathLike) else runs:
        if isinstance(run, Run):
            opened.append(run.reopened())
        else:
            opened += [Run.open(file, tasks.task_type) for file in run_files(Path(run))]
    if not opened:
        raise FacetellError("no run was given")
    return opened
