"""Share a time budget out among the files of a submission."""

import heapq
import math
import time
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facetell.engine.data.items import Item
from facetell.engine.inference.results import Result, Results
from facetell.engine.parallel.workers import LOST, Outcome
from facetell.engine.task import Effort, Task
from facetell.errors import MissingError, UnreadableError
from facetell.media.faces.people import LONGEST_GAP

_PLANNED_SHARE = 0.9  # of the time left. What is saved goes to later files.
_SLOWEST_FILE = 2.5  # times the average: a file this slow must still end before the deadline
_SECONDS_TO_FINISH_A_ROW = 5e-5  # to revise the answers and to write every file
_SURELY_STUCK = 10  # times the expected time
_DECAY = 0.9  # per file, so that the estimate follows a machine that slows down


class Job(NamedTuple):
    item: Item
    effort: Effort


class CostModel:
    """Seconds per file, as a rate for reading plus a rate for the networks, each learned from finished files."""

    def __init__(self, task: Task, default: Effort) -> None:
        self._task = task
        self._efforts = task.efforts(default)
        self._seconds, self._work = np.zeros(2), np.zeros(2)

    def observe(self, effort: Effort, seconds: float, network_seconds: float) -> None:
        self._seconds = _DECAY * self._seconds + (seconds - network_seconds, network_seconds)
        self._work = _DECAY * self._work + self._work_of(effort)

    def expected(self, effort: Effort) -> float | None:
        return float(self._seconds / self._work @ self._work_of(effort)) if self._work[0] else None

    def affordable(self, seconds: float) -> Effort:
        """The most effort that fits, or the least there is."""
        fitting = [
            effort for effort in self._efforts if (cost := self.expected(effort)) is not None and cost <= seconds
        ]
        return max(fitting, default=self._efforts[0])

    def _work_of(self, effort: Effort) -> tuple[float, float]:
        return self._task.reading_cost(effort), effort.frames * effort.models


class TimeBudget:
    """Which file comes next, and with how much effort.

    Every file gets one answer first, from a number of frames that does not follow its length. Time that is left goes
    to those that got less than the default effort, and then to long videos of which stretches went unseen.
    """

    def __init__(self, results: Results, default: Effort, deadline: float, timeout: float) -> None:
        self._results = results
        self._thorough = default
        self._default = default if math.isinf(deadline) else replace(default, follows_length=False)
        self._timeout = timeout
        self._costs = CostModel(results.task, self._default)
        # Enough to stop the workers, write the files and, in a kernel, save the notebook.
        reserve = min(max(0.6, 0.02 * (deadline - time.monotonic())), 300)
        self._stop_at = deadline - reserve - _SECONDS_TO_FINISH_A_ROW * len(results.rows.items)
        self._unanswered = deque(item for item in results.own_items if item not in results.by_item)
        self._low_effort: list[tuple[bool, Effort, int, Item]] = []  # a heap: failures first, then the least effort
        self._redone: set[Item] = set()
        self._with_gaps: dict[Item, float] = {}  # the longest in each
        for item in filter(results.by_item.__contains__, results.own_items):
            self._note_if_low_effort(item, results.by_item[item])
            self._note_gaps(item, results.by_item[item])

    @property
    def seconds_left(self) -> float:
        return self._stop_at - time.monotonic()

    @property
    def most_jobs(self) -> int:
        return len(self._unanswered) + len(self._low_effort) + len(self._with_gaps)

    def next_job(self, workers: int, running: int) -> Job | None:
        if self._unanswered:
            turns = (len(self._unanswered) + running / 2) / workers
            return Job(self._unanswered.popleft(), self._effort(turns))
        if self._low_effort:
            _, spent, _, item = self._low_effort[0]
            effort = self._effort(len(self._low_effort) / workers)
            if self._costs.expected(effort) is None and not running:  # nothing is measured, and no answer is at risk
                effort = self._default
            elif effort <= spent:  # there is not enough time for all of them, so the worst come first
                effort = min(self._effort(1), self._default)
            if effort > spent:
                heapq.heappop(self._low_effort)
                self._redone.add(item)
                self._with_gaps.pop(item, None)
                return Job(item, effort)
        elif self._with_gaps:
            del self._with_gaps[item := min(self._with_gaps, key=self._with_gaps.__getitem__)]  # the shortest video
            return Job(item, self._thorough)
        return None

    def timeout_for(self, effort: Effort) -> float:
        """Under a budget, a file that hangs must not use up the others' time."""
        if effort.follows_length:  # every file has had its turn
            return self._timeout
        expected = self._costs.expected(effort) or 0
        return min(self._timeout, max(_SURELY_STUCK * expected, self.seconds_left / 10, 3))

    def record(self, outcome: Outcome) -> None:
        item, effort = outcome.job
        result = Result(outcome.status, outcome.reason, effort=effort, seconds=outcome.seconds)
        if prediction := outcome.value:
            found = {name: getattr(prediction, name) for name in ("counts", "novelty", "evidence")}
            result = replace(result, score=prediction.score.tolist(), **found)
            if not effort.follows_length:
                self._costs.observe(effort, outcome.seconds, prediction.network_seconds)
        self._results.record(item, result)
        self._note_gaps(item, result)
        if item not in self._redone:
            self._note_if_low_effort(item, result)

    def _effort(self, turns: float) -> Effort:
        """What each worker can afford for each of `turns` more files."""
        if math.isinf(self._stop_at):
            return self._default
        return self._costs.affordable(_PLANNED_SHARE * self.seconds_left / max(turns, _SLOWEST_FILE))

    def _note_if_low_effort(self, item: Item, result: Result) -> None:
        hopeless = result.status in (UnreadableError.status, MissingError.status, *LOST)
        if result.effort and result.effort < self._default and not (hopeless or result.effort.follows_length):
            heapq.heappush(self._low_effort, (result.status == "ok", result.effort, id(item), item))

    def _note_gaps(self, item: Item, result: Result) -> None:
        gap = result.counts.get("longest_gap", 0)
        if gap > LONGEST_GAP and self._thorough.follows_length and result.effort and not result.effort.follows_length:
            self._with_gaps[item] = gap
