"""The command line: arguments and messages. An option has the name of the Python function's argument."""

import gc
import io
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import facetell
from facetell import defaults, ranks
from facetell.errors import FacetellError
from facetell.machine import process_start

app = typer.Typer(
    help="Face forensics: deepfake detection, source attribution and facial keypoints.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, Option(help="A named set of settings. An unknown name lists the task's recipes.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Runs = Annotated[
    list[Path], Option("--run", help="A run's folder, a bundle or published:NAME. Repeat it for an ensemble.")
]
WorkerCount = Annotated[int | None, Option(help="Worker processes. By default one a core.")]
Runtime = Annotated[str, Option(help="auto, onnx, torch or cuda.")]
MetricName = Annotated[str | None, Option(help="log_loss, auc, average_precision, accuracy, balanced_accuracy or f1.")]
FalseAlarms = Annotated[float, Option(help="The share of real files that verdicts may call fake.")]
TaskName = Annotated[str, Argument(help="deepfake, attribution or keypoints.")]
Owner = Annotated[str | None, Option(help="Your Kaggle user name. By default from Kaggle's own settings.")]
Slug = Annotated[str, Option(help="The dataset's name on Kaggle.")]
Competition = Annotated[str | None, Option(help="The competition to attach to the notebook.")]
Pythons = Annotated[str, Option(help="Fetch wheels for these Pythons. Empty fetches none.")]
_PYTHONS = ",".join(defaults.KAGGLE_PYTHONS)
Inputs = Annotated[list[Path], Argument(help="Files, folders of them, or a CSV or XML file that lists them.")]
Budget = Annotated[str | None, Option(help="End within this time, such as 9h. The effort adapts.")]
Timeout = Annotated[str, Option(help="Give up on a file that is stuck so long.")]
_TIMEOUT = f"{defaults.TIMEOUT:g}s"
Data = Annotated[Path, Argument(help="DFDC's layout, a folder with real/ and fake/, or a CSV.")]


@app.command()
def demo(
    task: TaskName = "deepfake",
    out: Annotated[Path, Option(help="Gets data/, run/ and submission.csv.")] = Path("demo"),
) -> None:
    """Make a small data set, train on it and write a submission. Downloads nothing."""
    typer.echo(facetell.demo(task, out=out))


@app.command()
def check() -> None:
    """Try each device and runtime here, and print a report that suits a bug report."""
    typer.echo(report := facetell.check())
    raise typer.Exit(int(not report.passed))


@app.command()
def prepare(
    data: Data,
    out: Annotated[Path, Option(help="The cache's folder.")],
    recipe: Recipe = defaults.RECIPE,
    settings: Settings = None,
    workers: WorkerCount = None,
) -> None:
    """Turn labelled videos or photos into a face cache. Run it again to resume."""
    facetell.prepare(data, out, recipe=recipe, settings=_pairs(settings), workers=workers)


@app.command()
def train(
    task: TaskName,
    data: Annotated[list[Path], Argument(help="Folders or tables of labelled data, or face caches.")],
    out: Annotated[Path, Option(help="The run's folder.")],
    recipe: Recipe = defaults.RECIPE,
    settings: Settings = None,
    folds: Annotated[list[int] | None, Option("--fold", help="A fold to train. Repeatable; by default all.")] = None,
    seeds: Annotated[list[int] | None, Option("--seed", help="A seed to train with. Repeatable; by default 0.")] = None,
    budget: Annotated[str | None, Option(help="End within this time, such as 30m. The schedule adapts.")] = None,
    extra: Annotated[list[Path] | None, Option(help="More data to train on, outside the folds. Repeatable.")] = None,
    init: Annotated[Path | None, Option(help="A run, published:NAME or a weights file to start from.")] = None,
    metric: MetricName = None,
    trackers: Annotated[list[str] | None, Option("--track", help="Such as tensorboard. Repeatable.")] = None,
    unlabelled: Annotated[Path | None, Option(help="Attribution: pseudo-label these pictures, in stages.")] = None,
    thresholds: Annotated[list[float] | None, Option("--threshold", help="Of each added stage: 0.9 and 0.8.")] = None,
    final_recipe: Annotated[str | None, Option(help="Another recipe for the last stage.")] = None,
    outlines: Annotated[Path | None, Option(help="Deepfake: a keypoint run that guides self-blending.")] = None,
    processes: Annotated[int | None, Option(min=1, help="Train in this many. By default one a GPU.")] = None,
) -> None:
    """Train a model for each fold. Run it again to resume."""
    run = facetell.train(**dict[str, Any](locals(), settings=_pairs(settings)))
    typer.echo(f"{out} holds {len(run.members)} model(s)")


@app.command()
def validate(
    runs: Annotated[list[Path], Argument(help="Several runs are compared, with their ensemble.")],
    data: Annotated[Path | None, Option(help="Score this labelled data instead of the held-out folds.")] = None,
    into: Annotated[Path | None, Option(help="Fit thresholds on --data, into this copy of the run.")] = None,
    out: Annotated[Path | None, Option(help="The report's folder. By default inside the first run.")] = None,
    ops: Annotated[list[str] | None, Option("--op", help="Use this test op. Repeatable; by default all.")] = None,
    repeats: Annotated[int, Option(help="Damaged copies of each item.")] = defaults.REPEATS,
    each_op: Annotated[bool, Option(help="Also score each op alone, and fewer frames a video.")] = True,
    limit: Annotated[int | None, Option(help="Score a random sample of this many items.")] = None,
    metric: MetricName = None,
    calibrate: Annotated[bool, Option(help="Fit the shrink factor and thresholds, and store them.")] = True,
    false_alarms: FalseAlarms = defaults.FALSE_ALARMS,
    workers: WorkerCount = None,
    runtime: Runtime = defaults.RUNTIME,
) -> None:
    """Score runs as a test would, on damaged held-out files. Run it again to resume."""
    typer.echo(facetell.validate(**locals()))


@app.command()
def blend(
    runs: Annotated[list[Path], Argument(help="Two or more, with the same folds.")],
    out: Annotated[Path, Option(help="The blend's folder, which stands wherever a run does.")],
    metric: MetricName = None,
    repeats: Annotated[int, Option(help="Damaged copies of each item.")] = defaults.BLEND_REPEATS,
    false_alarms: FalseAlarms = defaults.FALSE_ALARMS,
    workers: WorkerCount = None,
    runtime: Runtime = defaults.RUNTIME,
) -> None:
    """Fit weights for several runs out of fold, and report the gain. Run it again to resume."""
    typer.echo(facetell.blend(**locals()))


@app.command()
def explain(
    file: Annotated[Path, Argument(help="A video, a photo, or a folder of one video's frames.")],
    runs: Runs,
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    runtime: Runtime = defaults.RUNTIME,
) -> None:
    """Write a page with one file's answer and what it rests on."""
    typer.echo(f"{file}: {facetell.explain(file, runs, out, runtime=runtime).headline()}. Wrote {out}")


@app.command()
def predict(
    inputs: Inputs,
    runs: Runs,
    out: Annotated[Path | None, Option(help="The .csv or .json to write. Without it, a table is printed.")] = None,
    sample: Annotated[Path | None, Option(help="A sample submission, for the rows and column names.")] = None,
    budget: Budget = None,
    frames: Annotated[int | None, Option(help="Frames a video. By default they follow its length.")] = None,
    span: Annotated[float, Option(help="Faster: read only this share of each keyframe interval.")] = 1.0,
    timeout: Timeout = _TIMEOUT,
    workers: WorkerCount = None,
    runtime: Runtime = defaults.RUNTIME,
    metric: MetricName = None,
    as_video: Annotated[bool, Option(help="Answer each folder of pictures as the frames of one video.")] = False,
    balanced: Annotated[bool, Option(help="Attribution: give every class equally many pictures.")] = False,
) -> None:
    """Answer videos or photos. Run it again to resume."""
    summary = facetell.submit(**locals(), started=process_start())
    if out is None:
        typer.echo(summary.text())
    typer.echo(summary, err=out is None)


@app.command()
def scan(
    inputs: Inputs,
    out: Annotated[Path, Option(help="Gets index.html, results.json and a page for each file.")],
    runs: Annotated[list[Path] | None, Option("--run", help="Repeatable. By default the published detectors.")] = None,
    budget: Budget = None,
    timeout: Timeout = _TIMEOUT,
    workers: WorkerCount = None,
    runtime: Runtime = defaults.RUNTIME,
) -> None:
    """Rank videos and pictures by suspicion, with no training. Run it again to resume."""
    typer.echo(facetell.scan(**locals(), started=process_start()))


@app.command()
def morph(
    photos: Annotated[list[Path], Argument(help="Two or more. The largest face of each is taken.")],
    runs: Runs,
    out: Annotated[Path, Option(help="An .mp4 or a .gif.")] = Path("morph.mp4"),
    size: Annotated[int, Option(help="The video's side, in pixels.")] = defaults.MORPH_SIZE,
    seconds: Annotated[float, Option(help="From one face to the next.")] = defaults.MORPH_SECONDS,
) -> None:
    """Turn faces into each other, by a keypoint run's points."""
    typer.echo(f"Wrote {facetell.morph(photos, runs, out, size=size, seconds=seconds)}")


@app.command()
def bundle(
    runs: Runs,
    out: Annotated[Path, Option(help="The dataset's folder. The notebook goes beside it, in OUT-kernel.")],
    owner: Owner = None,
    slug: Slug = defaults.SLUG,
    competition: Competition = None,
    python: Pythons = _PYTHONS,
    limit_mb: Annotated[float, Option(help="The competition's limit on size.")] = defaults.SIZE_LIMIT_MB,
    metric: MetricName = None,
    sample: Annotated[Path | None, Option(help="The sample submission, to check what the kernel will write.")] = None,
    time_on: Annotated[Path | None, Option(help="Time the bundle on a few of the files in this folder.")] = None,
    project: Annotated[int, Option(min=1, help="With --time-on, the number of files to project to.")] = 4000,
) -> None:
    """Pack runs and wheels for an offline Kaggle kernel."""
    pythons = python.replace(",", " ").split()
    made = facetell.bundle(
        runs,
        out,
        owner=owner,
        slug=slug,
        competition=competition,
        pythons=pythons,
        limit_mb=limit_mb,
        metric=metric,
        sample=sample,
    )
    typer.echo(made)
    if time_on:
        typer.echo(facetell.project_time(time_on, out, project))
    if not made.fits:
        raise typer.Exit(1)


@app.command()
def training_bundle(
    task: TaskName,
    out: Annotated[Path, Option(help="The dataset's folder. The notebook goes beside it, in OUT-kernel.")],
    recipe: Recipe = defaults.RECIPE,
    settings: Settings = None,
    owner: Owner = None,
    slug: Slug = defaults.TRAINING_SLUG,
    competition: Competition = None,
    python: Pythons = _PYTHONS,
) -> None:
    """Pack wheels and pretrained weights, to train in an offline Kaggle notebook."""
    options = dict[str, Any](locals(), settings=_pairs(settings), pythons=python.replace(",", " ").split())
    del options["python"]
    typer.echo(facetell.training_bundle(**options))


def _pairs(settings: list[str] | None) -> dict[str, str]:
    if malformed := [setting for setting in settings or () if "=" not in setting]:
        raise FacetellError(f"--set takes KEY=VALUE, not {malformed[0]!r}")
    return {key.strip(): value.strip() for key, _, value in (setting.partition("=") for setting in settings or ())}


def main() -> None:
    gc.set_threshold(20_000)  # importing torch makes millions of objects, which garbage collection scans in vain
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that are not UTF-8
    logging.basicConfig(format="%(message)s")
    logging.getLogger("facetell").setLevel(logging.INFO if ranks.is_leader() else logging.ERROR)
    try:
        with redirect_stdout(sys.stdout if ranks.is_leader() else io.StringIO()):
            app(prog_name="facetell")
    except (FacetellError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        if "triton" not in sys.modules:  # which would print pages about what was not freed
            gc.freeze()  # and would scan again at exit
