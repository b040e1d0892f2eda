"""What `benchmarks.features` times. Each side is a function that loads what it needs and returns the work."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import NamedTuple

import facetell
from facetell.engine.data.inventory import list_media

CHECKOUT = Path(__file__).parents[1]
VIDEOS = ("360p, 3 frames", "360p, 10 min", "1080p HEVC, 5 s", "1080p VP9, 5 s", "4K, 3 s", "1080p, ten faces, 5 s")
TINY, SMALL, LARGE, CROWD = VIDEOS[0], "360p, 10 s", VIDEOS[4], VIDEOS[5]


class Case(NamedTuple):
    input: str
    baselines: Sequence[Callable]  # the fastest counts
    python: Callable | None = None
    command: Sequence | None = None
    kernel: tuple[Path, Path] | None = None  # a run, and a folder of test files


def call(name, *arguments, needs=(), **options):
    """A public function, once the modules that it would import late are loaded."""

    def load():
        for module in needs:
            import_module(f"facetell.{module}")
        return partial(getattr(facetell, name), *arguments, **options)

    return load


def open_run(folder):
    from facetell import tasks  # late, so that a baseline which needs no run does not pay for these

    return tasks.open_run(folder)


def winner(run, work):
    """`work` takes the winner's method, loaded with the run's network."""
    return lambda: partial(work, import_module("benchmarks.baseline").Winner(open_run(run)))


def read(inputs, runs):
    def peer(name, path):
        reader = getattr(import_module("benchmarks.readers"), f"read_with_{name}")
        reader(inputs.video(TINY), 1, 0)
        return partial(reader, path, 32, 0)

    for kind in VIDEOS[:5]:
        path = inputs.video(kind)
        yield Case(kind, [partial(peer, name, path) for name in ("opencv", "torchcodec")], call("read_frames", path))


def detect(inputs, runs):
    for kind in (TINY, LARGE, CROWD):
        rgb = facetell.read_frames(inputs.video(kind), indices=[0]).pixels[0]
        yield Case(
            kind.rpartition(",")[0],
            [winner(runs.deepfake, lambda method, rgb=rgb: method.boxes(rgb))],
            lambda rgb=rgb: partial(facetell.FaceDetector("yunet").detect, rgb),
        )


def prepare(inputs, runs):
    for kind, count in ((SMALL, 1), ("1080p HEVC, 5 s", 4)):
        data = inputs.pairs(inputs.video(kind), count)
        yield Case(
            f"{count} pair(s) of {kind}",
            [winner(runs.deepfake, lambda method, data=data: method.prepare(data))],
            call("prepare", data, "cache", needs=["tasks.deepfake.prepare"]),
            ["prepare", data, "--out", "cache"],
        )


def train(inputs, runs):
    """The same whole network on single faces on both sides, with all that comes before and after the epochs."""
    task = open_run(runs.deepfake).task

    def plain(data, epochs):
        import timm

        from benchmarks.baseline import Crops, train_plainly

        network = timm.create_model(task.encoder, num_classes=1)
        return partial(train_plainly, network, Crops(data, task.size), 32, epochs)

    for count, epochs in ((256, 3), (1536, 1)):
        data, settings = inputs.crops(count), {"folds": 1, "epochs": epochs, "pretrained": False, "batch_size": 32}
        settings |= {"encoder": task.encoder, "stride": None, "pairs": False, "self_blend": 0, "augment": "light"}
        yield Case(
            f"{epochs} epoch(s) of {count:,} crops",
            [partial(plain, data, epochs)],
            call(
                "train",
                "deepfake",
                data,
                "run",
                settings=settings,
                needs=["engine.training.trainer", "tasks.deepfake.prepare", "tasks.deepfake.training"],
            ),
            ["train", "deepfake", data, "--out", "run", *(f"--set={name}={value}" for name, value in settings.items())],
        )


def validate(inputs, runs):
    options = {
        "out": "report",
        "ops": ["jpeg"],
        "repeats": 2,
        "each_op": False,
        "needs": ["engine.validation.validate"],
    }
    flags = ["--out", "report", "--op", "jpeg", "--repeats", 2, "--no-each-op"]
    for kind, count in ((SMALL, 2), ("1080p VP9, 5 s", 1)):
        data = inputs.pairs(inputs.video(kind), count)
        yield Case(
            f"{count} pair(s) of {kind}",
            [winner(runs.deepfake, lambda method, data=data: method.validate(data, repeats=2))],
            call("validate", runs.deepfake, data=data, **options),
            ["validate", runs.deepfake, "--data", data, *flags],
        )


def _answering(kind, run, source, count, inputs, baseline, kernel=False):
    """One file goes to a loaded model, as a program would send it. More go to `submit`."""
    folder = inputs.many(source, count)
    paths = list_media(folder)
    return Case(
        kind if count == 1 else f"{count:,} of {kind}",
        [partial(baseline, paths)],
        call("submit", folder, run) if count > 1 else lambda: partial(facetell.load(run).predict, paths[0]),
        ["predict", folder, "--run", run, "--out", "submission.csv"],
        (run, folder) if kernel else None,
    )


def predict(inputs, runs):
    def plain(paths):
        from benchmarks.baseline import Winner, over_videos

        return partial(over_videos, Winner(open_run(runs.deepfake)).predict, paths)

    for kind, count in (*((kind, 1) for kind in VIDEOS), (TINY, 2000)):
        yield _answering(kind, runs.deepfake, inputs.video(kind), count, inputs, plain, kind in (TINY, LARGE))


def attribution(inputs, runs):
    def plain(paths):
        from benchmarks.plain_pictures import attribute, eager

        run = open_run(runs.attribution)
        return partial(attribute, run.task, eager(run), paths)

    for name, kind, count in (("4K", LARGE, 1), ("1080p", CROWD, 200)):
        yield _answering(name, runs.attribution, inputs.photo(kind), count, inputs, plain, count > 1)


def keypoints(inputs, runs):
    def plain(paths):
        landmarker = import_module("benchmarks.plain_pictures").Landmarker(open_run(runs.keypoints))
        return lambda: [landmarker.predict(path) for path in paths]

    for name, kind, count in (("4K", LARGE, 1), ("1080p, ten faces", CROWD, 1), ("360p", TINY, 1000)):
        yield _answering(name, runs.keypoints, inputs.photo(kind), count, inputs, plain, count > 1)


def explain(inputs, runs):
    for kind in (TINY, CROWD):
        path = inputs.video(kind)
        yield Case(
            kind,
            [winner(runs.deepfake, lambda method, path=path: method.explain(path))],
            call(
                "explain", path, runs.deepfake, "page.html", needs=["tasks.deepfake.explain", "tasks.deepfake.training"]
            ),
            ["explain", path, "--run", runs.deepfake],
        )


def morph(inputs, runs):
    photos = inputs.portraits()

    def plain(size, seconds):
        from benchmarks.plain_pictures import Landmarker, morph

        return partial(morph, Landmarker(open_run(runs.keypoints)), photos, "morph.mp4", size, 25 * seconds)

    for size, seconds in ((256, 1), (1024, 6)):
        yield Case(
            f"{size} px, {seconds} s",
            [partial(plain, size, seconds)],
            call("morph", photos, runs.keypoints, "m.mp4", size=size, seconds=seconds, needs=["tasks.keypoints.morph"]),
            ["morph", *photos, "--run", runs.keypoints, "--size", size, "--seconds", seconds],
        )


def bundle(inputs, runs):
    def by_hand(count):
        pip = [sys.executable, "-m", "pip", "--quiet"]
        packages = [f"{name}=={metadata.version(name)}" for name in ("av", "cloudpickle", "loky", "onnxruntime")]
        shutil.copytree(CHECKOUT, "source", ignore=shutil.ignore_patterns(".*", "data", "build", "__pycache__"))
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "./source", "-w", "bundle"], check=True)
        for python in ("3.12", "3.13"):
            options = ["--no-deps", "--only-binary=:all:", "--python-version", python, "-d", "bundle"]
            subprocess.run([*pip, "download", *options, *packages], check=True)
        for number in range(count):
            shutil.copy(runs.deepfake / open_run(runs.deepfake).members[0].weights, f"bundle/{number}.safetensors")

    for count in (1, 10):
        yield Case(
            f"{count} model(s)",
            [lambda count=count: partial(by_hand, count)],
            call("bundle", [runs.deepfake] * count, "bundle", needs=["engine.kaggle.bundle"]),
            ["bundle", *["--run", runs.deepfake] * count, "--out", "bundle"],
        )


def start(inputs, runs):
    yield Case("--help", [lambda: partial(import_module, "benchmarks.baseline")], command=["--help"])
    clip = inputs.clips[0]
    yield Case(
        "one DFDC clip",
        [winner(runs.deepfake, lambda method: method.predict(clip))],
        command=["predict", clip, "--run", runs.deepfake],
    )


FEATURES = (read, detect, prepare, train, validate, predict, attribution, keypoints, explain, morph, bundle, start)
