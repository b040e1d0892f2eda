"""A task with no faces in it, for testing the engine. An item is a text file: a gray level, or a way to fail."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facetell import Classifier
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import find_items
from facetell.engine.settings import Training
from facetell.engine.task import Task, Views
from facetell.errors import UnreadableError
from facetell.progress import report_progress
from facetell.tasks import Deepfake

LEVELS = [level for step in range(24) for level in (20 + 3 * step, 235 - 3 * step)]


@dataclass(frozen=True, kw_only=True)
class Toy(Classifier):
    name = "toy"
    classes = ("dark", "light")
    columns = ("id", "light")
    # One logit, and effort by frames, as for videos.
    outputs, details_file, largest_shrink = 1, "", 1.0
    usual_submission, positive_class = "probabilities", 1
    probabilities, answer, reading_cost = Deepfake.probabilities, Deepfake.answer, Deepfake.reading_cost
    conclude = Task.conclude

    training: Training = Training(folds=2, epochs=12, batch_size=4, learning_rate=0.1)
    size: int = 8
    dropout: float = 0.1
    frames: int = 30

    def accepts(self, path):
        return path.suffix.lower() == ".txt"

    def efforts(self, default):
        return Deepfake().efforts(default)

    def list_items(self, data, left_out=None, *, test=False):
        import pandas as pd

        rows = [(path.name, str(path), int(int(path.read_text()) > 128)) for path in sorted(data.glob("*.txt"))]
        table = pd.DataFrame(rows, columns=["id", "path", "target"])
        return table.assign(group=[f"g{row // 2}" for row in range(len(table))], version="", notice="")

    def draw(self, row, draw):
        pixels = int(Path(row.path).read_text()) + draw.rng.integers(-9, 10, (self.size, self.size, 3))
        return {"pixels": pixels.clip(0, 255).astype(np.uint8), "target": np.float32(row.target)}

    def network(self, *, fresh):
        from tests.toy_network import Network

        return Network(self.dropout)

    def loss(self, model, batch):
        from torch.nn.functional import binary_cross_entropy_with_logits

        return {"loss": binary_cross_entropy_with_logits(model(batch["pixels"])[:, 0], batch["target"])}

    def read(self, item, effort, threads, damage=None):
        path = item.path
        content = path.read_text()
        with path.with_suffix(".reads").open("a") as reads:
            reads.write(f"{os.getpid()}\n")
        for step in range(12 * (content == "slow")):
            time.sleep(0.25)
            report_progress(path.name, step, 12)
        content = content.replace("slow", "20")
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

    def viewer(self, folder):
        return lambda item: Views(np.tile(item[0], (1, self.size, self.size, 1)), {"frames": item[1].frames})


# No dropout, since each rank would drop other units. Batches do not divide in two, and accumulate.
FOR_RANKS = Toy(training=Training(folds=2, epochs=20, batch_size=5, accumulate=2, learning_rate=0.1), dropout=0)


def write_items(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(contents):
        (folder / f"{number:03}.txt").write_text(str(content))
    return folder


def train(folder, task=None, **options):
    from facetell.engine.training.trainer import Trainer

    task, data = task or Toy(), folder / "data"
    if not data.exists():
        write_items(data, LEVELS)
    return Trainer(data, folder / "run", **options).fit(task, task.list_items(data))


def submission_rows(inputs, sample):
    task = Toy()
    return task.submission_rows(find_items(inputs, task.accepts, task.listed, LeftOut()), sample, LeftOut())
