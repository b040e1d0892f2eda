"""What the benchmarks share: a set of clips, and a watch on a command's time and memory."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from facetell.engine.data.inventory import list_media

FRAMES = 32


def linked(folder, sources, count):
    """A folder of `count` links, going round the sources as often as it takes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, source in enumerate(islice(cycle(sources), count)):
        (folder / f"{number:05}{source.suffix}").symlink_to(source.absolute())
    return folder


@contextmanager
def repeated(folder, count):
    """`count` files in a scratch folder: links to a folder's videos."""
    with tempfile.TemporaryDirectory() as scratch:
        yield sorted(linked(Path(scratch, "clips"), list_media(folder), count).iterdir())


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
