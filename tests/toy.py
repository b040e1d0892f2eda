"""A task with no faces in it, for testing the engine. An item is a text file: a gray level, or a way to fail."""

import math
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from facetell.engine.listing import read_listing
from facetell.engine.run import Run
from facetell.engine.training import STRICT, Training
from facetell.errors import UnreadableError

LEVELS = [level for step in range(24) for level in (20 + 3 * step, 235 - 3 * step)]


@dataclass(frozen=True, config=STRICT)
class Toy:
    name: ClassVar = "toy"
    classes: ClassVar = ("dark", "light")
    inferred: ClassVar = frozenset()
    columns: ClassVar = ("id", "light")
    answers_faces: ClassVar = False
    details: ClassVar = ""
    caveat: ClassVar = ""
    meaning: ClassVar = None
    sharpest: ClassVar = 1.0
    shape: ClassVar = (8, 8)

    training: Training = Training(folds=2, epochs=12, batch_size=4, learning_rate=0.1)
    size: int = 8
    dropout: float = 0.1
    frames: int = 30
    shrink: float = 1.0

    def accepts(self, path):
        return path.suffix.lower() == ".txt"

    def labelled(self, data, left_out=None):
        import pandas as pd

        rows = [(path.name, str(path), int(int(path.read_text()) > 128)) for path in sorted(data.glob("*.txt"))]
        table = pd.DataFrame(rows, columns=["id", "path", "target"])
        return table.assign(group=[f"g{row // 2}" for row in range(len(table))], version="", notice="")

    def samples(self, table, *, augment, own_ops=()):
        return Samples([int(Path(path).read_text()) for path in table["path"]], self.size)

    def network(self, *, fresh):
        from tests.toy_network import Network

        return Network(self.dropout)

    def trainee(self, network):
        return network

    def loss(self, trainee, batch):
        from torch.nn.functional import binary_cross_entropy_with_logits

        return {"loss": binary_cross_entropy_with_logits(trainee(batch["pixels"])[:, 0], batch["target"])}

    def assets(self):
        return []

    def packages(self):
        return []

    def listed(self, listing):
        return read_listing(listing, self.accepts)

    def read(self, item, effort, threads, damage=None):
        path = item.path
        content = path.read_text()
        with path.with_suffix(".reads").open("a") as reads:
            reads.write(f"{os.getpid()}\n")
        if content == "hang":
            time.sleep(1000)
        if content.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, content))
        if content == "memory":
            raise MemoryError
        if not content.isdigit():
            raise UnreadableError(path, "not a number")
        pixels = np.full((self.size, self.size, 3), int(content), np.uint8)
        return damage(pixels)[:1, :1] if damage else pixels[:1, :1], effort

    def viewer(self, assets):
        return lambda item: SimpleNamespace(
            pixels=np.tile(item[0], (1, self.size, self.size, 1)), counts={"frames": item[1].frames}
        )

    def score(self, views, network):
        return network(views.pixels)[0]

    def fallback(self, item):
        return np.zeros(1)

    def judge(self, runs, trial, *, calibrate):
        from facetell.engine.classification.findings import ClassFindings

        return ClassFindings.of(runs, trial, calibrate)

    def probabilities(self, scores):
        light = np.clip(1 / (1 + np.exp(-scores)), 1e-3, 1 - 1e-3)
        return np.concatenate([1 - light, light], axis=-1)

    def answer(self, score):
        return SimpleNamespace(cells=(round(float(self.probabilities(score)[1]), 6),), details=(), shown=())


# No dropout, since each rank would drop other units. Batches do not divide in two, and accumulate.
FOR_RANKS = Toy(Training(folds=2, epochs=20, batch_size=5, accumulate=2, learning_rate=0.1), dropout=0)


class Samples:
    def __init__(self, levels, size):
        self.levels = levels
        self.size = size

    def __len__(self):
        return len(self.levels)

    def draw(self, index, epoch, rng):
        level = self.levels[index]
        pixels = (level + rng.integers(-9, 10, (self.size, self.size, 3))).clip(0, 255).astype(np.uint8)
        return {"pixels": pixels, "target": np.float32(level > 128)}


def write_items(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(contents):
        (folder / f"{number:03}.txt").write_text(str(content))
    return folder


def train(folder, task=None, *, folds=(0, 1), seeds=(0,), deadline=math.inf, ops=()):
    from facetell.engine.train import train_run

    task, data = task or Toy(), folder / "data"
    if not data.exists():
        write_items(data, LEVELS)
    options = {"recipe": "toy", "folds": folds, "seeds": seeds, "own_ops": ops, "deadline": deadline}
    return train_run(task, task.labelled(data), folder / "run", **options)


def open_run(path):
    return Run.open(path, lambda _: Toy)
