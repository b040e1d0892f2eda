"""Answer held-out raw files under every condition, through the code that answers a submission."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from facetell import __version__, ranks
from facetell.engine import journal
from facetell.engine.conditions import Condition
from facetell.engine.predictor import Model, Predictor, usual_effort
from facetell.engine.run import Run
from facetell.engine.task import Item
from facetell.engine.workers import DEFAULT_TIMEOUT, Workers
from facetell.errors import FacetellError, ItemError, NoFaceError
from facetell.files import fingerprint, stamp
from facetell.media.formats import is_picture
from facetell.progress import progress

Answers = list[list[float] | str]  # one run's for one item, by condition: its score, or the status of its failure


class _Job(NamedTuple):
    id: str
    item: Item
    fold: int | None
    keys: dict[int, str]  # in the journal, for each run that has yet to answer


@dataclass(frozen=True)
class Trial:
    table: pd.DataFrame
    conditions: Sequence[Condition]
    scores: np.ndarray  # (runs, conditions, items, outputs), before shrinking. NaN where there was no answer.
    failures: np.ndarray  # (conditions, items): why not


def run_trial(
    runs: Sequence[Run],
    table: pd.DataFrame,
    conditions: Sequence[Condition],
    log: Path,
    runtime: str,
    count: int | None,
) -> Trial:
    """`log` is a journal of each run's answers. A second attempt, or a comparison with one more run, starts from it."""
    described = [(condition.name, condition.repeat, [op.identity for op in condition.ops]) for condition in conditions]
    setting = fingerprint(__version__, runtime, usual_effort(runs).frames, described)
    identities = [run.identity for run in runs]
    items = [(row.id, Item.of(row), row.fold) for row in table.itertuples()]
    keys = [[fingerprint(setting, identity, item, stamp(item[1].path)) for identity in identities] for item in items]
    answers: dict[str, Answers] = journal.resume(log, {key for own in keys for key in own})
    jobs = [
        _Job(*item, due)
        for item, own in zip(items, keys, strict=True)
        if (due := {owner: key for owner, key in enumerate(own) if key not in answers})
    ]
    jobs = list(ranks.own(jobs))
    with Workers(partial(_start, runs, conditions, runtime), len(jobs), count) as workers:
        outcomes = workers.map(jobs, DEFAULT_TIMEOUT * len(conditions))
        for outcome in progress("validating", len(items), outcomes, initial=len(items) - len(jobs), unit="item"):
            if outcome.status == "error":
                raise FacetellError(f"{outcome.job.item.path}: {outcome.reason}")
            for owner, key in outcome.job.keys.items():
                answers[key] = outcome.value[owner] if outcome.value else [outcome.status] * len(conditions)
                if all(not isinstance(answer, str) or answer == NoFaceError.status for answer in answers[key]):
                    journal.record(log, key, answers[key])
    answers |= ranks.merged({key: answers[key] for job in jobs for key in job.keys.values()})

    scores = np.full((len(runs), len(conditions), len(items), len(runs[0].members[0].reference)), np.nan)
    failures = np.full((len(conditions), len(items)), "", object)
    for item, owner in np.ndindex(len(items), len(runs)):
        for condition, answer in enumerate(answers[keys[item][owner]]):
            (failures if isinstance(answer, str) else scores[owner])[condition, item] = answer
    if np.isnan(scores).all():
        raise FacetellError(f"no held-out file got an answer. {items[0][1].path}: {failures[0, 0]}")
    return Trial(table, conditions, scores, failures)


def _start(
    runs: Sequence[Run], conditions: Sequence[Condition], runtime: str, threads: int
) -> Callable[[_Job], dict[int, Answers]]:
    predictor, usual = Predictor(runs, runtime, threads), usual_effort(runs)

    def answer(job: _Job) -> dict[int, Answers]:
        def asked(model: Model) -> bool:
            return model.owner in job.keys and job.fold in (None, model.fold)

        answers: dict[int, Answers] = {owner: [] for owner in job.keys}
        is_video = not is_picture(job.item.path)
        for condition in conditions:
            effort = replace(usual, frames=condition.frames or usual.frames)
            damage = condition.damage(job.id, is_video)
            try:
                by_run = predictor.score(job.item, effort, damage=damage, asked=asked).by_run
            except ItemError as error:
                by_run = dict.fromkeys(job.keys, error)
            for owner, result in by_run.items():
                answers[owner].append(result.status if isinstance(result, ItemError) else result.tolist())
        return answers

    return answer
