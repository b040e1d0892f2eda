"""Which items must stay in one fold, as far as their names tell."""

from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from facetell.engine.folds import join_groups
from facetell.media.images import PICTURE_SUFFIXES

_BLOCKS = 20
_MANY_FOLDERS = 5  # fewer are likely to be methods or sources, not people or videos


def originals_from_names(table: pd.DataFrame) -> list[str]:
    """For a fake named `a` or `a_b`, the one real item named `a`. Preparing checks that the pixels agree."""
    stems = _stems(table)
    real = stems[table["target"] == 0].drop_duplicates(keep=False)
    ids: dict[str, str] = dict(zip(real, table.loc[real.index, "id"], strict=True))
    return [
        (ids.get(stem) or ids.get(stem.split("_")[0], "")) if fake else ""
        for stem, fake in zip(stems, table["target"], strict=True)
    ]


def groups_from_names(table: pd.DataFrame) -> pd.Series:
    """A group per subfolder, else per video, else per series of numbered pictures such as `clip7_0012`."""
    paths = table["id"].map(PurePosixPath)
    stems = _stems(table)
    numbered = stems.str.extract(r"^(?P<series>.*?)[\W_]*(?P<number>\d+)\W*$")
    is_frame = paths.map(lambda path: path.suffix.lower() in PICTURE_SUFFIXES) & numbered["number"].notna()
    groups = numbered["series"].where(is_frame, stems)

    folders = paths.map(lambda path: path.parent.name)
    by_folder = folders.groupby(table["target"]).transform("nunique") >= _MANY_FOLDERS
    groups = folders.where(by_folder, groups)

    # A series that makes up most of its class (img0001, img0002, ...) names no video. Neighbours in it are
    # likely to be frames of one, so it is cut into blocks rather than scattered.
    series = groups.groupby([table["target"], groups])
    share = series.transform("size") / table.groupby("target")["id"].transform("size")
    to_cut = is_frame & ~by_folder & (share > 0.5)
    rank = numbered["number"].astype(float).groupby([table["target"], groups]).rank(pct=True, method="min")
    blocks = groups + "#" + np.ceil(rank.fillna(0) * _BLOCKS).astype(int).astype(str)
    groups = blocks.where(to_cut, groups)

    # The fake `000_003` belongs with the real `000`.
    source = groups.str.split("_").str[0]
    return source.where(source.isin(set(groups[table["target"] == 0])), groups)


def fold_groups(table: pd.DataFrame, folds: int) -> np.ndarray:
    """DFDC's parts where there are enough of them, since actors recur within a part. Else the table's groups."""
    parts = join_groups(table["part"], table["group"])
    return parts if len(set(parts)) >= max(folds, 2) else table["group"].to_numpy()


def _stems(table: pd.DataFrame) -> pd.Series:
    return table["id"].map(lambda name: PurePosixPath(name).stem)
