"""Share a time budget out among the files of a submission."""

import heapq
import math
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from facetell.engine.ledger import Ledger, Result
from facetell.engine.pace import Pace
from facetell.engine.task import Effort
from facetell.engine.workers import LOST, Outcome
from facetell.errors import UnreadableError

_PLANNED_SHARE = 0.9  # of the time left. What is saved goes to later files.
_SLOWEST_FILE = 2.5  # times the average: a file this slow must still end before the deadline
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
        self._stop_at = deadline - reserve
        self._unanswered = deque(path for path in ledger.files if path not in ledger.results)
        self._skimped: list[tuple[bool, Effort, Path]] = []  # a heap: failures first, then the least effort
        self._redone: set[Path] = set()
        for path, result in ledger.results.items():
            self._note_if_skimped(path, result)

    @property
    def seconds_left(self) -> float:
        return self._stop_at - time.monotonic()

    @property
    def most_jobs(self) -> int:
        return len(self._unanswered) + len(self._skimped)

    def next_job(self, workers: int, running: int) -> tuple[Path, Effort] | None:
        if self._unanswered:
            turns = (len(self._unanswered) + running / 2) / workers
            return self._unanswered.popleft(), self._effort(turns)
        if self._skimped:
            _, spent, path = self._skimped[0]
            effort = self._effort(len(self._skimped) / workers)
            if self._pace.expected(effort) is None and not running:  # no pace to go by, and no answer to lose
                effort = self._usual
            elif effort <= spent:  # not enough for all of them, so the worst come first
                effort = min(self._effort(1), self._usual)
            if effort > spent:
                heapq.heappop(self._skimped)
                self._redone.add(path)
                return path, effort
        return None

    def timeout_for(self, effort: Effort) -> float:
        """Under a budget, a file that hangs must not take the others' time with it."""
        expected = self._pace.expected(effort) or 0
        return min(self._timeout, max(_SURELY_STUCK * expected, self.seconds_left / 10, 3))

    def record(self, outcome: Outcome) -> None:
        path, effort = outcome.job
        result = Result(outcome.status, outcome.reason, effort=effort, seconds=outcome.seconds)
        if outcome.status == "ok":
            cells, counts, network_seconds = outcome.value
            result = replace(result, cells=list(cells), counts=counts)
            self._pace.observe(effort, outcome.seconds, network_seconds)
        self.ledger.record(path, result)
        if path not in self._redone:
            self._note_if_skimped(path, result)

    def _effort(self, turns: float) -> Effort:
        """What each worker can afford for each of `turns` more files."""
        if not self._hurried:
            return self._usual
        return self._pace.affordable(_PLANNED_SHARE * self.seconds_left / max(turns, _SLOWEST_FILE))

    def _note_if_skimped(self, path: Path, result: Result) -> None:
        if result.effort and result.effort < self._usual and result.status not in (UnreadableError.status, *LOST):
            heapq.heappush(self._skimped, (result.status == "ok", result.effort, path))
