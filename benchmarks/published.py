"""Time the published detectors against their authors' methods, on all cores. Neither clock includes loading.

python -m benchmarks.published VIDEOS PHOTOS [--gend RUN] [--commfor RUN]

GenD's authors score the largest face of 32 frames in eager torch. They open the video again for each frame and use a
larger detector; here they get one pass of OpenCV and YuNet, which favours them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import facetell
from benchmarks.clips import FRAMES
from benchmarks.plain_pictures import eager
from benchmarks.readers import read_with_opencv
from facetell.engine.data.inventory import list_media
from facetell.machine import core_count, processor_name
from facetell.media.faces.alignment import aligned_face

BATCH = 8


def gend(run, paths):
    network, detector = eager(run), facetell.FaceDetector("yunet")
    started = time.perf_counter()
    for path in paths:
        faces = []
        for rgb in read_with_opencv(path, FRAMES):
            if found := detector.detect(rgb, long_side=640):
                face = aligned_face(rgb, found.points[found.sides.argmax()], run.task.margin)
                faces.append(Image.fromarray(face).resize(run.task.shape, Image.BICUBIC))
        for batch in torch.from_numpy(np.stack(faces)).split(BATCH):
            network(batch)
    return time.perf_counter() - started


def commfor(run, paths):
    network, task = eager(run), run.task
    view = transforms.Compose([transforms.Resize(task.short_side), transforms.CenterCrop(task.size)])
    started = time.perf_counter()
    for first in range(0, len(paths), BATCH):
        network(torch.from_numpy(np.stack([view(Image.open(path).convert("RGB")) for path in paths[first:][:BATCH]])))
    return time.perf_counter() - started


def compare(baseline, name, paths, *choices):
    [run] = facetell.load(name).runs
    with torch.inference_mode():
        theirs = baseline(run, paths) / len(paths)
    print(f"{baseline.__name__}, by its authors' method: {theirs:.3f} s a file", flush=True)
    for options in choices:
        summary = facetell.submit(paths, run, None, **options)
        table = summary.table()
        ours, whole = table["seconds"].mean() / core_count(), summary.seconds / len(paths)
        frames = f", {table['frames'].mean():.1f} frames" if "frames" in table else ""
        print(f"  facetell {options or ''}: {ours:.3f} s ({ours / theirs:.2f}){frames}; {whole:.3f} s with loading")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--gend", default="published:gend")
    parser.add_argument("--commfor", default="published:commfor")
    arguments = parser.parse_args()
    print(f"{core_count()} core(s) of {processor_name()}")
    compare(commfor, arguments.commfor, list_media(arguments.photos)[:96], {})
    compare(gend, arguments.gend, list_media(arguments.videos)[:4], {}, {"frames": FRAMES})
