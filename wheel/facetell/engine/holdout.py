"""Which items a run may be scored on: those that its models did not train on."""

import filecmp
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from facetell.engine.run import FOLDS_FILE, Run
from facetell.errors import FacetellError
from facetell.files import from_text

log = logging.getLogger(__name__)


def out_of_fold(runs: Sequence[Run]) -> pd.DataFrame:
    """The first run's items whose fold has a model in every run."""
    table = _folds(runs[0])
    shared = set.intersection(*({member.fold for member in run.members} for run in runs))
    if not shared:
        raise FacetellError("the runs have no trained fold in common, so no item is held out of them all")
    table = table[table["fold"].isin(shared)].reset_index(drop=True)
    for run in runs:
        if not run.task.training.holds_out:
            raise FacetellError(f"{run.folder} trained on all its data. Score it on other data with --data")
        trained = _folds(run)
        for member in run.members:
            held_out = table[table["fold"] == member.fold]
            # Files are checked too, since another run may know the same items under other group names.
            seen = trained.loc[trained["group"].isin(member.groups), "path"]
            leaked = held_out[held_out["group"].isin(member.groups) | held_out["path"].isin(seen)]
            if not leaked.empty:
                raise FacetellError(
                    f"{run.folder}: the model of fold {member.fold} trained on the held-out group "
                    f"{leaked['group'].iloc[0]!r}, so its score would flatter it"
                )
    return table


def separate(runs: Sequence[Run], data: Path) -> pd.DataFrame:
    """Other labelled data, which every model answers."""
    table = runs[0].task.labelled(data)
    for run in runs:
        if not (run.folder / FOLDS_FILE).exists():
            log.warning("%s does not list its training files, so overlap with %s cannot be ruled out", run.folder, data)
            continue
        trained, groups = _folds(run), {group for member in run.members for group in member.groups}
        # By size as well as name: real/1.jpg and fake/1.jpg are two files, and every video may have a 0001.png.
        namesakes = defaultdict(list)
        for path in map(Path, trained.loc[trained["group"].isin(groups), "path"]):
            namesakes[_name_and_size(path)].append(path)
        for path in map(Path, table["path"]):
            if any(_same_content(path, namesake) for namesake in namesakes.get(_name_and_size(path), ())):
                raise FacetellError(f"{run.folder} trained on {path}, so its score would flatter it")
        if alike := groups.intersection(table["group"]):
            log.warning("%s trained on groups named as %d of these, such as %r", run.folder, len(alike), min(alike))
    return table.assign(fold=None)


def _folds(run: Run) -> pd.DataFrame:
    file = run.folder / FOLDS_FILE
    if not file.exists():
        raise FacetellError(f"{file}: missing. Validate the run that was trained, not its bundle")
    return pd.read_csv(
        file,
        dtype=dict.fromkeys(("path", "box", "near"), str),
        converters=dict.fromkeys(("id", "group"), from_text),
        keep_default_na=False,
        encoding_errors="surrogateescape",
    )


def _name_and_size(path: Path) -> tuple[str, int | None]:
    return path.name, path.stat().st_size if path.is_file() else None


def _same_content(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
