"""Put `facetell predict` under strain: budgets and kills.

python -m benchmarks.runner budget|kill VIDEOS RUN --clips N
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.clips import python, repeated, watch


def predict(paths, run, out, *options):
    return python(
        "facetell", "predict", paths[0].parent, "--run", run, "--out", out, *options, stdout=subprocess.DEVNULL
    )


def read_valid(out, paths):
    """The answers and the report, once the submission has been shown to be whole."""
    answers = pd.read_csv(out)
    assert answers["filename"].tolist() == [path.name for path in paths]
    assert answers["label"].between(0, 1, inclusive="neither").all()
    return answers["label"], pd.read_csv(out.with_suffix(".report.csv"))


def budget(paths, run, folder):
    unhurried, _ = watch(predict(paths, run, folder / "unhurried.csv"))
    thorough, _ = read_valid(folder / "unhurried.csv", paths)
    print(f"no budget: {unhurried:.1f} s")
    for share in (2, 1, 0.5, 0.1):
        out = folder / f"{share}.csv"
        seconds, _ = watch(predict(paths, run, out, "--budget", f"{share * unhurried:.2f}"))
        answers, report = read_valid(out, paths)
        answered = report["status"] == "ok"
        print(
            f"{share:3}×: {seconds:.1f} of {share * unhurried:.1f} s, {answered.sum()} of {len(paths)} answered, "
            f"median {report['frames'].median():.0f} frames over a span of {report['span'].median():.2f}, "
            f"mean change in probability {(answers - thorough)[answered].abs().mean():.3f}",
            flush=True,
        )


def kill(paths, run, folder):
    watch(predict(paths, run, folder / "whole.csv"))
    out, rng, kills = folder / "killed.csv", np.random.default_rng(0), 0
    while True:
        process = predict(paths, run, out)
        while not out.with_suffix(".report.csv").exists():
            time.sleep(0.01)
        try:
            process.wait(rng.uniform(0, 4))
            break
        except subprocess.TimeoutExpired:
            process.kill()
            kills += 1
        read_valid(out, paths)
    assert process.returncode == 0
    assert read_valid(out, paths)[0].equals(read_valid(folder / "whole.csv", paths)[0])
    print(f"valid after each of {kills} kills, and in the end equal to an unbroken run")


def main():
    trials = {evaluation.__name__: evaluation for evaluation in (budget, kill)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluation", choices=trials)
    parser.add_argument("videos", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--clips", type=int, default=60)
    arguments = parser.parse_args()
    with repeated(arguments.videos, arguments.clips) as paths, tempfile.TemporaryDirectory() as folder:
        trials[arguments.evaluation](paths, arguments.run, Path(folder))


if __name__ == "__main__":
    main()
