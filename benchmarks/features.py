"""Time every feature through Python, the command line and the kernel, beside a baseline. Needs ffmpeg and torchcodec.

python -m benchmarks.features VIDEOS --deepfake RUN --attribution RUN --keypoints RUN --work FOLDER [--only FEATURE]

VIDEOS holds six or more clips with a face. The deepfake run needs YuNet and a mask decoder. Every measurement has a new
process and all the cores. Through Python, neither side's clock includes imports; otherwise both include everything.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

from loky import ProcessPoolExecutor

import facetell
from benchmarks.cases import FEATURES
from benchmarks.inputs import Inputs

ENOUGH = 1.0  # seconds, until which short work is repeated
NOTEBOOK = ["nbconvert", "--execute", "--to", "notebook"]


def in_new_process(load):
    """The seconds from a cold start to the end of the work, and those of the work alone."""

    def measure(started):
        multiprocessing.set_start_method("fork", force=True)  # as in a script, and not loky's
        work, seconds, cold = load(), [], None
        while sum(seconds) < ENOUGH:
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                began = time.monotonic()
                work()
                seconds.append(time.monotonic() - began)
                cold = cold or time.monotonic() - started
        return cold, median(seconds)

    with ProcessPoolExecutor(1) as pool:
        return pool.submit(measure, time.monotonic()).result()


def command(*arguments, **environment):
    with tempfile.TemporaryDirectory() as scratch:
        if arguments[0] == "nbconvert":  # which runs a notebook in the folder that it lies in
            Path(scratch, "run.ipynb").write_text(arguments[-1])
            arguments = (*arguments[:-1], "run.ipynb")
        started = time.monotonic()
        program = [sys.executable, "-m", *map(str, arguments)]
        result = subprocess.run(program, cwd=scratch, env=os.environ | environment, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(result.stderr)
        return time.monotonic() - started


def kernel(run, files):
    """The seconds of the submission notebook, and of the same with no cells, which the baseline would pay too."""
    with tempfile.TemporaryDirectory() as root:
        this_python = "{}.{}".format(*sys.version_info)
        made = facetell.bundle(run, Path(root, "bundle"), pythons=[this_python])
        Path(root, "competition").mkdir()
        Path(root, "competition/test").symlink_to(files)
        notebook = (made.kernel_folder / "submission.ipynb").read_text()
        empty = json.dumps(json.loads(notebook) | {"cells": []})
        return command(*NOTEBOOK, notebook, FACETELL_INPUT_ROOT=root), command(*NOTEBOOK, empty)


def cell(ours, theirs):
    return f"{ours:.3g} / {theirs:.3g} ({theirs / ours:.1f}×)"


def main():
    features = {feature.__name__: feature for feature in FEATURES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    for name in ("deepfake", "attribution", "keypoints", "work"):
        parser.add_argument(f"--{name}", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--only", choices=features, action="append")
    arguments = parser.parse_args()
    inputs = Inputs(arguments.videos, arguments.work)
    print("| feature | input | Python | command line | kernel |\n|---|---|---|---|---|")
    for name in arguments.only or features:
        for case in features[name](inputs, arguments):
            cold, warm = min(map(in_new_process, case.baselines), key=lambda seconds: seconds[1])
            cells = [name, case.input, "", "", ""]
            if case.python:
                cells[2] = cell(in_new_process(case.python)[1], warm)
            if case.command:
                cells[3] = cell(command("facetell", *case.command), cold)
            if case.kernel:
                ours, jupyter = kernel(*case.kernel)
                cells[4] = cell(ours, cold + jupyter)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
