"""What an epoch is made of: each item with its original, and with the items that it may be paired with."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from facetell.tasks.deepfake.outliner import Outliner
from facetell.tasks.deepfake.settings import DeepfakeSettings

_BLENDED_EXTRA, _MOST_REPEATS = 0.1, 4  # of an extra set of real faces, against the run's own rows


class Source(NamedTuple):
    """Where one item's faces are."""

    path: str
    entry: str  # in the face cache, or nothing for a ready-made crop
    target: int


class FaceRow(NamedTuple):
    source: Source
    original: Source | None  # of a fake
    others: list[Source]  # the items of the other class, to pair with where there is no original
    weights: np.ndarray  # of each class in the loss
    self_blend: float  # the chance of a self-blend
    outliner: Outliner | None


def face_rows(task: DeepfakeSettings, table: pd.DataFrame, augmented: bool) -> list[FaceRow]:
    """The rows of each data set.

    Faces are paired within their set, so that the look of a set says nothing of the label. A set of real faces alone
    is therefore paired with self-blends, and is repeated to make that a fair share of an epoch.
    """
    if table.empty:
        return []
    sets = table.get("data_set", pd.Series(0, table.index)).fillna(0)
    own, *extras = (_rows_of_set(task, part, augmented) for _, part in table.groupby(sets))
    rows = list(own)
    for extra in extras:
        target = extra[0].source.target
        if extra[0].others:
            rows += extra
        elif target == 0:
            repeats = int(np.clip(round(_BLENDED_EXTRA * len(own) / len(extra)), 1, _MOST_REPEATS))
            rows += [
                row._replace(weights=np.ones(2), self_blend=0.5, outliner=own[0].outliner) for row in extra
            ] * repeats
        else:
            sources = dict.fromkeys(source for row in own for source in (row.source, row.original) if source)
            others = [source for source in sources if source.target != target]
            rows += [row._replace(others=others, weights=own[0].weights) for row in extra]
    return rows


def _rows_of_set(task: DeepfakeSettings, table: pd.DataFrame, augmented: bool) -> list[FaceRow]:
    """A row for each item. With pairs, an original has none of its own, since it comes with each of its fakes."""
    sources = dict(zip(table["id"], map(Source._make, table[["path", "entry", "target"]].to_numpy()), strict=True))
    by_class = [[source for source in sources.values() if source.target == target] for target in (0, 1)]
    blended, (real, fake) = task.self_blend * augmented, map(len, by_class)
    sizes = np.array([real * (1 - blended), fake + real * blended])
    # Both classes weigh the same in all, and no sample is thrown away to that end.
    weights = len(table) / np.maximum(sizes * np.count_nonzero(sizes), 1e-9)
    if task.pairs and augmented:
        table, weights = table[~table["id"].isin(table["original"]) | (table["target"] == 1)], np.ones(2)
    outliner = next(iter(table.get("outliner", pd.Series()).dropna()), None)
    originals = {name: source for name, source in sources.items() if source.target == 0}
    return [
        FaceRow(sources[name], originals.get(original), by_class[1 - target], weights, task.self_blend, outliner)
        for name, original, target in table[["id", "original", "target"]].to_numpy()
    ]
