"""Share a time budget out among the files of a submission."""

import heapq
import math
import time
from collections import deque
from dataclasses import replace

from facetell.engine.ledger import Ledger, Result
from facetell.engine.pace import Pace
from facetell.engine.task import Effort, Item
from facetell.engine.workers import LOST, Outcome
from facetell.errors import MissingError, UnreadableError

_PLANNED_SHARE = 0.9  # of the time left. What is saved goes to later files.
_SLOWEST_FILE = 2.5  # times the average: a file this slow must still end before the deadline
_SECONDS_TO_FINISH_A_ROW = 5e-5  # to balance the classes and to write every file
_SURELY_STUCK = 10  # times the expected time


class Plan:
    """Which file comes next, and with how much effort.

    Every file gets one answer first. Time that is left after that goes to those that got less than the usual effort.
    """

    def __init__(self, ledger: Ledger, usual: Effort, deadline: float, timeout: float) -> None:
        self.ledger = ledger
        self._usual = usual
        self._timeout = timeout
        self._pace = Pace(usual)
        self._hurried = math.isfinite(deadline)
        # Enough to stop the workers, write the files and, in a kernel, save the notebook.
        reserve = min(max(0.6, 0.02 * (deadline - time.monotonic())), 300)
        self._stop_at = deadline - reserve - _SECONDS_TO_FINISH_A_ROW * len(ledger.sheet.rows)
        self._unanswered = deque(item for item in ledger.items if item not in ledger.results)
        self._skimped: list[tuple[bool, Effort, int, Item]] = []  # a heap: failures first, then the least effort
        self._redone: set[Item] = set()
        for item in filter(ledger.results.__contains__, ledger.items):
            self._note_if_skimped(item, ledger.results[item])

    @property
    def seconds_left(self) -> float:
        return self._stop_at - time.monotonic()

    @property
    def most_jobs(self) -> int:
        return len(self._unanswered) + len(self._skimped)

    def next_job(self, workers: int, running: int) -> tuple[Item, Effort] | None:
        if self._unanswered:
            turns = (len(self._unanswered) + running / 2) / workers
            return self._unanswered.popleft(), self._effort(turns)
        if self._skimped:
            _, spent, _, item = self._skimped[0]
            effort = self._effort(len(self._skimped) / workers)
            if self._pace.expected(effort) is None and not running:  # no pace to go by, and no answer to lose
                effort = self._usual
            elif effort <= spent:  # not enough for all of them, so the worst come first
                effort = min(self._effort(1), self._usual)
            if effort > spent:
                heapq.heappop(self._skimped)
                self._redone.add(item)
                return item, effort
        return None

    def timeout_for(self, effort: Effort) -> float:
        """Under a budget, a file that hangs must not take the others' time with it."""
        expected = self._pace.expected(effort) or 0
        return min(self._timeout, max(_SURELY_STUCK * expected, self.seconds_left / 10, 3))

    def record(self, outcome: Outcome) -> None:
        item, effort = outcome.job
        result = Result(outcome.status, outcome.reason, effort=effort, seconds=outcome.seconds)
        if outcome.status == "ok":
            score, counts, network_seconds = outcome.value
            result = replace(result, score=score, counts=counts)
            self._pace.observe(effort, outcome.seconds, network_seconds)
        self.ledger.record(item, result)
        if item not in self._redone:
            self._note_if_skimped(item, result)

    def _effort(self, turns: float) -> Effort:
        """What each worker can afford for each of `turns` more files."""
        if not self._hurried:
            return self._usual
        return self._pace.affordable(_PLANNED_SHARE * self.seconds_left / max(turns, _SLOWEST_FILE))

    def _note_if_skimped(self, item: Item, result: Result) -> None:
        if (
            result.effort
            and result.effort < self._usual
            and result.status not in (UnreadableError.status, MissingError.status, *LOST)
        ):
            heapq.heappush(self._skimped, (result.status == "ok", result.effort, id(item), item))
