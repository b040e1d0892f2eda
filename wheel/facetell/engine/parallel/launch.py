"""Start ranks on this machine from within Python, as a notebook must."""

import logging
import math
import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from facetell.engine.parallel.workers import Workers
from facetell.errors import FacetellError
from facetell.machine import gpu_count

_SILENCE = 3600.0  # seconds without progress, after which the ranks are taken to wait for each other


def launch(work: Callable[[], Any], count: int) -> Any:
    """Call `work` in each of `count` new processes, which are spread over the GPUs. Gives the leader's result."""
    if 0 < gpu_count() < count:
        raise FacetellError(f"{count} processes need a GPU each, and there are {gpu_count()}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    as_rank = partial(_as_rank, work, count, port, logging.getLogger("facetell").getEffectiveLevel())
    results: dict[int, Any] = {}
    with Workers(lambda _: as_rank, count, count, gpus=True) as workers:
        while workers.idle < len(workers):
            workers.collect()
        for rank in range(count):
            workers.give(rank, _SILENCE if rank == 0 else math.inf)  # only the leader shows progress
        while len(results) < count:
            for outcome in workers.collect():
                if outcome.status != "ok":  # the other ranks would wait for this one for ever
                    rank_failed = f"rank {outcome.job}: " * (outcome.status != "error")
                    raise FacetellError(rank_failed + outcome.reason)
                results[outcome.job] = outcome.value
    return results[0]


def _as_rank(work: Callable[[], Any], count: int, port: int, level: int, rank: int) -> Any:
    # Each worker sees one GPU alone, which to it is the first.
    place = {"RANK": rank, "WORLD_SIZE": count, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": count, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("facetell").setLevel(level if rank == 0 else logging.ERROR)
    return work()
