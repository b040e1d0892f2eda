"""Train a run: a model for each fold and seed, picking up where an earlier attempt stopped."""

import gc
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate.tracking import get_available_trackers

from facetell import defaults, ranks
from facetell.engine.data.folds import trained_rows
from facetell.engine.inference.sample import keep_sample
from facetell.engine.parallel.launch import launch
from facetell.engine.run import RUN_FILE, Run
from facetell.engine.task import TASKS, Task, with_options
from facetell.engine.training.batches import Samples
from facetell.engine.training.export import export
from facetell.engine.training.extra import extra_rows, joined, record, without_leaks
from facetell.engine.training.familiarity import sample_count, with_novelty
from facetell.engine.training.folder import open_or_create, owning, stored_run
from facetell.engine.training.initial import Initial
from facetell.engine.training.loop import Limits, fit
from facetell.engine.training.own import Own
from facetell.errors import FacetellError
from facetell.files import fingerprint
from facetell.machine import gpu_count
from facetell.media.ops import Op
from facetell.outputs import check_folder, purpose_of

log = logging.getLogger(__name__)

_EXPORT_SECONDS_PER_TENSOR = 0.03
_CURVE_SAMPLES = (64, 1000)  # held-out samples scored each epoch: enough for a curve, and cheap beside training


@dataclass(frozen=True)
class Additions:
    """Training rows beyond the table, such as pseudo-labelled ones. They differ by fold and are never held out."""

    identity: str
    rows_for: Callable[[int], pd.DataFrame]


@dataclass(frozen=True)
class Trainer:
    """The arguments of one call of `facetell.train`, which `Task.train` is given."""

    data: Path
    folder: Path
    recipe: str = defaults.RECIPE
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that the user changed
    folds: Sequence[int] = ()  # none means all
    seeds: Sequence[int] = (0,)
    ops: Sequence[Op] = ()
    deadline: float = math.inf  # on the monotonic clock
    processes: int | None = None
    extra: Sequence[Path] = ()
    initial: Initial | None = None
    own: Own = field(default_factory=Own)
    more_data: Sequence[Path] = ()  # which joins the folds

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    @property
    def identities(self) -> dict[str, str]:
        return self.own.identities() | ({"init": self.initial.identity} if self.initial else {})

    def training_data(self, task: Task) -> tuple[Any, pd.DataFrame]:
        """`Task.training_data` of the first data set, which decides the settings, with the others joined to it."""
        task, table = task.training_data(self.data, self.cache)
        return task, joined(task, table, self.more_data, self.folder)

    def train(self, task: Task, **options: Any) -> Run:
        """Check all that can be checked without reading the data, and hand over to the task."""
        if TASKS.get(task.name) is not type(task):
            raise FacetellError(f"{type(task).__name__} needs a `name` of its own, by which its runs are opened")
        task = task.with_settings(self.initial.settings(task, self.settings) if self.initial else {})
        task = task.with_settings(task.for_own_network if self.own.network else {})
        if missing := [
            name for name in self.own.trackers if isinstance(name, str) and name not in _available_trackers()
        ]:
            raise FacetellError(f"the tracker {missing[0]!r} is not installed, or is none that accelerate knows")
        if not all(0 <= seed < 2**31 for seed in self.seeds):
            raise FacetellError("seeds run from 0 to 2147483647")
        if absent := [path for path in (self.data, *self.more_data, *self.extra) if not path.exists()]:
            raise FacetellError(f"{absent[0]}: no such file or folder")
        if self.folds and self.data.is_dir() and not (purpose_of(self.data) or any(self.data.glob("*.csv"))):
            self._check_folds(task)  # at once, since only a table can state more folds
        check_folder(self.folder, "run")
        if all(value is None for value in options.values()):  # a task's own options may change its settings
            stored_run(
                self.folder, task, self.ops, ignored=(*task.inferred, "architecture", "folds"), own=self.identities
            )
        sources = [path.resolve() for path in (self.data, *self.more_data, *self.extra)]
        with owning(self.folder, task.settings(), sources, [op.identity for op in self.ops], self.identities, options):
            run: Run = with_options(task, task.train, self, **options)
        return run

    def fit(self, task: Task, table: pd.DataFrame) -> Run:
        """Train on the result of `Task.training_data`."""
        return self.in_processes(task, partial(self.fit_here, task, table))

    def in_processes(self, task: Task, work: Callable[[], Run]) -> Run:
        """Call `work` in a process for each GPU, unless this process is already one of several."""
        processes = self.processes or min(gpu_count(), task.training.batch_size // 2)
        return launch(work, processes) if processes > 1 and ranks.count() == 1 else work()

    def fit_here(self, task: Task, table: pd.DataFrame, additions: Additions | None = None) -> Run:
        """Collective: train the models that the run still lacks. They share the time equally."""
        if ranks.count() > 1 and task.training.batch_size < (least := 2 * ranks.count()):
            raise FacetellError(f"{ranks.count()} ranks share each batch, so batch_size must be at least {least}")
        task = self._with_stated_folds(task, table)
        self._check_folds(task)
        identity = additions.identity if additions else None
        extra = extra_rows(task, self.extra, self.folder, len(self.more_data)) if self.extra else None
        if extra is not None:
            identity = fingerprint(identity, extra[["id", "target", "version"]].to_numpy().tolist())
            table = table.assign(notice=" ".join(sorted({*table["notice"], *extra["notice"]} - {""})))
        run, table = open_or_create(self.folder, task, table, self.recipe, self.ops, identity, self.identities)
        inherited = self.initial and self.initial.run
        groups = {group for member in inherited.members for group in member.groups} if inherited else ()
        record(self.folder, [extra, trained_rows(inherited.folder, groups) if inherited else None])
        keep_sample(run, self.data)
        wanted = dict.fromkeys(product(self.seeds, self.folds or range(task.training.folds)))
        due = [pair for pair in wanted if pair not in {(member.seed, member.fold) for member in run.members}]
        log.info("Training %d model(s)", len(due))
        for turn, (seed, fold) in enumerate(due):
            added = [additions.rows_for(fold)] if additions else []
            if extra is not None:
                added.append(without_leaks(extra, table[(table["fold"] == fold) & task.training.holds_out]))
            run = self._fit_model(run, table, added, fold, seed, share_of_time(self.deadline, len(due) - turn))
            if torch.cuda.is_initialized():  # the next model, or a model process, needs the room
                gc.collect()
                torch.cuda.empty_cache()
        if math.isfinite(self.deadline) and (late := time.monotonic() - self.deadline) > 1:
            log.warning(
                "The budget was %.0f s too short even for preparing, a step of each model and storing them", late
            )
        return run

    def _check_folds(self, task: Task) -> None:
        if outside := [fold for fold in self.folds if fold not in range(task.training.folds)]:
            raise FacetellError(f"there is no fold {outside[0]}: folds run from 0 to {task.training.folds - 1}")

    def _with_stated_folds(self, task: Task, table: pd.DataFrame) -> Task:
        """As many folds as the data states, unless the user asks for a single model or a stored run has its own."""
        stated = table.get("stated_fold", pd.Series("", table.index))
        is_stored = (self.folder / RUN_FILE).exists() and Run.open(self.folder).ops is None
        if (stated == "").any() or task.training.folds == 1 or is_stored:
            return task
        if (count := stated.nunique()) < 2 or ("folds" in self.settings and task.training.folds != count):
            raise FacetellError(
                f"{self.data} states {count} fold(s), not {task.training.folds}. Rename its fold column to ignore it"
            )
        return task.with_settings({"folds": count})

    def _fit_model(
        self, run: Run, table: pd.DataFrame, added: list[pd.DataFrame], fold: int, seed: int, deadline: float
    ) -> Run:
        task, name = run.task, f"fold{fold}-seed{seed}"
        is_held_out = (table["fold"] == fold) & task.training.holds_out
        rows = table[~is_held_out]
        if task.classes and rows["target"].nunique() < table["target"].nunique():
            raise FacetellError(f"fold {fold} holds all of one class, leaving none to train on. Use more groups")
        samples = Samples(
            task, pd.concat([rows, *added]), augment=True, seed=seed, user_ops=self.ops, pipeline=self.own.augment
        )
        for_curve = table[is_held_out].sample(frac=1, random_state=0).head(np.clip(len(samples) // 10, *_CURVE_SAMPLES))

        torch.manual_seed(seed)
        network = self.own.built(task) if self.own.network else task.network(fresh=self.initial is None)
        if self.initial:
            member = self.initial.member(fold, table[is_held_out]) if self.initial.run else None
            self.initial.load_into(network, task.classes, member)
        model, checkpoint = task.training_model(network), run.folder / f"{name}.checkpoint.safetensors"
        deadline -= 3 + _EXPORT_SECONDS_PER_TENSOR * len(network.state_dict())
        held_out = Samples(task, for_curve, augment=False)
        fill_budget = math.isfinite(deadline) and "samples" not in self.settings
        afterwards = sample_count(network, samples)
        limits = Limits(deadline, fill_budget, afterwards)
        fit(task, model, samples, held_out, seed=seed, checkpoint=checkpoint, limits=limits, own=self.own)
        if ranks.is_leader():
            familiar = with_novelty(network, samples.whole(), afterwards)
            run = export(run, name, familiar, model, fold, seed, sorted(rows["group"].unique()))
            checkpoint.unlink()
        return ranks.gathered(run)[0]


def _available_trackers() -> list[str]:
    return ["all", *map(str, get_available_trackers())]


def share_of_time(deadline: float, parts: int) -> float:
    """The deadline for the first of `parts` jobs that share the time until `deadline` equally."""
    now = time.monotonic()
    return now + (deadline - now) / parts
