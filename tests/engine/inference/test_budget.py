"""The budget, on a simulated clock and simulated workers."""

import heapq
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell.engine.data.items import Item
from facetell.engine.data.submission import SubmissionRows
from facetell.engine.inference import budget as plan
from facetell.engine.inference.predictor import Prediction
from facetell.engine.inference.results import Results
from facetell.engine.parallel.workers import Outcome
from facetell.engine.task import Effort
from tests.toy import Toy

USUAL = Effort(30, 1.0, 3)
FILES, WORKERS = 80, 2


def costs(effort):
    """Reading and the networks, in other proportions than the plan assumes."""
    return 0.1 + effort.span + 0.004 * effort.frames, 0.015 * effort.frames * effort.models


def simulate(share, seed=0, hanging=()):
    """Results by file, and the share of the budget used. `share` is of the time that the usual effort takes."""
    clock, rng = SimpleNamespace(now=0.0), np.random.default_rng(seed)
    budget = share * FILES * sum(costs(USUAL)) / WORKERS
    slowness = {Item(Path(str(number))): rng.uniform(0.5, 1.5) for number in range(FILES)}
    results = Results(Toy(), SubmissionRows(Toy.columns, [(item.path.name, item) for item in slowness]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "time", SimpleNamespace(monotonic=lambda: clock.now))
        planner, running = plan.TimeBudget(results, USUAL, budget, 300), []
        while True:
            while len(running) < WORKERS and (job := planner.next_job(WORKERS, len(running))):
                reading, networks = np.multiply(costs(job[1]), slowness[job[0]])
                outcome = Outcome(job, "ok", "", Prediction(np.array([0.9]), {}, {}, networks), reading + networks)
                if job[0].path.name in hanging:
                    outcome = Outcome(job, "timeout", "", None, planner.timeout_for(job[1]))
                heapq.heappush(running, (clock.now + outcome.seconds, job[0], outcome))
            if not running or running[0][0] - clock.now > planner.seconds_left:
                return list(results.by_item.values()), clock.now / budget
            clock.now, _, outcome = heapq.heappop(running)
            planner.record(outcome)


@given(share=st.floats(0.12, 3), seed=st.integers(0, 1000))
def test_every_file_is_answered_and_the_time_is_spent(share, seed):
    results, used = simulate(share, seed)
    assert [result.status for result in results] == ["ok"] * FILES
    assert min(0.8, 1.4 / share) < used < 1


def test_effort_follows_the_budget():
    typical = [sorted(result.effort for result in simulate(share)[0])[FILES // 2] for share in (0.15, 0.6, 1.2, 2.5)]
    assert typical[0].span < 1
    assert typical[1].models < 3
    assert typical[2:] == [USUAL, Effort(60, 1.0, 3)]


def test_hangs_do_not_take_the_other_files_time():
    results, _ = simulate(0.5, hanging=("0", "7", "70"))
    assert sum(result.status == "ok" for result in results) == FILES - 3


def test_a_file_with_no_answer_at_the_least_effort_gets_a_full_try():
    results = Results(Toy(), SubmissionRows(Toy.columns, [("a", Item(Path("a")))]))
    planner = plan.TimeBudget(results, USUAL, time.monotonic() + 3600, 300)
    planner.record(Outcome(planner.next_job(1, 0), "no_face", "", None, 0.1))
    assert planner.next_job(1, 0) == (Item(Path("a")), USUAL)


@given(frames=st.integers(1, 100), models=st.integers(1, 12))
def test_each_rung_costs_more_than_the_one_below(frames, models):
    rungs = Toy().efforts(Effort(frames, 1.0, models))
    assert Effort(frames, 1.0, models) in rungs
    assert (np.diff([sum(costs(effort)) for effort in rungs]) > 0).all()
