"""The public functions. Each turns its arguments into paths, runs and tasks, and hands over."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from itertools import filterfalse
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from facetell import defaults, published, tasks
from facetell.engine.inference import submit as submitting
from facetell.engine.inference.predictor import Predictor, check_ensemble, default_effort
from facetell.engine.inference.results import SubmissionFiles
from facetell.engine.inference.runtime import choose_runtime
from facetell.engine.kaggle.conventions import Names, find_in_mount
from facetell.engine.metric import Metric, as_metric
from facetell.engine.run import Run, open_runs
from facetell.engine.settings import seconds
from facetell.engine.task import Task
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.lazy import lazy_modules
from facetell.machine import core_count
from facetell.media.ops import OPS, Op, op_named
from facetell.outputs import check_folder, claim_folder

if TYPE_CHECKING:
    from facetell import checks
    from facetell.engine.kaggle import bundle as bundling
    from facetell.engine.kaggle import training as offline
    from facetell.engine.reports import explain as explaining
    from facetell.engine.reports import scan as scanning
    from facetell.engine.training import initial, own, trainer
    from facetell.engine.validation import blend as blending
    from facetell.engine.validation import copies
    from facetell.engine.validation import validate as validating
    from facetell.tasks.deepfake import prepare as preparing
    from facetell.tasks.keypoints import morph as morphing
else:
    bundling, explaining, trainer, validating = lazy_modules(
        "facetell.engine", "kaggle.bundle reports.explain training.trainer validation.validate"
    )
    offline, initial, own, blending = lazy_modules(
        "facetell.engine", "kaggle.training training.initial training.own validation.blend"
    )
    checks, scanning, copies = lazy_modules("facetell", "checks engine.reports.scan engine.validation.copies")
    preparing, morphing = lazy_modules("facetell.tasks", "deepfake.prepare keypoints.morph")

Paths = StrPath | Sequence[StrPath]
Runs = Run | StrPath | Sequence[Run | StrPath]  # a run, its folder, a bundle, "published:NAME", or a list of those
Settings = Mapping[str, Any] | None
Scoring = str | Metric | Callable[..., float] | None


def prepare(
    data: StrPath, out: StrPath, *, recipe: str = defaults.RECIPE, settings: Settings = None, workers: int | None = None
) -> preparing.Cache:
    """Find the faces in labelled videos or photos, and store them in the folder `out` for `train`. It resumes.

    `data`, `recipe` and `settings` are as for `train`. `workers` is the number of processes, by default one a core.

    >>> cache = facetell.prepare("DATA", "cache", settings={"cache_frames": 10})
    """
    return preparing.prepare(tasks.recipe("deepfake", recipe, settings), Path(data), Path(out), workers)


def train(
    task: str | Task,
    data: Paths,
    out: StrPath,
    *,
    recipe: str = defaults.RECIPE,
    settings: Settings = None,
    folds: Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    ops: Sequence[Op] = (),
    budget: float | str | None = None,
    processes: int | None = None,
    extra: Paths = (),
    init: Run | StrPath | None = None,
    metric: Scoring = None,
    network: Callable[[int], Any] | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    augment: Any = None,
    callbacks: Sequence[Callable[[dict[str, float], Any], bool | None]] = (),
    trackers: Sequence[Any] | None = None,
    **options: Any,
) -> Run:
    """Train a model for each fold and seed into the folder `out`. Called again, it resumes.

    Args:
        task: "deepfake", "attribution", "keypoints", or a `Task` object.
        data: a folder or a table of labelled files, or a face cache. Several are split into folds together.
        extra: more such data, which is trained on and never held out, and so leaves the folds as they are.
        recipe, settings: a named set of settings, and changes to it.
        folds, seeds: the models to train. By default every fold, with seed 0.
        init: a run or a weights file to start from.
        metric: the competition's, by name, or a function or a `Metric`. It also decides what a submission holds.
        network, loss, augment, callbacks, trackers: parts of your own, as docs/open-training.md describes.
        ops: test ops of your own, to augment with beside the built-in ones.
        budget: a time such as "30m", counted from this call and shared by the models.
        processes: how many train each model together. By default one for each GPU.
        options: the task's own. Attribution takes `unlabelled`, `thresholds` and `final_recipe` for
            pseudo-labelling, and deepfake takes `outlines` for self-blending.

    >>> run = facetell.train("deepfake", "DATA", "run", folds=[0], budget="30m", settings={"size": 224})
    """
    deadline = _deadline(budget, time.monotonic())
    if published.is_published(init):
        init = published.open_published(str(init))
    start = initial.Initial.open(Path(init.folder if isinstance(init, Run) else init)) if init else None
    if start and start.run and start.run.credit and start.run.task.name == task and recipe == defaults.RECIPE:
        recipe = start.run.recipe  # the default's learning rate would wipe out what a large transformer knows
    chosen = tasks.recipe(task, recipe, settings)
    metric = metric or (settings or {}).get("metric")
    chosen = chosen.with_settings(_scored_by(chosen, metric))
    parts = own.Own(network, loss, augment, callbacks, as_metric(metric) if metric else None, trackers or ())
    if not (sources := _paths(data)):
        raise FacetellError("no data was given")
    arguments = sources[0], Path(out), recipe, settings or {}, folds or (), seeds or (0,), ops, deadline, processes
    return trainer.Trainer(*arguments, _paths(extra or ()), start, parts, sources[1:]).train(chosen, **options)


def validate(
    runs: Runs,
    *,
    data: StrPath | None = None,
    into: StrPath | None = None,
    out: StrPath | None = None,
    ops: Sequence[str | Op] | None = None,
    repeats: int = defaults.REPEATS,
    each_op: bool = True,
    limit: int | None = None,
    metric: Scoring = None,
    calibrate: bool = True,
    false_alarms: float = defaults.FALSE_ALARMS,
    workers: int | None = None,
    runtime: str = defaults.RUNTIME,
) -> validating.Validation:
    """Score `runs` and their ensemble on held-out files, clean and under test ops. Called again, it resumes.

    Args:
        data: other labelled files to score, instead of each model's held-out fold.
        into: a folder for a copy of the run, which gets a shrink factor and thresholds fitted on `data`.
        out: the folder for report.html, scores.csv and predictions.csv. By default it is inside the first run.
        ops: the test ops, by name or your own. By default all the built-in ones.
        repeats: how many copies of each file get a random mix of ops.
        each_op: whether to score each op alone too, and fewer frames a video.
        limit: score a random sample of this many files.
        metric: as for `train`, which it replaces.
        calibrate: whether a full out-of-fold validation fits each run's shrink factor and thresholds, and stores them.
        false_alarms: the share of real files that the thresholds may call fake, and of fakes that they may call real.
        workers, runtime: as for `submit`.

    >>> facetell.validate("run", repeats=2).headline()
    """
    opened = _open(runs, metric)
    source = None if data is None else Path(data).absolute()
    if into:
        if not (source and calibrate and len(opened) == 1 and opened[0].task.classes):
            raise FacetellError("--into fits the thresholds of one classifier's run, on the files of --data")
        opened = _open(copies.copy_to_calibrate(opened[0], Path(into)), metric)
    first = next((run for run in opened if not published.is_cached(run)), None)
    home = Path() if first is None else first.folder.parents[1] if first.blended else first.folder
    name = "validation-again" if opened[0].blended else "validation"
    folder = Path(out) if out else home / (f"validation-{source.stem}" if source else name)
    chosen = [op if isinstance(op, Op) else op_named(op) for op in ops or OPS]
    rate = false_alarms if calibrate else None
    return validating.validate(
        opened,
        folder,
        source,
        chosen,
        repeats,
        each_op,
        limit,
        rate,
        workers,
        runtime,
        as_metric(metric) if metric else None,
        fit_on_data=bool(into),
    )


def blend(
    runs: Runs,
    out: StrPath,
    *,
    metric: Scoring = None,
    repeats: int = defaults.BLEND_REPEATS,
    false_alarms: float = defaults.FALSE_ALARMS,
    workers: int | None = None,
    runtime: str = defaults.RUNTIME,
) -> validating.Validation:
    """Fit weights for `runs` on damaged out-of-fold predictions. The folder `out` then stands wherever a run does.

    The runs must share their folds. `metric`, `repeats`, `false_alarms`, `workers` and `runtime` are as for `validate`.

    >>> print(facetell.blend(["run_a", "run_b"], "blend").findings.differences)
    """
    chosen = as_metric(metric) if metric else None
    return blending.blend(_open(runs, metric), Path(out), chosen, repeats, false_alarms, workers, runtime)


def load(runs: Runs, *, runtime: str = defaults.RUNTIME) -> Predictor:
    """Load a run, several `runs` or a bundle as one model in this process. `runtime` is as for `submit`.

    >>> facetell.load("run").predict("clip.mp4").probability
    """
    check_ensemble(opened := _open(runs))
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
    timeout: float | str = defaults.TIMEOUT,
    workers: int | None = None,
    runtime: str = defaults.RUNTIME,
    as_video: bool = False,
    metric: Scoring = None,
    **options: Any,
) -> submitting.Summary:
    """Answer many files with `runs`, keeping `out` a complete submission throughout. Called again, it resumes.

    Args:
        inputs: files, folders of them, or a CSV or XML file that lists them.
        out: the CSV or JSON file to write, or None to write nothing.
        sample: a sample submission, whose rows and column names are followed.
        budget: a time such as "9h". It counts from this call, or from `started`, a `time.monotonic()`.
        frames: how many of each video. By default as many as leave no two seconds unseen.
        span: under 1, frames come from that first share of each keyframe interval, which is faster.
        timeout: the time without progress after which one file is given up.
        workers: the number of processes. By default one a core.
        runtime: "auto", "onnx", "torch" or "cuda".
        metric: in place of the run's, to decide between labels and probabilities.
        as_video: answer each folder of pictures as the frames of one video.
        options: the task's own. Attribution takes `balanced`, to give every class equally many pictures.

    >>> print(facetell.submit("test_videos", "run", "submission.csv", budget="9h"))
    """
    return submitting.submit(
        opened := _open(runs, metric),
        _paths(inputs),
        out=None if out is None else Path(out),
        sample=None if sample is None else Path(sample),
        deadline=_deadline(budget, time.monotonic() if started is None else started),
        effort=default_effort(opened, frames, span),
        timeout=seconds(timeout),
        workers=workers,
        runtime=runtime,
        as_video=as_video,
        **options,
    )


def explain(file: StrPath, run: Runs, out: StrPath, *, runtime: str = defaults.RUNTIME) -> Any:
    """Write the page `out`, with the answer of `run` for `file` and what it rests on. Returns that answer.

    >>> facetell.explain("clip.mp4", "run", "report.html").verdict
    """
    return explaining.explain(load(run, runtime=runtime), Path(file), Path(out))


def scan(
    inputs: Paths,
    out: StrPath,
    *,
    runs: Runs | None = None,
    budget: float | str | None = None,
    started: float | None = None,
    timeout: float | str = defaults.TIMEOUT,
    workers: int | None = None,
    runtime: str = defaults.RUNTIME,
) -> submitting.Summary:
    """Rank files by suspicion into `out`/index.html and `out`/results.json, with a page for each. It resumes.

    Each of `runs` answers on its own, and they may be of different tasks. By default they are the published detectors.
    `inputs`, `budget`, `started`, `timeout`, `workers` and `runtime` are as for `submit`.

    >>> facetell.scan("suspect_files", "scan").table().nlargest(10, "probability")
    """
    deadline, paths = _deadline(budget, time.monotonic() if started is None else started), _paths(inputs)
    check_folder(Path(out), "scan")
    if absent := [path for path in paths if not path.exists()]:  # before a download
        raise FacetellError(f"{absent[0]}: no such file or folder")
    models: dict[str, list[Run]] = {}
    for run in _listed(runs or [published.PREFIX + name for name in published.PUBLISHED]):
        name = (run.folder if isinstance(run, Run) else Path(run).absolute()).name.removeprefix(published.PREFIX)
        models[f"{name} {len(models) + 1}" if name in models else name] = _open(run)
    return scanning.scan(models, paths, Path(out), deadline, seconds(timeout), workers, runtime)


def morph(
    photos: Paths, runs: Runs, out: StrPath, *, size: int = defaults.MORPH_SIZE, seconds: float = defaults.MORPH_SECONDS
) -> Path:
    """Write an MP4 or GIF of `size` pixels to `out`, in which each photo's face turns into the next over `seconds`.

    >>> facetell.morph(["a.jpg", "b.jpg"], "keypoint_run", "morph.mp4")
    """
    morphing.morph(load(runs), _paths(photos), Path(out), size, seconds)
    return Path(out)


def bundle(
    runs: Runs,
    out: StrPath,
    *,
    owner: str | None = None,
    slug: str = defaults.SLUG,
    competition: str | None = None,
    pythons: Sequence[str] = defaults.KAGGLE_PYTHONS,
    limit_mb: float = defaults.SIZE_LIMIT_MB,
    metric: Scoring = None,
    sample: StrPath | None = None,
) -> bundling.Bundle:
    """Write `out`, a folder to upload as a Kaggle dataset, and beside it `out`-kernel, the notebook that uses it.

    `owner` and `slug` name the dataset, and `competition` is attached to the notebook. Wheels are downloaded for each
    of `pythons`. The size is reported against `limit_mb`. It stops unless it can tell what the kernel is to write,
    from `metric` and the `sample` submission. By default those are the ones that the run was trained with.

    >>> print(facetell.bundle("run", "bundle", owner="you", competition="deepfake-detection-challenge"))
    """
    names, example = Names.checked(owner, slug, competition), Path(sample) if sample else None
    return bundling.make_bundle(_open(runs, metric), Path(out), names, pythons, limit_mb, example)


def training_bundle(
    task: str,
    out: StrPath,
    *,
    recipe: str = defaults.RECIPE,
    settings: Settings = None,
    owner: str | None = None,
    slug: str = defaults.TRAINING_SLUG,
    competition: str | None = None,
    pythons: Sequence[str] = defaults.KAGGLE_PYTHONS,
) -> bundling.Bundle:
    """Write `out`, a Kaggle dataset to train `task` from with the internet off, and its notebook in `out`-kernel.

    `recipe` and `settings` are as for `train`, and `owner`, `slug`, `competition` and `pythons` as for `bundle`.

    >>> print(facetell.training_bundle("attribution", "training", owner="you", competition="a-competition"))
    """
    chosen, names = tasks.recipe(task, recipe, settings), Names.checked(owner, slug, competition)
    return offline.make_training_bundle(chosen, recipe, settings or {}, Path(out), names, pythons, math.inf)


def project_time(inputs: Paths, runs: Runs, files: int) -> submitting.Projection:
    """Time `runs` on a few of `inputs`, and project that to a test set of `files` on this machine.

    >>> facetell.project_time("test_videos", "run", 4000).hours
    """
    return submitting.project(_open(runs), _paths(inputs), files)


def check() -> checks.Report:
    """Find out whether each device and runtime here trains and predicts rightly, and how fast.

    >>> print(facetell.check())
    """
    return checks.check()


def demo(task: str = "deepfake", *, out: StrPath) -> submitting.Summary:
    """Make a small data set for `task` in `out`/data, train `out`/run on it and write `out`/submission.csv.

    >>> print(facetell.demo("attribution", out="demo"))
    """
    folder = Path(out)
    check_folder(folder / "data", f"{task} demo")
    check_folder(folder / "run", "run")
    submission = SubmissionFiles(tasks.recipe(task, "demo"), folder / "submission.csv")
    data = demo_data(task, out=folder / "data")
    run = train(task, data, folder / "run", recipe="demo", folds=[0])
    inputs, sample = find_in_mount(data) or (data, None)
    return submit(inputs, run, submission.out, sample=sample)


def demo_data(task: str = "deepfake", *, out: StrPath) -> Path:
    """Make the demo's data for `task` in the folder `out`. A model trained on it says so whenever it is used.

    >>> facetell.train("keypoints", facetell.demo_data("keypoints", out="data"), "run", recipe="demo")
    """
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


def _scored_by(task: Task, metric: Scoring) -> dict[str, str]:
    if metric and "metric" not in task.settings():
        raise FacetellError(f"the {task.name} task has its own scores, and takes no metric")
    return {"metric": as_metric(metric).name, "submits": as_metric(metric).takes} if metric else {}


def _listed(runs: Runs) -> Sequence[Run | StrPath]:
    return [runs] if isinstance(runs, Run | str | PathLike) else runs


def _open(runs: Runs, metric: Scoring = None) -> list[Run]:
    opened = []
    for run in filterfalse(published.is_published, _listed(runs)):
        opened += [run.reopened()] if isinstance(run, Run) else open_runs(Path(run))
    beside = next(iter(opened), None)
    opened += [published.open_published(str(name), beside) for name in filter(published.is_published, _listed(runs))]
    if not opened:
        raise FacetellError("no run was given")
    return [run.with_settings(_scored_by(run.task, metric)) for run in opened]
