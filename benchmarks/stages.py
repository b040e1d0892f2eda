"""How far each stage of answering a clip is from its floor, on one core.

python -m benchmarks.stages VIDEOS RUN [RUN ...]    (trained with the YuNet detector)
"""

import argparse
import cProfile
import pstats
import timeit
from collections import Counter
from pathlib import Path

import cv2
import torch
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.clips import FRAMES
from benchmarks.pipeline import open_run
from benchmarks.plain_pictures import eager
from facetell.engine.data.inventory import list_media
from facetell.engine.data.items import Item
from facetell.engine.inference.runtime import load_network
from facetell.engine.panel import Model, Panel
from facetell.engine.task import Effort
from facetell.machine import keep_freed_memory

CALLS = {"read": "'decode'", "find and cut": "'detect'"}  # the library call that is a stage's floor


def arithmetic_seconds(run):
    """The network's multiplications at the rate of a large matrix product."""
    with FlopCounterMode(display=False) as counter, torch.inference_mode():
        eager(run)(torch.zeros(1, *run.task.shape, 3, dtype=torch.uint8))
    square = torch.rand(1024, 1024).numpy()
    return counter.get_total_flops() * min(timeit.repeat(lambda: square @ square, number=1, repeat=20)) / (2 * 1024**3)


def measure(run, paths):
    """The network is timed by its panel, and reading by a pass that does nothing else."""
    task, member = run.task, run.members[0]
    network, seconds, faces = load_network(run, member, "onnx", 1), Counter(), []
    model = Model(0, 0, lambda pixels: faces.append(len(pixels)) or network(pixels), member.has_novelty, member.spread)
    panel = Panel(task, task.viewer(run.folder), [model])
    footages = [task.read(Item(path), Effort(FRAMES, 1.0, 1), 1) for path in paths]
    seconds["read"] = timeit.timeit(
        lambda: [len(own.scan(lambda frames, _: list(frames))) for own in footages], number=1
    )
    with cProfile.Profile() as profile:
        total = timeit.timeit(lambda: [task.examine_all(footage, [[panel]], False) for footage in footages], number=1)
    seconds["network"], seconds["find and cut"] = panel.seconds, total - panel.seconds - seconds["read"]
    own_seconds = {call: row[2] for (_, _, call), row in pstats.Stats(profile).stats.items()}
    floors = {name: sum(spent for call, spent in own_seconds.items() if part in call) for name, part in CALLS.items()}
    for name, floor in (floors | {"network": sum(faces) * arithmetic_seconds(run)}).items():
        ours, floor = (1e3 * total / len(paths) for total in (seconds[name], floor))
        print(f"{task.encoder:26} {name:13} {ours:5.0f} ms a clip, floor {floor:5.0f}: {ours / floor:.2f}×", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    keep_freed_memory()
    with threadpool_limits(1):
        for run in arguments.runs:
            measure(open_run(run), list_media(arguments.videos) * 2)


if __name__ == "__main__":
    main()
