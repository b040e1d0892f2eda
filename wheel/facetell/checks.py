"""Try each device and runtime of this machine on a small job whose right answer is known."""

from __future__ import annotations

import logging
import platform
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image

from facetell import tasks
from facetell.engine.inference.runtime import load_checked, reference_picture
from facetell.engine.inference.submit import submit
from facetell.engine.parallel.workers import Workers
from facetell.engine.run import LOG_FILE, Run
from facetell.engine.training.trainer import Trainer
from facetell.errors import FacetellError
from facetell.machine import core_count, gpu_count, processor_name
from facetell.media.faces.detector import FaceDetector
from facetell.media.pictures.portrait import FACE, portrait
from facetell.media.video.encode import write_video
from facetell.media.video.reader import read_frames

_PACKAGES = ("facetell", "torch", "timm", "onnxruntime", "av", "numpy", "accelerate")
_PICTURES, _EPOCHS = 32, 10
_SETTINGS = {"pretrained": False, "crops": 0, "test_ops": 0, "mix": 0, "ema": 0, "folds": 1, "epochs": _EPOCHS}
_TIMEOUT = 120.0  # seconds without progress
_MOST_DIFFERENCE = 0.02  # in a probability


class Outcome(NamedTuple):
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Report:
    """What `facetell.check` found. Printed, it suits a bug report, and names no file or user.

    >>> facetell.check().passed
    """

    machine: list[str]
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    def __str__(self) -> str:
        lines = [f"{'ok' if passed else 'FAILED':7}{name:20}{detail}" for name, passed, detail in self.outcomes]
        return "\n".join([*self.machine, "", *lines])


def check() -> Report:
    outcomes: list[Outcome] = []
    with TemporaryDirectory(prefix="facetell-") as scratch:

        def attempt(name: str, work: Callable[..., str], *arguments: Any) -> bool:
            try:
                outcomes.append(Outcome(name, True, work(*arguments)))
            except Exception as error:  # whatever it is, it is the finding
                outcomes.append(Outcome(name, False, f"{type(error).__name__}: {error}".replace(scratch, "")))
            return outcomes[-1].passed

        folder, trained = Path(scratch), None
        attempt("read video", _read_video, folder / "clip.mp4")
        attempt("find faces", _find_faces)
        for name, seed in ("train", 0), ("test", 1):
            _write_stripes(folder / name, seed)
        for device in ["cpu", *["cuda"] * bool(gpu_count())]:
            trained = folder / device if attempt(f"train on {device}", _train, folder, device) else trained
        answers: list[np.ndarray] = []
        for runtime in ["onnx", "torch", *["cuda"] * bool(gpu_count())] if trained else ():
            attempt(f"predict in {runtime}", _predict, trained, folder / "test", runtime, answers)
    return Report(_machine(), outcomes)


def _machine() -> list[str]:
    gpus = [torch.cuda.get_device_name(number) for number in range(gpu_count())]
    return [
        f"Python {platform.python_version()} on {platform.platform()}",
        f"{core_count()} core(s) of {processor_name()}, and {', '.join(gpus) or 'no GPU'}",
        ", ".join(f"{name} {own.version}" for name in _PACKAGES for own in list(metadata.distributions(name=name))[:1]),
    ]


def _read_video(path: Path) -> str:
    levels = np.arange(20, 220, 2)
    write_video(path, (np.full((720, 1280, 3), level, np.uint8) for level in levels))
    started, frames = time.perf_counter(), read_frames(path, 16)
    seconds = time.perf_counter() - started
    if np.abs(frames.pixels[:, 0, 0, 0] - levels[frames.indices]).max() > 3:
        raise FacetellError("the frames are not those that were written")
    return f"{len(frames)} frames of 720p in {seconds:.2f} s"


def _find_faces() -> str:
    detector, photo = FaceDetector(), portrait()
    if not (np.abs(detector.detect(photo).boxes - FACE).max(axis=1) < 50).any():
        raise FacetellError(f"{detector.name} misses the face in a portrait")
    return f"{detector.name}, {_rate(partial(detector.detect, photo)):.0f} pictures a second"


def _write_stripes(folder: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for number in range(_PICTURES):
        stripes = np.tile(rng.integers(40, 216, (160, 1, 3)), (1, 160, 1)) + rng.integers(-30, 30, (160, 160, 3))
        (place := folder / ("across", "down")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(stripes, number % 2).astype(np.uint8)).save(place / f"{number}.bmp")


def _train(folder: Path, device: str) -> str:
    """In a process of its own, which sees that device alone, and whose crash is only a finding."""

    def work(_: int) -> None:
        logging.disable(logging.WARNING)
        Trainer(folder / "train", folder / device, processes=1).train(tasks.recipe("attribution", settings=_SETTINGS))

    with Workers(lambda _: work, 1, 1, gpus=device == "cuda") as workers:
        [outcome] = workers.map([0], _TIMEOUT)
    if outcome.status != "ok":
        raise FacetellError(outcome.reason)
    curve = pd.read_csv(folder / device / LOG_FILE)
    if (accuracy := curve["accuracy"].iloc[-1]) < 0.9:
        raise FacetellError(f"it reaches an accuracy of only {accuracy:.2f} on stripes")
    return f"{_PICTURES / curve['seconds'].diff().median():.0f} pictures a second"


def _predict(folder: Path, pictures: Path, runtime: str, earlier: list[np.ndarray]) -> str:
    """First directly, where no fallback can hide a failure, and then as a submission is made."""
    run = Run.open(folder)
    network, batch = (
        load_checked(run, run.members[0], runtime, core_count()),
        reference_picture(*run.task.shape).repeat(32, 0),
    )
    rate, rows = len(batch) * _rate(partial(network, batch)), list(submit([run], [pictures], runtime=runtime).results)
    if (right := np.mean([row.item and row.answer.label == row.item.path.parent.name for row in rows])) < 0.9:
        raise FacetellError(f"only {right:.0%} of the answers are right")
    earlier.append(np.array([row.answer.chances for row in rows]))
    if (difference := np.abs(earlier[-1] - earlier[0]).max()) > _MOST_DIFFERENCE:
        raise FacetellError(f"its probabilities differ from the first runtime's by {difference:.2g}")
    return f"{rate:.0f} pictures a second" + f", within {difference:.0e} of the first" * (len(earlier) > 1)


def _rate(work: Callable[[], object]) -> float:
    return 1 / min(timeit.repeat(work, number=1, repeat=3))
