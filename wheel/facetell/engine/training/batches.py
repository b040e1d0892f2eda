"""Training batches that depend on the seed, the epoch and the sample alone: not on workers, nor on a resume."""

import copy
import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import cloudpickle
import cv2
import numpy as np
import pandas as pd
from loky.backend import get_context
from torch.utils.data import DataLoader, Dataset, default_collate

from facetell.engine.task import Draw, Task
from facetell.engine.training.own import augmented
from facetell.media.ops import Op, training_ops

Key = tuple[int, int]  # a sample's index, and the epoch


class Samples(Dataset):
    """A task's samples of a table. Each is drawn with a generator of its own, seeded by its key."""

    def __init__(
        self,
        task: Task,
        table: pd.DataFrame,
        *,
        augment: bool,
        seed: int = 0,
        user_ops: Sequence[Op] = (),
        pipeline: Any = None,
    ) -> None:
        self._task = task
        self._rows = task.training_rows(table, augment=augment)
        self._augment = augment
        self._seed = seed
        self._whole = False
        self._pipeline = pipeline
        self._ops = training_ops(task.held_out_ops, user_ops)

    def __len__(self) -> int:
        return len(self._rows)

    def whole(self) -> "Samples":
        """The same samples, with all that inference sees of them."""
        samples = copy.copy(self)
        samples._whole = True
        return samples

    def first(self, count: int) -> list[dict[str, np.ndarray]]:
        return [self[index % len(self), index // len(self)] for index in range(count if len(self) else 0)]

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        index, epoch = key
        rng = np.random.default_rng([self._seed, epoch, index])
        sample = self._task.draw(self._rows[index], Draw(rng, epoch, self._augment, self._ops, self._whole))
        return sample if self._pipeline is None else augmented(sample, self._pipeline, rng)


def batch_count(samples: int, batch_size: int) -> int:
    return max(1, samples // batch_size)


def shuffled(samples: int, batch_size: int, seed: int, epochs: int, skip: int = 0) -> Iterator[list[Key]]:
    """Every epoch's batches, after the first `skip`. A short last batch would upset batch normalisation."""
    first_epoch, skip = divmod(skip, batch_count(samples, batch_size))
    for epoch in range(first_epoch, epochs):
        order = np.random.default_rng([seed, epoch]).permutation(samples).tolist()
        for batch in range(skip if epoch == first_epoch else 0, batch_count(samples, batch_size)):
            yield [(index, epoch) for index in order[batch * batch_size : (batch + 1) * batch_size]]


def in_order(samples: int, batch_size: int) -> list[list[Key]]:
    return [
        [(index, 0) for index in range(samples)[start : start + batch_size]] for start in range(0, samples, batch_size)
    ]


def loader(samples: Samples, keys: Iterable[list[Key]], workers: int, pinned: bool = False) -> DataLoader:
    return DataLoader(
        _ThroughFile(samples) if workers else samples,
        collate_fn=_SharedBatch if workers else None,
        batch_sampler=keys,
        num_workers=workers,
        pin_memory=pinned,
        persistent_workers=workers > 0,
        worker_init_fn=_use_one_thread,
        # A fork can deadlock with OpenCV's threads or CUDA, and a plain spawn would run the user's script again.
        multiprocessing_context=get_context("loky") if workers else None,
    )


class _ThroughFile(Dataset):
    """Sent down a pipe, the samples would hold each loader's start up until the one before it had imported torch."""

    def __init__(self, samples: Samples) -> None:
        weakref.finalize(self, (folder := TemporaryDirectory(prefix="facetell-")).cleanup)
        self._file = Path(folder.name, "samples")
        self._file.write_bytes(cloudpickle.dumps(samples))

    @cached_property
    def _samples(self) -> Samples:
        return cast(Samples, pickle.loads(self._file.read_bytes()))

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        return self._samples[key]


class _SharedBatch:
    """Arrives as a plain batch. loky's queues lack torch's way of passing tensors through shared memory."""

    def __init__(self, samples: list[dict[str, np.ndarray]]) -> None:
        self._batch = default_collate(samples)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (bytes(ForkingPickler.dumps(self._batch)),)


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(1)
