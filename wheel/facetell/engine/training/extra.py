"""Extra data sets, which are trained on and never held out, so that a run keeps the folds that it has without them."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from facetell import ranks
from facetell.engine.data.folds import EXTRA_FOLDER, write_folds
from facetell.engine.data.groups import THUMBNAILS_FILE, find_overlap, save_thumbnails
from facetell.engine.task import Task
from facetell.errors import named

log = logging.getLogger(__name__)


def extra_rows(task: Task, sources: Sequence[Path], folder: Path) -> pd.DataFrame:
    """The usable items of all the sets. `extra` numbers each one's set from 1, and is part of its names."""
    tables = []
    for number, source in enumerate(sources, 1):
        table = task.extra_data(source, folder / f"cache-extra{number}")
        log.info("%s adds %d item(s), which are never held out", source, len(table))
        names = {name: f"extra{number}/" + table[name] for name in ("id", "original") if name in table}
        tables.append(table.assign(extra=number, **names))
    return pd.concat(tables, ignore_index=True)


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
    leaks = leaks.groupby([rows["extra"], rows["group"]]).transform("any")
    if leaks.any():
        log.warning("Leaving out %d extra item(s) like held-out ones: %s", leaks.sum(), named(rows.loc[leaks, "id"]))
    return rows[~leaks]
