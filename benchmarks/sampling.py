"""What each way of choosing frames costs, and how far its answers lie from those that every frame gives.

python -m benchmarks.sampling VIDEOS RUN [RUN ...]    (needs torchcodec)
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import facetell
from benchmarks.clips import FRAMES, repeated
from benchmarks.readers import read_with_torchcodec, seconds_per_clip
from facetell.engine.data.inventory import list_media
from facetell.machine import core_count
from facetell.tasks.deepfake import inference

SPANS = (1, 0.5, 0.3, 0.1)
EVEN = "evenly spaced"


def logits(models, paths, read):
    """(clips, runs)"""
    chances = np.array([[model.predict(**read(path)).probability for model in models] for path in paths])
    return np.log(chances / (1 - chances))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=24)
    arguments = parser.parse_args()
    inference.CLEAR, inference.AGREEING = np.inf, -1  # so that every frame that is read is scored
    with repeated(arguments.videos, arguments.clips) as paths:
        read_with_torchcodec(paths[0], 2, threads=1)
        readers = {span: partial(facetell.read_frames, span=span) for span in SPANS} | {EVEN: read_with_torchcodec}
        seconds = {
            name: seconds_per_clip(partial(read, threads=1), paths, core_count()) for name, read in readers.items()
        }
    score = partial(logits, list(map(facetell.load, arguments.runs)), list_media(arguments.videos))
    truth = score(lambda path: {"path": path, "frames": 10**6})
    samplers = {EVEN: lambda path: {"path": facetell.read_frames(path, FRAMES)}}
    samplers |= {span: lambda path, span=span: {"path": path, "frames": FRAMES, "span": span} for span in SPANS}
    for name, read in samplers.items():
        found = score(read)
        change = np.abs(np.tanh(found / 2) - np.tanh(truth / 2)) / 2
        print(
            f"{name!s:14} {seconds[name]:.3f} s a clip, {seconds[EVEN] / seconds[name]:.2f}× torchcodec. "
            f"Change in probability: mean {change.mean():.3f}, most {change.max():.3f}. "
            f"Mean shift in the logit {(found - truth).mean():+.2f}. "
            f"{((found > 0) != (truth > 0)).sum()} of {truth.size} verdicts differ",
            flush=True,
        )


if __name__ == "__main__":
    main()
