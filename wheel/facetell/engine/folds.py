"""Split a table into folds that no group crosses."""

import warnings

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from facetell.engine.training import Training
from facetell.errors import FacetellError


def assign_folds(table: pd.DataFrame, training: Training, *, stratified: bool = True) -> np.ndarray:
    """A fold for each row, with classes as even as the groups allow. The same table always gets the same folds.

    With a single fold and a share held out, that share is fold 0 and the rest is fold 1.
    """
    folds = np.zeros(len(table), int)
    if not training.holds_out:
        return folds
    groups, names = pd.factorize(table["group"], sort=True)
    strata = table["target"] if stratified else pd.Series(folds)
    count = max(training.folds, 2)
    if len(names) < count or strata.value_counts().max() < count:
        raise FacetellError(
            f"{len(table)} items in {len(names)} groups are too few for {count} folds. "
            "Use fewer with --set folds=N; folds=1 with held_out=0 trains on everything"
        )
    # Shuffled here because before scikit-learn 1.8 its own shuffle undid the stratification.
    shuffled = np.random.default_rng(0).permutation(len(names))[groups]
    if training.folds == 1:
        return (shuffled >= np.clip(round(training.held_out * len(names)), 1, len(names) - 1)).astype(int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(folds, strata, shuffled)):
            folds[held_out] = fold
    return folds


def join_groups(groups: pd.Series, ties: pd.Series) -> np.ndarray:
    """Merge the groups whose items share a tie. A merged group takes the first of its names."""
    group_codes, names = pd.factorize(groups, sort=True)
    tie_codes, _ = pd.factorize(ties)
    nodes = len(names) + len(ties)
    edges = coo_array((np.ones(len(groups), bool), (group_codes, len(names) + tie_codes)), shape=(nodes, nodes))
    _, components = connected_components(edges, directed=False)
    _, first = np.unique(components, return_index=True)
    return np.asarray(names)[first[components[group_codes]]]
