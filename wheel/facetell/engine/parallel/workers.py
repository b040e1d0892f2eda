"""A pool of worker processes in which a hang, a crash or running out of memory fails only one job."""

import gc
import logging
import math
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing import Pipe, resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.backend import resource_tracker as loky_tracker
from tqdm import tqdm

from facetell import progress, ranks
from facetell.errors import FacetellError, ItemError
from facetell.machine import core_count, free_memory, gpu_count, keep_freed_memory

log = logging.getLogger(__name__)

Handler = Callable[[Any], Any]
Start = Callable[[int], Handler]  # called once in each worker, with the number of threads that it may use

RECYCLE_AFTER = 500  # jobs: decoders leak a little on odd files
LOST = ("timeout", "crashed")  # statuses that may not be the file's fault
_MOST_GROWTH = 3e9  # bytes, past which a worker is recycled early. Sixty 4K frames take a third of it.
_START_TIMEOUT = 600.0
_START_TRIES = 3
_NEWS_EVERY = 1.0  # seconds
_TRACKERS: list[Any] = [vars(module)["_resource_tracker"] for module in (loky_tracker, resource_tracker)]
_WORKERS_PER_GPU = 6  # each holds a CUDA context there


class _Reply(NamedTuple):
    status: str
    reason: str = ""
    value: Any = None
    traceback: str = ""


@dataclass(frozen=True)
class Outcome:
    """How one job ended."""

    job: Any
    status: str  # "ok", or the kind of failure
    reason: str  # the failure, in words
    value: Any  # what the handler returned, or None
    seconds: float


@dataclass(eq=False)
class _Slot:
    """One process, in an executor of its own so that its death breaks no other job."""

    gpu: str
    executor: ProcessPoolExecutor | None = None
    future: Future | None = None
    job: Any = None  # None while it starts up
    since: float = 0.0
    heard: float = 0.0  # when the job began, or last reported progress. Its time-out counts from then.
    news: str = ""  # that report
    pipe: tuple[Connection, Connection] = field(default_factory=lambda: Pipe(duplex=False))
    timeout: float = 0.0
    jobs_done: int = 0
    failed_starts: int = 0


class Workers:
    """A context manager. Workers are started afresh, never forked, and do not run the caller's script again."""

    def __init__(
        self, start: Start, jobs: int, count: int | None = None, memory: float = 0, gpus: bool = False
    ) -> None:
        """`memory` is the bytes that each needs for its models. With `gpus` each sees one GPU, and otherwise none."""
        check_worker_count(count)
        names = gpu_names() if gpus else []
        room = min(max(1, int(free_memory() / max(memory, 1))), _WORKERS_PER_GPU * len(names) or jobs)
        count = min(jobs, count) if count else min(worker_count(jobs), room)
        self._threads = max(1, core_count() // max(count, 1))
        self._start = partial(start, self._threads)
        self._slots = [_Slot(names[number % len(names)] if names else "") for number in range(count)]
        self._ever_started = False
        self._crashes: set[str] = set()  # whose traceback has been shown

    def __enter__(self) -> Self:
        self._own_trackers = [tracker for tracker in _TRACKERS if tracker._fd is None]
        for slot in self._slots:
            self._restart(slot)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        # Starting workers starts these helper processes. They ignore Jupyter's request to stop, which then waits.
        if "ipykernel" in sys.modules:
            gc.collect()  # the executors' semaphores, which they track
            for tracker in self._own_trackers:
                tracker._stop()

    def stop(self) -> None:
        for slot in self._slots:
            _stop(slot)
            slot.executor = slot.future = None

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def idle(self) -> int:
        return sum(slot.future is None for slot in self._slots)

    @property
    def running(self) -> int:
        return sum(slot.job is not None for slot in self._slots)

    @property
    def news(self) -> str:
        """How far the long jobs are."""
        return ", ".join(slot.news for slot in self._slots if slot.job is not None and slot.news)

    def give(self, job: Any, timeout: float) -> None:
        """Hand a job to an idle worker."""
        slot = next(slot for slot in self._slots if slot.future is None)
        _submit(slot, job, timeout)

    def collect(self, longest: float = math.inf) -> list[Outcome]:
        """Wait until a job ends, a worker comes up or `longest` seconds pass."""
        busy = {slot.future: slot for slot in self._slots if slot.future}
        soonest = min((slot.heard + slot.timeout - time.monotonic() for slot in busy.values()), default=0)
        wait(busy, max(0, min(longest, soonest, _NEWS_EVERY)), FIRST_COMPLETED)
        outcomes = []
        for future, slot in busy.items():
            while slot.pipe[0].poll():
                slot.news, slot.heard = slot.pipe[0].recv(), time.monotonic()
            seconds = time.monotonic() - slot.since
            if future.done() or time.monotonic() - slot.heard >= slot.timeout:
                reply = _reply(future, slot.timeout)
                if reply.traceback and reply.reason not in self._crashes:
                    self._crashes.add(reply.reason)
                    log.error("An unforeseen error in a worker:\n%s", reply.traceback)
                outcome = Outcome(slot.job, reply.status, reply.reason, reply.value, seconds)
                slot.future = slot.job = None
                if outcome.job is None:
                    self._after_start(slot, outcome)
                    continue
                outcomes.append(outcome)
                slot.jobs_done += 1
                if outcome.status in LOST or slot.jobs_done >= RECYCLE_AFTER:
                    self._restart(slot)
        return outcomes

    def map(self, jobs: Sequence[Any], timeout: float) -> Iterator[Outcome]:
        """The outcome of every job, as they end."""
        waiting = list(reversed(jobs))
        while waiting or self.running:
            while waiting and self.idle:
                self.give(waiting.pop(), timeout)
            yield from self.collect()

    def _after_start(self, slot: _Slot, outcome: Outcome) -> None:
        if outcome.status == "ok":
            self._ever_started, slot.failed_starts = True, 0
            return
        # If any worker has started before, the set-up works, and the likely cause is a shortage of memory.
        slot.failed_starts += 1
        if (self._ever_started or outcome.status == "crashed") and slot.failed_starts < _START_TRIES:
            self._restart(slot)
        elif self._ever_started and len(self._slots) > 1:
            _stop(slot)
            self._slots.remove(slot)
        else:
            raise FacetellError(f"a worker could not start: {outcome.reason}")

    def _restart(self, slot: _Slot) -> None:
        _stop(slot)
        # Left alone, each library in each worker would take every core.
        limits = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
        environment = dict.fromkeys(limits, str(self._threads))
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(_MOST_GROWTH)
        environment["CUDA_VISIBLE_DEVICES"] = slot.gpu
        slot.executor = ProcessPoolExecutor(
            1, initializer=_set_up_worker, initargs=(self._start, os.getpid(), slot.pipe[1]), env=environment
        )
        slot.jobs_done = 0
        _submit(slot, None, _START_TIMEOUT)


def check_worker_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise FacetellError(f"workers must be at least 1, not {count}")


def worker_count(jobs: int) -> int:
    """One a core: decoding, detection and the network then overlap across files, with nothing to pass around."""
    return min(jobs, core_count())


def gpu_names() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[number] if visible else str(number) for number in range(gpu_count())]
    place, neighbours = ranks.on_this_machine()
    return names and names[place % len(names) :: neighbours]


def _submit(slot: _Slot, job: Any, timeout: float) -> None:
    assert slot.executor is not None
    slot.job, slot.timeout, slot.news = job, timeout, ""
    slot.since = slot.heard = time.monotonic()
    try:
        slot.future = slot.executor.submit(_handle, job)
    except BrokenProcessPool as error:  # it died between two jobs
        slot.future = Future()
        slot.future.set_exception(error)


def _stop(slot: _Slot) -> None:
    if slot.executor is not None:
        slot.executor.shutdown(kill_workers=True)


def _reply(future: Future, timeout: float) -> _Reply:
    if not future.done():
        return _Reply("timeout", f"no answer within {timeout:.0f} s")
    try:
        return future.result()
    except BrokenProcessPool as error:
        signal_name = re.search(r"\{(SIG\w+)", str(error))
        return _Reply("crashed", f"the worker died{f' of {signal_name[1]}' if signal_name else ''}")


# What follows runs in the workers.

_handler: Callable[[], Handler]


def _set_up_worker(start: Callable[[], Handler], parent: int, pipe: Connection) -> None:
    global _handler
    _handler = cache(start)
    progress.listeners.append(lambda news: pipe.send(news[-80:]))  # so short that a kill cannot tear it
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a worker leaks when it is stopped
    keep_freed_memory()
    with suppress(OSError):  # when memory runs out, Linux is to kill a worker and not the parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _handle(job: Any) -> _Reply:
    try:
        handler = _handler()
        if job is None:
            gc.freeze()  # what is loaded stays, and the collections below need not look at it
            return _Reply("ok")
        gc.collect()  # PyAV leaves cycles that are few in objects and large in bytes
        return _Reply("ok", value=handler(job))
    except ItemError as error:
        return _Reply(error.status, error.reason)
    except FacetellError as error:
        return _Reply("error", str(error))
    except Exception as error:
        # After an unforeseen error the process is replaced, since some, such as CUDA's, would fail every later job.
        return _Reply("crashed", traceback.format_exception_only(error)[0].strip(), None, traceback.format_exc())
