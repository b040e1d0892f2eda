"""Work shared among the processes that `torchrun` or `accelerate launch` starts. Alone, all of this does nothing.

Every rank runs the same code on a folder that they share. A function marked "collective" must be called by all.
"""

import atexit
import os
import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from facetell.lazy import LazyModule

if TYPE_CHECKING:
    import torch
    import torch.distributed as dist
else:
    torch, dist = LazyModule("torch"), LazyModule("torch.distributed")

Value = TypeVar("Value")

_TIMEOUT = timedelta(days=7)  # one rank's share of a data set may take hours longer than another's


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_leader() -> bool:
    return count() == 1 or rank() == 0


def on_this_machine() -> tuple[int, int]:
    """This rank's number among those of its machine, and how many they are."""
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def own(items: Sequence[Value]) -> Sequence[Value]:
    """This rank's share of the items. All must pass the same items."""
    return items if count() == 1 else items[rank() :: count()]


def gathered(value: Value = None) -> list[Value]:  # type: ignore[assignment]
    """Collective: wait for every rank, and give each one's value."""
    if count() == 1:
        return [value]
    if not dist.is_initialized():
        _join()
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def merged(part: dict[Any, Value]) -> dict[Any, Value]:
    """Collective: every rank's entries."""
    return {key: value for entries in gathered(part) for key, value in entries.items()}


def _join() -> None:
    store, _, _ = next(dist.rendezvous("env://", rank(), count(), timeout=_TIMEOUT))
    store.set_timeout(_TIMEOUT)
    # torchrun's store outlives a restart, and with it the addresses of ranks that are dead.
    fresh = dist.PrefixStore(_name_this_start(store), store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, timeout=_TIMEOUT, world_size=count(), rank=rank(), store=fresh)
    atexit.register(dist.destroy_process_group)


def _name_this_start(store: Any) -> str:
    """A random name that the leader hands to each living rank. A restart count will not do: nodes disagree on it."""
    mine = secrets.token_hex(8)
    if not is_leader():
        store.set(f"asks/{rank()}", mine)
        name = str(store.get(f"told/{mine}").decode())
        store.add(f"heard/{name}", 1)
        return name
    while store.add(f"heard/{mine}", 0) < count() - 1:
        for other in range(1, count()):
            store.set(f"told/{store.get(f'asks/{other}').decode()}", mine)
        time.sleep(0.05)
    return mine
