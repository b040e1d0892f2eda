"""Answer held-out raw files under every condition, through the code that answers a submission."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from facetell import defaults, ranks
from facetell.engine.data.items import Item
from facetell.engine.inference.pool import model_workers
from facetell.engine.inference.predictor import Model, Predictor, default_effort
from facetell.engine.parallel.journal import Journal
from facetell.engine.run import NO_FOLD, Run
from facetell.errors import FINAL_STATUSES, FacetellError, ItemError
from facetell.files import fingerprint, stamp
from facetell.media.ops import Damage, Op, mixed
from facetell.media.pictures.formats import is_picture
from facetell.progress import progress
from facetell.version import __version__

CLEAN, MIXED = "clean", "mixed"
FRAME_COUNTS = (1, 2, 4, 8, 16)

Scores = list[list[float] | str]  # one run's for one item, by condition: its score and novelty, or a failure


@dataclass(frozen=True)
class Condition:
    """One way to test every item: a mix of some ops, or fewer frames."""

    name: str
    ops: tuple[Op, ...] = ()
    repeat: int = 0
    frames: int | None = None

    def damage(self, item: str, is_video: bool) -> Damage:
        """Seeded by the item and the repeat, so that every run is put to the same test."""
        rng = np.random.default_rng([int(fingerprint(item), 16), self.repeat])
        return mixed([op for op in self.ops if is_video or op.rewrite is None], rng)


def list_conditions(ops: Sequence[Op], repeats: int, each_op: bool, frames: int | None) -> list[Condition]:
    """Clean, then mixed. `frames` is the usual count if there are videos: fewer are tried under the first mix."""
    conditions = [Condition(CLEAN), *(Condition(MIXED, tuple(ops), repeat) for repeat in range(repeats))]
    if each_op:
        conditions += [Condition(op.name, (op,)) for op in ops]
        conditions += [
            Condition(f"{count} frames", tuple(ops), 0, count) for count in FRAME_COUNTS if count < (frames or 0)
        ]
    return conditions


class _Job(NamedTuple):
    id: str
    item: Item
    fold: int | None
    keys: dict[int, str]  # in the journal, for each run that has yet to answer


@dataclass(frozen=True)
class Evaluation:
    """Every run's score for every item under every condition."""

    table: pd.DataFrame
    conditions: Sequence[Condition]
    scores: np.ndarray  # (runs, conditions, items, outputs), before shrinking. NaN where there was no answer.
    novelty: np.ndarray  # (runs, conditions, items)
    failures: np.ndarray  # (conditions, items): the status of each failure, or ""


def evaluate(
    runs: Sequence[Run],
    table: pd.DataFrame,
    conditions: Sequence[Condition],
    journal: Path,
    runtime: str,
    count: int | None,
) -> Evaluation:
    """The journal has an entry for each run and item, so a comparison with one more run asks only that one."""
    described = [(condition.name, condition.repeat, [op.identity for op in condition.ops]) for condition in conditions]
    setting = fingerprint(__version__, runtime, default_effort(runs), described)
    identities, jobs = [run.identity for run in runs], []
    for row in table.itertuples():
        item = runs[0].task.item_of(row)
        keys = [fingerprint(setting, identity, row.id, item, row.fold, stamp(item.path)) for identity in identities]
        jobs.append(_Job(row.id, item, row.fold, dict(enumerate(keys))))

    def compute(done: Container[str]) -> Iterator[tuple[str, Scores]]:
        left = [job._replace(keys={run: key for run, key in job.keys.items() if key not in done}) for job in jobs]
        due = ranks.own([job for job in left if job.keys])
        with model_workers(partial(_start_worker, conditions), [runs], runtime, len(due), count) as workers:
            outcomes = workers.map(due, defaults.TIMEOUT * len(conditions))
            for outcome in progress("validating", len(jobs), outcomes, initial=len(jobs) - len(due), unit="item"):
                if outcome.status == "error":
                    raise FacetellError(f"{outcome.job.item.path}: {outcome.reason}")
                for run, key in outcome.job.keys.items():
                    yield key, outcome.value[run] if outcome.value else [outcome.status] * len(conditions)

    def is_final(scores: Scores) -> bool:
        return all(isinstance(score, list) or score in FINAL_STATUSES for score in scores)

    by_key = Journal(journal).complete({key for job in jobs for key in job.keys.values()}, compute, is_final)
    scores = np.full((len(runs), len(conditions), len(jobs), runs[0].members[0].outputs + 1), np.nan)
    failures = np.full((len(conditions), len(jobs)), "", object)
    for number, run in np.ndindex(len(jobs), len(runs)):
        for condition, score in enumerate(by_key[jobs[number].keys[run]]):
            (failures if isinstance(score, str) else scores[run])[condition, number] = score
    if np.isnan(scores[..., 0]).all():
        raise FacetellError(f"no held-out file got an answer. {jobs[0].item.path}: {failures[0, 0]}")
    return Evaluation(table, conditions, scores[..., :-1], scores[..., -1], failures)


def _start_worker(conditions: Sequence[Condition], predictor: Predictor) -> Callable[[_Job], dict[int, Scores]]:
    def answer(job: _Job) -> dict[int, Scores]:
        def held_it_out(model: Model) -> bool:
            return model.run in job.keys and (job.fold in (None, model.fold) or model.fold == NO_FOLD)

        scores: dict[int, Scores] = {run: [] for run in job.keys}
        is_video = not is_picture(job.item.path)
        for condition in conditions:
            effort = default_effort(predictor.runs, condition.frames)
            damage = condition.damage(job.id, is_video)
            try:
                by_run = predictor.score(job.item, effort, damage=damage, only=held_it_out).by_run
            except ItemError as error:
                by_run = dict.fromkeys(job.keys, error)
            for run, result in by_run.items():
                scores[run].append(result.status if isinstance(result, ItemError) else np.append(*result).tolist())
        return scores

    return answer
