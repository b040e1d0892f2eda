"""Compare the reader with the ffmpeg command on every video in a folder.

python -m benchmarks.formats VIDEOS
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

from facetell import read_frames
from facetell.engine.data.inventory import list_media


def ffmpeg_frames(path, indices):
    """How many frames the command gives, and the chosen ones."""
    output = ["-fps_mode", "passthrough", "-f", "image2pipe", "-pix_fmt", "rgb24", "-c:v", "ppm", "-"]
    count, chosen = 0, []
    with subprocess.Popen(["ffmpeg", "-v", "quiet", "-i", path.absolute(), *output], stdout=subprocess.PIPE) as ffmpeg:
        while ffmpeg.stdout.readline():
            width, height = map(int, ffmpeg.stdout.readline().split())
            ffmpeg.stdout.readline()
            pixels = np.frombuffer(ffmpeg.stdout.read(width * height * 3), np.uint8).reshape(height, width, 3)
            if count in indices:
                chosen.append(pixels)
            count += 1
    return count, np.array(chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    paths = list_media(parser.parse_args().videos)
    matches = 0
    for path in paths:
        frames = read_frames(path, 12)
        count, expected = ffmpeg_frames(path, frames.indices)
        spaced = np.array_equal(frames.indices, np.linspace(0, count - 1, min(12, count)).astype(int))
        error = np.inf
        if spaced and expected.shape == frames.pixels.shape:
            error = np.abs(expected.astype(np.int16) - frames.pixels).mean(axis=(1, 2, 3)).max()
        matches += error == 0
        print(f"{path.name:42} {count:4} frames  worst frame's mean difference {error:.3f}")
    print(f"{matches} of {len(paths)} match in every pixel")
    sys.exit(int(matches < len(paths)))


if __name__ == "__main__":
    main()
