"""A run's folder has one owner: one set of settings, and one table with its folds."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from facetell import ranks
from facetell.engine.data.folds import FOLDS_FILE, assign_folds, read_folds, stated_folds, write_folds
from facetell.engine.data.groups import THUMBNAILS_FILE, describe_groups, save_thumbnails
from facetell.engine.run import RUN_FILE, Run, locked
from facetell.engine.task import AFTER_TRAINING, Task
from facetell.errors import FacetellError
from facetell.files import copy, fingerprint, sha256
from facetell.media.ops import Op
from facetell.outputs import claim_folder


@contextmanager
def owning(folder: Path, *request: object) -> Iterator[None]:
    """Hold a run's folder while training. Another process may share it only with an equal `request`."""
    claim_folder(folder, "run")
    prefix = f".training-{fingerprint(request)}-"
    own = FileLock(folder / f"{prefix}{secrets.token_hex(4)}")
    with locked(folder):
        for other in folder.glob(".training-*"):
            try:
                with FileLock(other, timeout=0):  # its process has died
                    other.unlink(missing_ok=True)
            except Timeout:
                if not other.name.startswith(prefix):
                    raise _refusal(folder, "is being trained with other settings") from None
        own.acquire()
    try:
        yield
    finally:
        own.release()
        Path(own.lock_file).unlink(missing_ok=True)


def stored_run(
    folder: Path, task: Task, ops: Sequence[Op], ignored: Collection[str] = (), own: Mapping[str, str] | None = None
) -> Run | None:
    """The run to resume, if there is one. Raises if its settings differ, but for the `ignored` ones."""
    # A run that failed before it learned anything has nothing to protect.
    if not ((folder / RUN_FILE).exists() and any(folder.glob("*.safetensors"))):
        return None
    earlier = Run.open(folder)
    if earlier.task.name != task.name:
        raise _refusal(folder, f"holds a run of the task {earlier.task.name}")
    before, now = earlier.task.settings(), task.settings()
    # What a release before 0.4 did not infer stays unset.
    unset = [name for name in (*task.inferred, "architecture") if before[name] in (None, ()) and earlier.ops is None]
    changed = [name for name in now if now[name] != before[name] and name not in (*AFTER_TRAINING, *ignored, *unset)]
    changes = [f"{name} was {before[name]} and is now {now[name]}" for name in changed]
    changes += [
        f"the op {op.name} was edited" for op in ops if (earlier.ops or {}).get(op.name) not in (None, op.identity)
    ]
    if own is not None:
        changes += [f"its {part} differs" for part in {*own, *earlier.own} if own.get(part) != earlier.own.get(part)]
    if changes:
        raise _refusal(folder, f"holds a run with other settings ({', '.join(changes)})")
    return earlier


def open_or_create(
    folder: Path,
    task: Task,
    table: pd.DataFrame,
    recipe: str,
    ops: Sequence[Op],
    additions: str | None,
    own: dict[str, str],
) -> tuple[Run, pd.DataFrame]:
    """Collective: the run, and the table with its folds. `additions` identifies training rows beyond the table."""
    claim_folder(folder, "run")
    with locked(folder):
        earlier = stored_run(folder, task, ops, own=own)
        table = _with_folds(task, table, earlier)
        listed = table[["id", "target", "group", "fold", "version"]].to_numpy().tolist()
        data = fingerprint(listed, [op.name for op in ops], *filter(None, [additions]))
        # Releases before 0.4 identified additions otherwise. The stage before has checked the table itself.
        if earlier and earlier.data != data and not (additions and earlier.ops is None):
            raise _refusal(folder, "holds a run on other data, or the data changed")
        run = earlier or replace(_created(folder, task, recipe, data, table, ops), own=own)
        unfitted = set(AFTER_TRAINING) - {"shrink", "shift"}
        chosen = {name: value for name, value in task.settings().items() if name in unfitted}
        (run := run.with_settings({name: value for name, value in chosen.items() if value})).save()
        write_folds(folder, table, task.item_columns)
        if "thumbnails" in table and ranks.is_leader():
            save_thumbnails(folder / THUMBNAILS_FILE, table)
        elif not earlier and ranks.is_leader():
            (folder / THUMBNAILS_FILE).unlink(missing_ok=True)
    return ranks.gathered(run)[0], table


def _with_folds(task: Task, table: pd.DataFrame, earlier: Run | None) -> pd.DataFrame:
    """A stored run keeps its groups and folds, however they would be inferred today, unless the data states others."""
    if earlier and (earlier.folder / FOLDS_FILE).exists():
        stored = read_folds(earlier.folder).set_index("id").reindex(table["id"]).set_index(table.index)
        stated = table.get("stated_group", pd.Series("", table.index))
        agrees = (stated == "").all() or (earlier.ops is None and stored.groupby(stated)["group"].nunique().max() == 1)
        if agrees and stored["fold"].notna().all():
            table = table.assign(group=stored["group"], fold=stored["fold"], grouped_by="")
    describe_groups(table, task.classes)
    if "fold" in table:
        return table
    if task.training.folds > 1 and (folds := stated_folds(table)) is not None:
        return table.assign(fold=folds)
    return table.assign(fold=assign_folds(table, task.training, stratified=bool(task.classes)))


def _created(folder: Path, task: Task, recipe: str, data: str, table: pd.DataFrame, ops: Sequence[Op]) -> Run:
    notice, identities = " ".join(sorted(set(table["notice"]) - {""})), {op.name: op.identity for op in ops}
    return with_assets(Run(folder.absolute(), task, recipe, data, (), {}, notice or None, identities))


def with_assets(run: Run) -> Run:
    """Copy in the files that inference needs beside the weights."""
    for asset in (assets := run.task.assets()):
        copy(asset, run.folder / asset.name)
    return replace(run, hashes={asset.name: sha256(asset) for asset in assets})


def _refusal(folder: Path, cause: str) -> FacetellError:
    return FacetellError(f"{folder} {cause}. Choose another folder")
