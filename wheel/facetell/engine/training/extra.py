"""Data sets beyond the first. Some join its folds, and extra ones are never held out, so that the folds stay."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from facetell import ranks
from facetell.engine.data.folds import EXTRA_FOLDER, write_folds
from facetell.engine.data.groups import THUMBNAILS_FILE, find_overlap, join_groups, save_thumbnails
from facetell.engine.task import Task
from facetell.errors import FacetellError, named

log = logging.getLogger(__name__)


def extra_rows(task: Task, sources: Sequence[Path], folder: Path, after: int) -> pd.DataFrame:
    """The usable items of all the sets. Their `data_set` numbers follow `after`."""
    tables = []
    for number, source in enumerate(sources, 1):
        tables.append(_rows(task, source, folder, f"extra{number}").assign(data_set=after + number))
        log.info("%s adds %d item(s), which are never held out", source, len(tables[-1]))
    return pd.concat(tables, ignore_index=True)


def joined(task: Task, table: pd.DataFrame, sources: Sequence[Path], folder: Path) -> pd.DataFrame:
    """One table to make folds of. Groups of two sets are merged if they share a scene or a stated name."""
    for number, source in enumerate(sources, 1):
        rows = _rows(task, source, folder, name := f"data{number + 1}").assign(data_set=number)
        if (repeated := rows.loc[rows["path"].isin(table["path"]), "path"]).any():
            raise FacetellError(f"{source}: {repeated.iloc[0]} is in an earlier data set too")
        log.info("%s adds %d item(s), as %s/", source, len(rows), name)
        rows["group"] = rows["group"].where(rows["stated_group"] != "", f"{name}/" + rows["group"])
        nearest = find_overlap(rows, table)["nearest"] if "thumbnails" in table else pd.Series("", rows.index)
        ties = pd.concat([table["id"], nearest.where(nearest != "", rows["id"])])
        rows.loc[nearest != "", "grouped_by"] = "a scene that another data set shares"
        table = pd.concat([table, rows], ignore_index=True)
        table["group"] = join_groups(table["group"], ties)
    if not sources:
        return table
    stated = table.get("stated_fold", pd.Series("", table.index)).fillna("")
    if (stated == "").any() and (stated != "").any():
        raise FacetellError("some of the data sets state folds, and some do not. Give the others with --extra")
    return table.assign(stated_fold=stated).drop(columns="fold_order", errors="ignore")


def _rows(task: Task, source: Path, folder: Path, name: str) -> pd.DataFrame:
    table = task.extra_data(source, folder / f"cache-{name}")
    return table.assign(**{column: f"{name}/" + table[column] for column in ("id", "original") if column in table})


def record(folder: Path, tables: Sequence[pd.DataFrame | None]) -> None:
    """List what a run learns beside its own data, so that validation can refuse to score it."""
    if (known := [table for table in tables if table is not None and "thumbnails" in table]) and ranks.is_leader():
        rows = pd.concat(known, ignore_index=True)
        write_folds(folder / EXTRA_FOLDER, rows.assign(fold=-1), ())
        save_thumbnails(folder / EXTRA_FOLDER / THUMBNAILS_FILE, rows)


def without_leaks(rows: pd.DataFrame, held_out: pd.DataFrame) -> pd.DataFrame:
    """Leave out every group that shows a held-out scene, or that the data names as a held-out group."""
    if held_out.empty:
        return rows
    leaks = rows["path"].isin(held_out["path"]) | rows["stated_group"].isin(held_out["group"])
    if "thumbnails" in held_out:
        leaks |= find_overlap(rows, held_out)["nearest"] != ""
    leaks = leaks.groupby([rows["data_set"], rows["group"]]).transform("any")
    if leaks.any():
        log.warning("Leaving out %d extra item(s) like held-out ones: %s", leaks.sum(), named(rows.loc[leaks, "id"]))
    return rows[~leaks]
