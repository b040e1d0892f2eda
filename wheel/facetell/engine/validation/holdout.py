"""Which items a run may be scored on: those that its models did not train on."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from facetell.engine.data.checks import check_files
from facetell.engine.data.folds import read_folds, trained_rows
from facetell.engine.data.groups import assign_groups, find_overlap
from facetell.engine.data.inventory import LeftOut
from facetell.engine.run import Run
from facetell.errors import FacetellError, named
from facetell.media.pictures.formats import read_start
from facetell.media.thumbnails import SIDE

log = logging.getLogger(__name__)

_STRAY_COPIES = 0.02  # public test sets repeat a few training pictures. Up to this share, they are left out.


def out_of_fold(runs: Sequence[Run]) -> pd.DataFrame:
    """The first run's items whose fold has a model in every run. A published one has held them all out."""
    if not (runs := [run for run in runs if not run.credit]):
        raise FacetellError("a published run has no held-out data of its own. Give labelled files with --data")
    table = read_folds(runs[0].folder)
    shared = set.intersection(*({member.fold for member in run.members} for run in runs))
    if not shared:
        raise FacetellError("the runs have no trained fold in common, so no item is held out of them all")
    table = table[table["fold"].isin(shared)].reset_index(drop=True)
    for run in runs:
        if not run.task.training.holds_out:
            raise FacetellError(f"{run.folder} trained on all its data. Score it on other data with --data")
        trained = read_folds(run.folder)
        for member in run.members:
            held_out = table[table["fold"] == member.fold]
            # Files are checked too, since another run may know the same items under other group names.
            seen = trained.loc[trained["group"].isin(member.groups), "path"]
            leaked = held_out[held_out["group"].isin(member.groups) | held_out["path"].isin(seen)]
            if not leaked.empty:
                raise FacetellError(
                    f"data leak: in {run.folder}, the model of fold {member.fold} "
                    f"trained on the held-out group {leaked['group'].iloc[0]!r}"
                )
    return table


def covers_out_of_fold(run: Run, table: pd.DataFrame) -> bool:
    """Whether the table has every item that the run's models held out."""
    if run.credit:
        return True
    own = read_folds(run.folder)
    return bool(own.loc[own["fold"].isin([member.fold for member in run.members]), "path"].isin(table["path"]).all())


def separate(runs: Sequence[Run], data: Path, journal: Path, left_out: LeftOut) -> pd.DataFrame:
    """Other labelled data, which every model answers. Data that a run trained on is refused, whatever its name."""
    table = _with_thumbnails(runs[0].task.list_items(data, left_out, test=True), journal)
    table = assign_groups(table).assign(fold=None)
    for run in runs:
        groups = {group for member in run.members for group in member.groups}
        if (trained := trained_rows(run.folder, groups)) is None:
            log.warning(
                "%s does not list its training files, so overlap with %s cannot be ruled out", run.folder.name, data
            )
            continue
        if "thumbnails" not in trained:
            if gone := sum(not Path(path).exists() for path in trained["path"]):
                log.warning("%d training file(s) of %s have moved, so overlap cannot be ruled out", gone, run.folder)
            trained = _with_thumbnails(trained, journal)
        overlap = find_overlap(table, trained)
        copies = table[overlap["is_copy"]]
        if len(copies) > _STRAY_COPIES * len(table):
            raise FacetellError(
                f"data leak: {run.folder} trained on {copies['path'].iloc[0]}, "
                f"as {overlap['nearest'][copies.index[0]]}. "
                f"{len(copies)} of the {len(table)} files in {data} are copies of its training files"
            )
        left_out.add(copies["id"], f"a copy of a file that {run.folder.name} trained on")
        table = table.drop(copies.index)
        if len(alike := table.loc[overlap["nearest"] != "", "id"]):
            log.warning("%s trained on the scenes of %d of these files: %s", run.folder, len(alike), named(alike))
        if same := groups.intersection(table["stated_group"]):
            log.warning("%s trained on groups named as %d of these, such as %r", run.folder, len(same), min(same))
    return table.reset_index(drop=True)


def _with_thumbnails(table: pd.DataFrame, journal: Path) -> pd.DataFrame:
    """A file that cannot be read stays, since it counts as a fallback. Noise from its bytes stands in for it."""
    found = check_files(table[["id", "path"]], journal, LeftOut()).set_index("id")["thumbnails"].to_dict()

    def stand_in(path: Path) -> np.ndarray:
        content = read_start(path, 2**20)
        noise = np.random.default_rng(zlib.crc32(content)).integers(256, size=(2, SIDE, SIDE, 3), dtype=np.uint8)
        return noise * bool(content)

    pairs = zip(table["id"], table["path"], strict=True)
    return table.assign(thumbnails=[found[name] if name in found else stand_in(Path(path)) for name, path in pairs])
