"""Split a table into folds that no group crosses, and keep that split in a run's folder."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from facetell.engine.settings import Training
from facetell.errors import FacetellError
from facetell.files import allow_in_tables, as_text, from_text, write_csv

FOLDS_FILE = "folds.csv"
EXTRA_FOLDER = "extra"  # of a run, with the same files for its extra data


def assign_folds(table: pd.DataFrame, training: Training, *, stratified: bool = True) -> np.ndarray:
    """A fold for each row, with classes as even as the groups allow. The same table always gets the same folds.

    With a single fold and a share held out, that share is fold 0 and the rest is fold 1. A `fold_order` column
    numbers the groups from 0, for a data set whose custom is to hold out certain ones first.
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
    order = np.asarray(table.get("fold_order", np.random.default_rng(0).permutation(len(names))[groups]))
    if training.folds == 1:
        return (order >= np.clip(round(training.held_out * len(names)), 1, len(names) - 1)).astype(int)
    if "fold_order" in table:
        return order * count // len(names)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, held_out) in enumerate(StratifiedGroupKFold(count).split(folds, strata, order)):
            folds[held_out] = fold
    return folds


def write_folds(folder: Path, table: pd.DataFrame, extra_columns: Sequence[str]) -> None:
    columns = ["id", "path", "target", "group", "fold", *extra_columns]
    names = {name: table[name].map(as_text) for name in ("id", "group")}
    write_csv(folder / FOLDS_FILE, columns, table[columns].assign(**names).itertuples(index=False))


def read_folds(folder: Path) -> pd.DataFrame:
    if not (file := folder / FOLDS_FILE).exists():
        raise FacetellError(f"{file}: missing. Validate the run that was trained, not its bundle")
    allow_in_tables(file.read_text("utf-8", "surrogateescape"))
    texts = dict.fromkeys(("id", "path", "group"), str)
    table = pd.read_csv(file, dtype=texts, keep_default_na=False, encoding_errors="surrogateescape")
    return table.assign(id=table["id"].map(from_text), group=table["group"].map(from_text))
