"""What the benchmarks share: a set of clips, and a watch on a command's time and memory."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import psutil

from facetell.files import list_files
from facetell.media.video import VIDEO_SUFFIXES

FRAMES = 32


@contextmanager
def repeated(folder, count):
    """`count` files in a scratch folder: links to a folder's videos, going round as often as it takes."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = []
        for number, video in zip(range(count), cycle(list_files(folder, VIDEO_SUFFIXES))):
            paths.append(Path(scratch, f"{number:05}{video.suffix}"))
            paths[-1].symlink_to(video.absolute())
        yield paths


def python(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], text=True, **options)


def watch(process):
    """Wait for a process. Returns its seconds, and samples of the resident GB of it and all its children."""
    started, samples = time.monotonic(), []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            parent = psutil.Process(process.pid)
            samples.append(sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))) / 1e9)
            process.wait(0.25)
    if process.returncode:
        raise SystemExit(f"{process.args} failed")
    return time.monotonic() - started, samples
