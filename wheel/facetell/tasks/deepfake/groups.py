"""The groups and originals of deepfake data, for a new cache and for a stored one."""

import numpy as np
import pandas as pd

from facetell.engine.data.groups import assign_groups, find_originals
from facetell.engine.folds import join_groups
from facetell.media.thumbnails import SIDE


def with_groups(table: pd.DataFrame) -> pd.DataFrame:
    """With `group` filled in, and `original` too if the data states none."""
    table = assign_groups(table)
    if (table["original"] == "").all():
        table = table.assign(original=find_originals(table, (table["target"] == 1).to_numpy()))
    return table


def states_other_groups(source: pd.DataFrame, index: pd.DataFrame) -> bool:
    """Whether the data now states groups, and others than those that a cache was made with."""
    both = index.merge(source[["id", "group"]], on="id", suffixes=("", "_now"))
    if len(both) < len(index) or (both["group_now"] == "").any():
        return False
    if "stated_group" in both:
        return bool((both["stated_group"] != both["group_now"]).any())
    families = both["original"].where(both["original"] != "", both["id"])
    pairs = both.assign(group_now=join_groups(both["group_now"], families))[["group", "group_now"]].drop_duplicates()
    return bool(len(pairs) > pairs.nunique().min())


def with_stated_groups(index: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    blank = [np.zeros((2, SIDE, SIDE, 3), np.uint8)] * len(index)
    stated = index.assign(
        group=index["id"].map(source.set_index("id")["group"]), thumbnails=index.get("thumbnails", blank)
    )
    return index.assign(**assign_groups(stated)[["group", "stated_group", "grouped_by"]])


def fold_groups(table: pd.DataFrame, folds: int) -> pd.DataFrame:
    """Grouped by DFDC's parts where there are enough of them, since actors recur within a part."""
    parts = join_groups(table["part"], table["group"])
    return table.assign(group=parts, grouped_by="DFDC's parts") if len(set(parts)) >= max(folds, 2) else table
