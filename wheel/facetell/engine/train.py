"""Train a run: a model for each fold and seed, picking up where an earlier attempt stopped."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from facetell import ranks
from facetell.engine.export import export
from facetell.engine.fit import fit
from facetell.engine.folds import assign_folds
from facetell.engine.run import FOLDS_FILE, LOG_FILE, RUN_FILE, Run, locked
from facetell.engine.settings import flatten
from facetell.engine.task import Task
from facetell.errors import FacetellError
from facetell.files import as_text, atomic, copy, fingerprint, sha256, write_csv
from facetell.media.ops import Op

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
    if "fold" not in table:
        table = table.assign(fold=assign_folds(table, task.training, stratified=bool(task.classes)))
    listed = table[["id", "target", "group", "fold", "version"]].to_numpy().tolist()
    data = fingerprint(listed, [op.name for op in own_ops], *([additions.identity] if additions else []))
    if task.training.batch_size < 2 * ranks.count() > 2:
        raise FacetellError(
            f"{ranks.count()} ranks share each batch, so batch_size must be at least {2 * ranks.count()}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        run = _resumed(folder, task, data) or _created(folder, task, recipe, data, notice)
    run = ranks.gathered(run)[0]
    columns = [name for name in ("id", "path", "target", "group", "fold", "box", "near") if name in table]
    names = {name: table[name].map(as_text) for name in ("id", "group")}
    write_csv(folder / FOLDS_FILE, columns, table[columns].assign(**names).itertuples(index=False))

    done = {(member.fold, member.seed) for member in run.members}
    due = [pair for pair in dict.fromkeys((fold, seed) for seed in seeds for fold in folds) if pair not in done]
    log.info("Training %d model(s) on %d items in %d groups", len(due), len(table), table["group"].nunique())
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


def _resumed(folder: Path, task: Task, data: str) -> Run | None:
    # A run that failed before it learned anything has nothing to protect.
    if not ((folder / RUN_FILE).exists() and any(folder.glob("*.safetensors"))):
        return None
    earlier = Run.open(folder, lambda _: type(task))
    before, now = flatten(earlier.task), flatten(task)
    # The shrink factor plays no part in training, and is fitted afterwards.
    if changed := [name for name in now if now[name] != before.get(name) and name != "shrink"]:
        changes = ", ".join(f"{name} was {before.get(name)} and is now {now[name]}" for name in changed)
        raise FacetellError(f"{earlier.folder} holds a run with other settings ({changes}). Choose another folder")
    if earlier.data != data:
        raise FacetellError(f"{earlier.folder} holds a run on other data, or the data changed. Choose another folder")
    return earlier


def _created(folder: Path, task: Task, recipe: str, data: str, notice: str | None) -> Run:
    hashes = {}
    for asset in task.assets():
        copy(asset, folder / asset.name)
        hashes[asset.name] = sha256(asset)
    run = Run(folder.absolute(), task, recipe, data, (), hashes, notice)
    run.save()
    return run


def _write_log(path: Path, model: str, history: list[dict[str, float]]) -> None:
    curves = pd.DataFrame([{"model": model, **row} for row in history])
    with locked(path.parent), atomic(path) as scratch:
        if path.exists():
            earlier = pd.read_csv(path)
            curves = pd.concat([earlier[earlier["model"] != model], curves])
        curves.to_csv(scratch, index=False, float_format="%.6g")
