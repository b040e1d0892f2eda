"""Intervals from resampling whole groups."""

from collections.abc import Iterator, Sequence

import numpy as np

RESAMPLES = 500


def resampling_weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    """A weight for each item: all ones, and then those of each resample.

    The resamples depend on the groups alone, so two results can be subtracted one by one for a paired interval.
    """
    # Frames of one video err together, so resampling single items would give intervals that are far too narrow.
    count, rng = groups.max() + 1, np.random.default_rng(0)
    yield np.ones(len(groups))
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(count, size=count), minlength=count)[groups].astype(float)


def with_intervals(draws: np.ndarray, metrics: Sequence[str]) -> dict[str, float]:
    """Each metric with the ends of its 95% interval, from its value under each of `resampling_weights`."""
    summary: dict[str, float] = {}
    for name, values in zip(metrics, draws.T, strict=True):
        defined = values[1:][np.isfinite(values[1:])]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        summary |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return summary
