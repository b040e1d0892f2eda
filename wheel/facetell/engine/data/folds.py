"""Split a table into folds that no group crosses, and keep that split in a run's folder."""

import logging
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from facetell.engine.data.groups import THUMBNAILS_FILE, with_thumbnails
from facetell.engine.settings import Training
from facetell.errors import FacetellError, named
from facetell.files import allow_in_tables, as_text, from_text, write_csv

log = logging.getLogger(__name__)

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


def stated_folds(table: pd.DataFrame) -> np.ndarray | None:
    """The data's own folds, numbered from 0 in their order, or None if it states none. No group may cross them."""
    stated = table.get("stated_fold", pd.Series("", table.index))
    if (stated == "").any():
        return None
    numbers = pd.to_numeric(stated, errors="coerce")
    if (numbers < 0).any():
        raise FacetellError(
            f"{table.loc[numbers < 0, 'id'].iloc[0]} is in fold {numbers.min():g}. Give it a fold from 0 up"
        )
    folds = pd.Series(pd.factorize(numbers if numbers.notna().all() else stated, sort=True)[0], table.index)
    joined = (
        folds.groupby(table["group"]).transform(lambda own: own.mode()[0])
        if folds.groupby(table["group"]).nunique().max() > 1
        else folds
    )
    if (moved := joined != folds).any():
        log.warning(
            "The data's folds split copies or groups. So that nothing leaks, %d item(s) move to their group's fold: %s",
            moved.sum(),
            named(table.loc[moved, "id"]),
        )
    if joined.nunique() < folds.nunique():
        raise FacetellError("the data's folds cut across its groups. State the groups in a column, or drop the folds")
    return joined.to_numpy()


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


def trained_rows(folder: Path, groups: Collection[str]) -> pd.DataFrame | None:
    """A run's items in these groups, and its extra ones, with any thumbnails. None for a bundle, which lists none."""
    if not (folder / FOLDS_FILE).exists():
        return None
    own, *extra = (
        with_thumbnails(read_folds(place), place / THUMBNAILS_FILE)
        for place in (folder, folder / EXTRA_FOLDER)
        if place.exists()
    )
    return pd.concat([own[own["group"].isin(groups)], *extra], ignore_index=True)
