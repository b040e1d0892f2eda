"""A model process for each GPU, which batches the pictures of all the workers. Without a GPU, one runs torch.

The parent restarts a process that dies or hangs. After a few failures it gives up, and the workers run the models.
"""

import json
import logging
import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from facetell.engine.inference.runtime import load_in_torch, load_network, reference_picture
from facetell.engine.panel import Network
from facetell.engine.parallel.workers import Workers, gpu_names
from facetell.engine.run import Member, Run
from facetell.errors import FacetellError
from facetell.files import write_json
from facetell.progress import report

log = logging.getLogger(__name__)

HANG = 60.0  # seconds for one batch
_MOST_FAILURES = 3
_POLL, _BEAT = 0.05, 0.5  # seconds
_LOST = (OSError, EOFError, AuthenticationError)


@dataclass(frozen=True)
class Servers:
    """Where the processes are. One that is up has a file in `folder`, with its address and its models."""

    folder: Path
    count: int
    key: bytes

    def listing(self, number: int) -> Path:
        return self.folder / f"{number}.json"

    @property
    def given_up(self) -> Path:
        return self.folder / "given-up"


def _name(run: Run, member: Member) -> str:
    return str(run.folder / member.weights)


# In the parent


@contextmanager
def serving(runs: Sequence[Run], runtime: str) -> Iterator[Servers]:
    count, done = len(gpu_names()) if runtime == "cuda" else 1, threading.Event()
    with TemporaryDirectory(prefix="facetell-") as folder:
        servers = Servers(Path(folder), max(count, 1), secrets.token_bytes(32))
        with Workers(
            partial(_load, runs, runtime, servers), servers.count, servers.count, gpus=runtime == "cuda"
        ) as pool:
            (supervisor := threading.Thread(target=_supervise, args=(pool, servers, done))).start()
            try:
                yield servers
            finally:
                done.set()
                supervisor.join()


def _supervise(pool: Workers, servers: Servers, done: threading.Event) -> None:
    down, failures = list(range(servers.count)), 0
    try:
        while not done.is_set():
            if len(pool) < servers.count:
                raise FacetellError("a model process cannot start again")
            while down and pool.idle:
                pool.give(down.pop(), HANG)
            for outcome in pool.collect(_POLL):
                servers.listing(outcome.job).unlink(missing_ok=True)
                if (failures := failures + 1) == _MOST_FAILURES:
                    raise FacetellError(outcome.reason)
                log.error("A model process failed, and starts again: %s", outcome.reason)
                down.append(outcome.job)
    except FacetellError as error:
        log.error("The model processes are given up, and EVERY MODEL FALLS BACK to the CPU: %s", error)
    finally:
        servers.given_up.touch()
        pool.stop()


# In a model process


def _load(runs: Sequence[Run], runtime: str, servers: Servers, threads: int) -> Callable[[int], None]:
    networks = {_name(run, member): load_in_torch(run, member, runtime) for run in runs for member in run.members}
    return partial(_serve, {name: network for name, network in networks.items() if network}, servers)


def _serve(networks: dict[str, Any], servers: Servers, number: int) -> None:
    address = None if os.name == "nt" else str(servers.folder / secrets.token_hex(4))
    connections: list[Any] = []
    with Listener(address, backlog=128, authkey=servers.key) as listener:
        threading.Thread(target=_accept, args=(listener, connections), daemon=True).start()
        write_json(servers.listing(number), {"address": listener.address, "models": list(networks)})
        while True:
            report("serving")
            for name, requests in _requests(connections).items():
                askers, pictures = zip(*requests, strict=True)
                outputs = _outputs(networks[name], np.concatenate(pictures))
                for asker, own in zip(askers, np.split(outputs, np.cumsum(list(map(len, pictures)))), strict=False):
                    with suppress(*_LOST):
                        asker.send(own)


def _accept(listener: Listener, connections: list[Connection]) -> None:
    while True:
        with suppress(*_LOST):  # a worker may be killed at any moment
            connections.append(listener.accept())


def _requests(connections: list[Any]) -> dict[str, list[tuple[Connection, np.ndarray]]]:
    """By model, all that came in while the last ones were answered."""
    requests = defaultdict(list)
    ready: Any = wait(list(connections), _POLL)
    for connection in ready:
        try:
            name, pixels = connection.recv()
            requests[name].append((connection, pixels))
        except _LOST:
            connections.remove(connection)
    return requests


def _outputs(network: Any, pixels: np.ndarray) -> np.ndarray:
    outputs = []
    for batch in np.array_split(pixels, -(-len(pixels) // network.batch_size)):
        outputs.append(network(batch))
        report("serving")
    return np.concatenate(outputs)


# In a worker


class Remote:
    """A worker's connections to the model processes, which it asks in turn."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._open: dict[int, tuple[Connection, list[str]]] = {}
        self._turn = os.getpid()
        self._thread = futures.ThreadPoolExecutor(1)

    def network(self, run: Run, member: Member, threads: int) -> Network:
        own = cache(partial(load_network, run, member, "onnx" if find_spec("onnxruntime") else "torch", threads))

        def ask(pixels: np.ndarray) -> np.ndarray:
            # The wait has its own limits, and is no fault of the file's, whose time-out it must not use up.
            future = self._thread.submit(self._ask, _name(run, member), pixels)
            while not futures.wait([future], _BEAT).done:
                report("waiting for a model")
            return own()(pixels) if (outputs := future.result()) is None else outputs

        ask(reference_picture(*run.task.shape))  # so that no file's time includes the start
        return ask

    def _ask(self, name: str, pixels: np.ndarray) -> np.ndarray | None:
        """None if no process has the model."""
        while not self._servers.given_up.exists():
            self._connect()
            if able := [number for number, (_, models) in self._open.items() if name in models]:
                self._turn += 1
                connection, _ = self._open[number := able[self._turn % len(able)]]
                try:
                    connection.send((name, pixels))
                    return np.asarray(connection.recv())
                except _LOST:
                    del self._open[number]
            elif len(self._open) == self._servers.count:
                break
            time.sleep(_POLL)
        return None

    def _connect(self) -> None:
        for number in set(range(self._servers.count)) - self._open.keys():
            with suppress(*_LOST):
                listed = json.loads(self._servers.listing(number).read_bytes())
                self._open[number] = Client(listed["address"], authkey=self._servers.key), listed["models"]
