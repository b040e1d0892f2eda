"""Answer held-out raw files under every condition, through the code that answers a submission."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from facetell import __version__
from facetell.engine import journal
from facetell.engine.conditions import Condition
from facetell.engine.predictor import Predictor, usual_effort
from facetell.engine.run import Run
from facetell.engine.workers import DEFAULT_TIMEOUT, Workers
from facetell.errors import FacetellError, ItemError
from facetell.files import fingerprint, stamp
from facetell.media.images import is_picture
from facetell.progress import progress

Job = tuple[str, str, Path, int | None]  # journal key, id, path, fold
Answers = list[tuple[str, list[list[float] | None]]]  # per condition: a status, and each run's score


@dataclass(frozen=True)
class Trial:
    table: pd.DataFrame
    conditions: Sequence[Condition]
    scores: np.ndarray  # (runs, conditions, items, outputs), before shrinking. NaN where there was no answer.
    statuses: np.ndarray  # (conditions, items)


def run_trial(
    runs: Sequence[Run],
    table: pd.DataFrame,
    conditions: Sequence[Condition],
    log: Path,
    runtime: str,
    count: int | None,
) -> Trial:
    """`log` is the journal that a second attempt resumes from."""
    # Scores are kept unshrunk, so storing a new shrink factor leaves them good.
    identities = [run.with_shrink(1.0).identity for run in runs]
    described = [(condition.name, condition.repeat, [op.identity for op in condition.ops]) for condition in conditions]
    setting = fingerprint(__version__, runtime, identities, described)
    jobs: list[Job] = [
        (fingerprint(setting, row.id, row.path, row.fold, stamp(Path(row.path))), row.id, Path(row.path), row.fold)
        for row in table.itertuples()
    ]
    answers: dict[str, Answers] = journal.resume(log, {job[0] for job in jobs})
    due = [job for job in jobs if job[0] not in answers]
    with Workers(partial(_start, runs, conditions, runtime), len(due), count) as workers:
        outcomes = workers.map(due, DEFAULT_TIMEOUT * len(conditions))
        for outcome in progress("validating", len(jobs), outcomes, initial=len(answers), unit="item"):
            key, _, path, _ = outcome.job
            if outcome.status == "error":
                raise FacetellError(f"{path}: {outcome.reason}")
            answers[key] = outcome.value or [(outcome.status, [None] * len(runs))] * len(conditions)
            if outcome.status == "ok":
                journal.record(log, key, outcome.value)

    scores = np.full((len(runs), len(conditions), len(jobs), len(runs[0].members[0].reference)), np.nan)
    statuses = np.empty((len(conditions), len(jobs)), object)
    for item, job in enumerate(jobs):
        for condition, (status, by_run) in enumerate(answers[job[0]]):
            statuses[condition, item] = status
            for run, score in enumerate(by_run):
                scores[run, condition, item] = np.nan if score is None else score
    if np.isnan(scores).all():
        raise FacetellError(f"no held-out file got an answer. {jobs[0][2]}: {statuses[0, 0]}")
    return Trial(table, conditions, scores, statuses)


def _start(
    runs: Sequence[Run], conditions: Sequence[Condition], runtime: str, threads: int
) -> Callable[[Job], Answers]:
    predictor, usual = Predictor(runs, runtime, threads), usual_effort(runs)

    def answer(job: Job) -> Answers:
        _, item, path, fold = job
        answers: Answers = []
        for condition in conditions:
            effort = replace(usual, frames=condition.frames or usual.frames)
            try:
                scored = predictor.score(path, effort, damage=condition.damage(item, not is_picture(path)), fold=fold)
                answers.append(("ok", [None if score is None else score.tolist() for score in scored.by_run]))
            except ItemError as error:
                answers.append((error.status, [None] * len(runs)))
        return answers

    return answer
