"""Time the reader against OpenCV and torchcodec (pip install torchcodec), each on all cores.

python -m benchmarks.readers VIDEOS
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.clips import FRAMES, repeated
from facetell import read_frames
from facetell.machine import core_count


def read_with_opencv(path, count, threads=0):
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    wanted = set(np.linspace(0, capture.get(cv2.CAP_PROP_FRAME_COUNT) - 1, count).astype(int).tolist())
    frames = []
    for index in range(max(wanted) + 1):
        if capture.grab() and index in wanted:
            frames.append(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))
    capture.release()
    return np.stack(frames)


def read_with_torchcodec(path, count, threads):
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=threads)
    return decoder.get_frames_at(np.linspace(0, len(decoder) - 1, min(count, len(decoder))).astype(int).tolist()).data


def seconds_per_clip(read, paths, at_once):
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda path: len(read(path, FRAMES)), paths))
    return (time.perf_counter() - started) / len(paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--clips", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    readers = {"facetell": read_frames, "OpenCV": read_with_opencv, "torchcodec": read_with_torchcodec}
    with repeated(arguments.videos, arguments.clips) as paths:
        for read in readers.values():
            read(paths[0], 2, threads=1)
        for title, at_once, threads in (("a clip per core", core_count(), 1), ("one clip at a time", 1, 0)):
            rounds = [
                {
                    name: seconds_per_clip(partial(read, threads=threads), paths, at_once)
                    for name, read in readers.items()
                }
                for _ in range(arguments.rounds)
            ]
            seconds = {name: median(times[name] for times in rounds) for name in readers}
            for name, value in seconds.items():
                print(f"{title:20} {name:11} {value:.3f} s a clip  {value / seconds['facetell']:.2f}×", flush=True)


if __name__ == "__main__":
    main()
