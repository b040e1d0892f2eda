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
from facetell.engine.inference.runtime import load_network
from facetell.machine import core_count
from facetell.media.video.reader import chosen_frames, evenly, sample_frames
from facetell.tasks.deepfake.inference import Footage

SPANS = (1, 0.5, 0.3, 0.1)
EVEN = "evenly spaced"


def logits(runs, paths, read):
    """(clips, runs)"""
    loaded = [(run.task, run.task.viewer(run.folder), load_network(run, run.members[0], "onnx", 0)) for run in runs]
    footages = (Footage(path, read(path)) for path in paths)
    return np.array([[task.score(view(footage), network)[0] for task, view, network in loaded] for footage in footages])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=24)
    arguments = parser.parse_args()
    with repeated(arguments.videos, arguments.clips) as paths:
        read_with_torchcodec(paths[0], 2, threads=1)
        readers = {span: partial(facetell.read_frames, span=span) for span in SPANS} | {EVEN: read_with_torchcodec}
        seconds = {
            name: seconds_per_clip(partial(read, threads=1), paths, core_count()) for name, read in readers.items()
        }
    score = partial(logits, facetell.load(arguments.runs).runs, list_media(arguments.videos))
    truth = score(partial(chosen_frames, choose=lambda offered: offered, threads=0))
    samplers = {EVEN: partial(chosen_frames, choose=evenly(FRAMES), threads=0)}
    for name, read in (samplers | {span: partial(sample_frames, count=FRAMES, span=span) for span in SPANS}).items():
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
