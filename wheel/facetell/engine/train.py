"""Train a run: a model for each fold and seed, picking up where an earlier attempt stopped."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from filelock import FileLock, Timeout

from facetell import ranks
from facetell.engine.data.groups import THUMBNAILS_FILE, describe_groups, save_thumbnails
from facetell.engine.export import export
from facetell.engine.fit import fit
from facetell.engine.folds import assign_folds
from facetell.engine.holdout import read_folds
from facetell.engine.run import FOLDS_FILE, LOG_FILE, RUN_FILE, Run, locked
from facetell.engine.settings import flatten
from facetell.engine.task import Task
from facetell.errors import FacetellError
from facetell.files import as_text, atomic, copy, fingerprint, sha256, write_csv
from facetell.media.ops import Op
from facetell.outputs import claim_folder

log = logging.getLogger(__name__)

_EXPORT_SECONDS_PER_TENSOR = 0.03


@dataclass(frozen=True)
class Additions:
    """Rows beyond the table, which differ by fold and are never held out."""

    identity: str
    rows_for: Callable[[int], pd.DataFrame]


def train_run(
    task: Task,
    table: pd.DataFrame,
    folder: Path,
    *,
    recipe: str,
    folds: Sequence[int],
    seeds: Sequence[int],
    own_ops: Sequence[Op],
    deadline: float,
    additions: Additions | None = None,
) -> Run:
    notice = " ".join(sorted(set(table["notice"]) - {""})) or None
    if task.training.batch_size < 2 * ranks.count() > 2:
        raise FacetellError(
            f"{ranks.count()} ranks share each batch, so batch_size must be at least {2 * ranks.count()}"
        )
    claim_folder(folder, "run")
    ops = {op.name: op.identity for op in own_ops}

    def fingerprint_of(rows: pd.DataFrame) -> str:
        listed = rows[["id", "target", "group", "fold", "version"]].to_numpy().tolist()
        return fingerprint(listed, [op.name for op in own_ops], *([additions.identity] if additions else []))

    with locked(folder):
        earlier = stored_run(folder, task, ops)
        table = _with_folds(task, table, earlier)
        if earlier and earlier.data != fingerprint_of(table):
            raise FacetellError(f"{folder} holds a run on other data, or the data changed. Choose another folder")
        run = earlier or _created(folder, task, recipe, fingerprint_of(table), notice, ops)
        columns = [name for name in ("id", "path", "target", "group", "fold", "box", "near") if name in table]
        names = {name: table[name].map(as_text) for name in ("id", "group")}
        write_csv(folder / FOLDS_FILE, columns, table[columns].assign(**names).itertuples(index=False))
        if "thumbnails" in table and ranks.is_leader():
            save_thumbnails(folder / THUMBNAILS_FILE, table)
        elif not earlier and ranks.is_leader():
            (folder / THUMBNAILS_FILE).unlink(missing_ok=True)
    run = ranks.gathered(run)[0]
    task = run.task

    done = {(member.fold, member.seed) for member in run.members}
    due = [pair for pair in dict.fromkeys((fold, seed) for seed in seeds for fold in folds) if pair not in done]
    log.info("Training %d model(s)", len(due))
    for turn, (fold, seed) in enumerate(due):
        held_out = (table["fold"] == fold) & task.training.holds_out
        rows = table[~held_out]
        if task.classes and rows["target"].nunique() < table["target"].nunique():
            raise FacetellError(f"fold {fold} holds all of one class, leaving none to train on. Use more groups")
        added = [additions.rows_for(fold)] if additions else []
        now = time.monotonic()
        share = (deadline - now) / (len(due) - turn)
        name = f"fold{fold}-seed{seed}"
        checkpoint = folder / f"{name}.checkpoint.safetensors"
        torch.manual_seed(seed)
        network = task.network(fresh=True)
        trainee = task.trainee(network)
        to_export = 3 + _EXPORT_SECONDS_PER_TENSOR * len(network.state_dict())
        on_epoch = partial(_write_log, folder / LOG_FILE, name)
        fit(
            task,
            trainee,
            pd.concat([rows, *added]),
            table[held_out],
            seed=seed,
            own_ops=own_ops,
            checkpoint=checkpoint,
            deadline=now + share - to_export,
            on_epoch=on_epoch,
        )
        if ranks.is_leader():
            run = export(run, name, network, trainee, fold, seed, sorted(rows["group"].unique()))
            checkpoint.unlink()
        run = ranks.gathered(run)[0]
    if math.isfinite(deadline) and (late := time.monotonic() - deadline) > 1:
        log.warning("The budget was %.0f s too short even for preparing, a step of each model and storing them", late)
    return run


@contextmanager
def owning(folder: Path, task: Task, own_ops: Sequence[Op], *request: object) -> Iterator[None]:
    """Hold a run's folder for these settings. Other folds of the same training may share it, and no other may."""
    claim_folder(folder, "run")
    ops = {op.name: op.identity for op in own_ops}
    prefix = f".training-{fingerprint(flatten(task), ops, request)}-"
    own = FileLock(folder / f"{prefix}{secrets.token_hex(4)}")
    with locked(folder):
        for other in folder.glob(".training-*"):
            try:
                with FileLock(other, timeout=0):  # its process has died
                    other.unlink(missing_ok=True)
            except Timeout:
                if not other.name.startswith(prefix):
                    raise FacetellError(
                        f"{folder} is being trained with other settings. Choose another folder"
                    ) from None
        own.acquire()
    try:
        yield
    finally:
        own.release()
        Path(own.lock_file).unlink(missing_ok=True)


def stored_run(folder: Path, task: Task, ops: dict[str, str], ignored: Collection[str] = ()) -> Run | None:
    """The run to resume, if there is one. Raises if its settings are others."""
    # A run that failed before it learned anything has nothing to protect.
    if not ((folder / RUN_FILE).exists() and any(folder.glob("*.safetensors"))):
        return None

    def task_type(name: str) -> type[Task]:
        if name != task.name:
            raise FacetellError(f"{folder} holds a run of the task {name}. Choose another folder")
        return type(task)

    earlier = Run.open(folder, task_type)
    before, now = flatten(earlier.task), flatten(task)
    # The shrink factor is fitted after training. What an older release left to its default stays that way.
    ignored = {
        "shrink",
        *ignored,
        *(name for name in task.inferred if before[name] in (None, ()) and earlier.ops is None),
    }
    changes = [
        f"{name} was {before[name]} and is now {now[name]}"
        for name in now
        if now[name] != before[name] and name not in ignored
    ]
    changes += [
        f"the op {name} was edited"
        for name, identity in (earlier.ops or {}).items()
        if ops.get(name, identity) != identity
    ]
    if changes:
        raise FacetellError(f"{folder} holds a run with other settings ({', '.join(changes)}). Choose another folder")
    return earlier


def _with_folds(task: Task, table: pd.DataFrame, earlier: Run | None) -> pd.DataFrame:
    """A stored run keeps its groups and folds, however they would be inferred today, unless the data states others."""
    if earlier and (earlier.folder / FOLDS_FILE).exists():
        stored = table[["id"]].merge(read_folds(earlier)[["id", "group", "fold"]], how="left").set_index(table.index)
        stated = table.get("stated_group", pd.Series("", table.index))
        agrees = (stated == "").all() or (earlier.ops is None and stored.groupby(stated)["group"].nunique().max() == 1)
        if agrees and stored["fold"].notna().all():
            table = table.assign(group=stored["group"], fold=stored["fold"], grouped_by="")
    describe_groups(table, task.classes)
    if "fold" in table:
        return table
    return table.assign(fold=assign_folds(table, task.training, stratified=bool(task.classes)))


def _created(folder: Path, task: Task, recipe: str, data: str, notice: str | None, ops: dict[str, str]) -> Run:
    hashes = {}
    for asset in task.assets():
        copy(asset, folder / asset.name)
        hashes[asset.name] = sha256(asset)
    run = Run(folder.absolute(), task, recipe, data, (), hashes, notice, ops)
    run.save()
    return run


def _write_log(path: Path, model: str, history: list[dict[str, float]]) -> None:
    curves = pd.DataFrame([{"model": model, **row} for row in history])
    with locked(path.parent), atomic(path) as scratch:
        if path.exists():
            earlier = pd.read_csv(path)
            curves = pd.concat([earlier[earlier["model"] != model], curves])
        curves.to_csv(scratch, index=False, float_format="%.6g")
