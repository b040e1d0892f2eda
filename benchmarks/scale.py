"""Time and memory at ten times the files and ten times the length, refusals under a memory cap, and the loader's rate.

python -m benchmarks.scale growth|limits|loader VIDEOS RUN --work FOLDER    (RUN is a deepfake run; needs ffmpeg)
"""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import facetell
from benchmarks.clips import python, watch
from benchmarks.inputs import H264, Inputs, ffmpeg
from facetell import tasks
from facetell.engine.training.batches import Samples
from facetell.machine import keep_freed_memory
from facetell.media.pictures.images import square_around
from facetell.media.pictures.portrait import FACE, portrait

CAP = 2 * 10**9  # bytes of address space, for each process


def growth(inputs, run):
    tiny, lengths = inputs.video("360p, 3 frames"), ("1080p, 1 min", "1080p, 10 min")
    briefly = ["--op", "jpeg", "--repeats", 1, "--no-each-op"]
    commands = {
        **{f"predict {count} clips": ["predict", inputs.many(tiny, count), "--run", run] for count in (400, 4000)},
        **{f"prepare {2 * count} clips": ["prepare", inputs.pairs(tiny, count)] for count in (100, 1000)},
        **{f"validate {n} crops": ["validate", run, "--data", inputs.crops(n), *briefly] for n in (400, 4000)},
        **{f"predict {kind}": ["predict", inputs.video(kind), "--run", run] for kind in lengths},
        **{f"prepare {kind}": ["prepare", alone(inputs, kind)] for kind in lengths},
    }
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as scratch:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            seconds, memory = watch(python("facetell", *arguments, "--out", Path(scratch, "out"), **quiet))
        print(f"{name:24} {seconds:6.1f} s  {max(memory):.2f} GB", flush=True)


def alone(inputs, kind):
    video = inputs.video(kind)
    video.with_suffix(".csv").write_text(f"path,label\n{video.name},real\n")
    return video.with_suffix(".csv")


def limits(inputs, run):
    folder, tiny = inputs.folder / "oversized", inputs.video("360p, 3 frames")
    (folder / "part").mkdir(parents=True, exist_ok=True)
    for name in ("table.csv", "part/metadata.json"):
        with (folder / name).open("wb") as file:
            file.truncate(3 * 10**9)
    for name in ("400-megapixels.png", "400-megapixels.jpg"):
        if not (folder / name).exists():
            Image.new("L", (20_000, 20_000)).save(folder / name)
    wide = ffmpeg(folder / "16K.mp4", "-f", "lavfi", "-i", "color=size=15360x8640", "-frames:v", 2, *H264)
    minute = ffmpeg(folder / "minute.mp4", "-f", "lavfi", "-i", "testsrc=size=64x64:rate=5", "-t", 60, *H264)
    days = [
        ffmpeg(folder / f"3-days.{kind}", "-stream_loop", 4319, "-i", minute, "-c", "copy") for kind in ("mp4", "mkv")
    ]
    face = Image.fromarray(portrait()).crop(square_around(FACE, 0.4)).resize((120, 120))
    Image.fromarray(np.tile(face, (9, 16, 1))).save(folder / "crowd.png")
    crowd = ffmpeg(folder / "144-faces.mp4", "-loop", 1, "-i", folder / "crowd.png", "-t", 2, *H264)
    commands = [["predict", path, "--run", run] for path in (wide, *days, crowd, *sorted(folder.glob("400-*")))]
    commands += [["predict", tiny, "--run", run, "--sample", folder / "table.csv"]]
    commands += [["prepare", folder / name, "--out", folder / "cache"] for name in ("table.csv", "part")]
    for arguments in commands:
        started = time.monotonic()
        process = python("facetell", *arguments, stderr=subprocess.PIPE, preexec_fn=cap_memory)
        message = process.communicate()[1].replace(str(folder), "")
        assert process.returncode == 1 and "limit" in message and "Traceback" not in message, message
        reason = next(line for line in message.splitlines() if line.startswith("error"))
        print(f"{time.monotonic() - started:.1f} s  {reason}", flush=True)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))


def loader(inputs, run):
    """What one loader process gives, from a cache of the clips."""
    cv2.setNumThreads(1)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        data = inputs.pairs(inputs.clips[1], 3)
        cache = facetell.prepare(data, scratch)
        for recipe in ("quick", "dfdc-b4"):
            task, table = tasks.recipe("deepfake", recipe, {"detector": cache.detector}).training_data(
                cache.folder, data
            )
            samples, started = Samples(task, table, augment=True), time.process_time()
            for number in range(600):
                samples[number % len(samples), number]
            print(f"{recipe}: {600 / (time.process_time() - started):.0f} samples a second on one core")


def main():
    trials = {evaluation.__name__: evaluation for evaluation in (growth, limits, loader)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluation", choices=trials)
    parser.add_argument("videos", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    trials[arguments.evaluation](Inputs(arguments.videos, arguments.work), arguments.run)


if __name__ == "__main__":
    main()
