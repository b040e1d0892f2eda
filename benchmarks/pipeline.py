"""Time video to crops and video to answer against the competition winner's method, with the same network.

python -m benchmarks.pipeline VIDEOS RUN [RUN ...]

Each contender has a process of its own and all the cores. The baseline's clock starts once its libraries and models
are loaded; facetell's includes starting its workers and loading the models there.
"""

import argparse
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.clips import FRAMES, python, repeated, watch
from facetell import tasks
from facetell.engine.data.inventory import list_media
from facetell.engine.data.items import Item
from facetell.engine.inference.predictor import Predictor, default_effort
from facetell.engine.inference.submit import submit
from facetell.engine.panel import Model, Panel
from facetell.engine.parallel.workers import Workers
from facetell.engine.task import Effort
from facetell.machine import core_count, processor_name

# The detector, the frames and the span. With more frames than the run's own, every model scores every one.
CONTENDERS = {
    "default": ("yunet", None, 1.0),
    "all": ("yunet", FRAMES, 1.0),
    "mtcnn": ("mtcnn", None, 1.0),
    "hurried": ("yunet", None, 0.3),
}


def open_run(folder, detector="yunet"):
    run = tasks.open_run(folder)
    return replace(run, task=replace(run.task, detector=detector))


def without_network(run):
    """A panel that is unsure of every face, so that every frame is searched and cut."""
    model = Model(0, 0, lambda pixels: np.zeros((len(pixels), 1)), has_novelty=False, spread=1.0)
    return Panel(run.task, run.task.viewer(run.folder), [model])


def start_cropping(run, threads):
    panel = without_network(run)
    return lambda path: (
        run.task.examine_all(run.task.read(Item(path), Effort(FRAMES, 1.0, 1), threads), [[panel]], False)[0].counts
    )


def time_facetell(run, stage, paths, frames, span):
    started = time.perf_counter()
    if stage == "crops":
        with Workers(partial(start_cropping, run), len(paths)) as workers:
            statuses = [outcome.status for outcome in workers.map(paths, 300)]
    else:
        statuses = list(submit([run], paths, effort=default_effort([run], frames, span)).results.statuses())
    assert set(statuses) == {"ok"}
    return time.perf_counter() - started


def time_winner(run, stage, paths):
    from benchmarks.baseline import Winner, over_videos

    winner = Winner(run, FRAMES)
    started = time.perf_counter()
    over_videos(getattr(winner, stage), paths)
    return time.perf_counter() - started


def compare(arguments, run, stage, contenders):
    opened, baseline = open_run(run), None
    for contender in ("winner", *contenders):
        options = ["--clips", arguments.clips, "--only", contender, stage]
        process = python("benchmarks.pipeline", arguments.videos, run, *options, stdout=subprocess.PIPE)
        peak = max(watch(process)[1])
        seconds = float(process.stdout.read()) / arguments.clips
        baseline = baseline or seconds
        what = "crops" if stage == "crops" else f"{len(opened.members)} of {opened.task.encoder} at {opened.task.size}"
        print(f"{what:44} {contender:7} {seconds:.3f} s a clip  {baseline / seconds:5.2f}×  {peak:.2f} GB", flush=True)


def largest_difference(videos, run):
    fast, eager = (Predictor([open_run(run)], name, core_count()) for name in ("onnx", "torch"))
    paths = list_media(videos)[:6]
    return max(abs(fast.predict(path).probability - eager.predict(path).probability) for path in paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("runs", type=Path, nargs="+", help="trained with the YuNet detector")
    parser.add_argument("--clips", type=int, default=24)
    parser.add_argument("--only", nargs=2, metavar=("CONTENDER", "STAGE"), help="print one measurement's seconds")
    arguments = parser.parse_args()
    if arguments.only:
        (contender, stage), [run] = arguments.only, arguments.runs
        with repeated(arguments.videos, arguments.clips) as paths:
            if contender == "winner":
                print(time_winner(open_run(run), stage, paths))
            else:
                detector, *effort = CONTENDERS[contender]
                print(time_facetell(open_run(run, detector), stage, paths, *effort))
        return
    print(f"{core_count()} core(s) of {processor_name()}")
    compare(arguments, arguments.runs[0], "crops", ("default", "mtcnn"))
    for run in arguments.runs:
        compare(arguments, run, "predict", CONTENDERS)
        print(f"largest difference from eager torch: {largest_difference(arguments.videos, run):.1e}", flush=True)


if __name__ == "__main__":
    main()
