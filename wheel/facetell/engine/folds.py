"""Split a table into folds that no group crosses."""

import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from facetell.errors import FacetellError


def assign_folds(table: pd.DataFrame, count: int) -> np.ndarray:
    """A fold for each row, with classes as even as the groups allow. The same table always gets the same folds."""
    folds = np.zeros(len(table), int)
    if count == 1:
        return folds
    groups, names = pd.factorize(table["group"], sort=True)
    if len(names) < count or table["target"].value_counts().max() < count:
        raise FacetellError(
            f"{len(table)} items in {len(names)} groups are too few for {count} folds. "
            "Use fewer with --set folds=N; 1 trains on everything"
        )
    # Shuffled here because before scikit-learn 1.8 its own shuffle undid the stratification.
    shuffled = np.random.default_rng(0).permutation(len(names))[groups]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(folds, table["target"], shuffled)):
            folds[held_out] = fold
    return folds
