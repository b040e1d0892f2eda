"""Training batches that depend on the seed, the epoch and the sample alone: not on workers, nor on a resume."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from loky.backend import get_context
from torch.utils.data import DataLoader, Dataset

from facetell.engine.task import Samples

Key = tuple[int, int]  # a sample's index, and the epoch


class _Seeded(Dataset):
    def __init__(self, samples: Samples, seed: int) -> None:
        self._samples = samples
        self._seed = seed

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        index, epoch = key
        return self._samples.draw(index, epoch, np.random.default_rng([self._seed, epoch, index]))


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


def loader(samples: Samples, keys: Iterable[list[Key]], seed: int, workers: int, pinned: bool = False) -> DataLoader:
    return DataLoader(
        _Seeded(samples, seed),
        batch_sampler=keys,
        num_workers=workers,
        pin_memory=pinned,
        persistent_workers=workers > 0,
        worker_init_fn=_use_one_thread,
        # A fork can deadlock with OpenCV's threads or CUDA, and a plain spawn would run the user's script again.
        multiprocessing_context=get_context("loky") if workers else None,
    )


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(1)
