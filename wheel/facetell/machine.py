"""What this machine offers: cores, GPUs, memory and the clock."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes.util import find_library
from functools import cache
from pathlib import Path

from facetell import ranks
from facetell.lazy import LazyModule

loky, psutil, torch = map(LazyModule, ("loky", "psutil", "torch"))

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_may_use_gpu = ContextVar("may_use_gpu", default=True)


def core_count() -> int:
    """Cores that this process may use, within its container's quota and beside the machine's other ranks."""
    return max(1, int(loky.cpu_count()) // ranks.on_this_machine()[1])


def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor()


def free_memory() -> float:
    """Bytes, as this process's share beside the machine's other ranks."""
    return float(psutil.virtual_memory().available / ranks.on_this_machine()[1])


@cache
def gpu_count() -> int:
    # Importing torch takes seconds, so ask it only where there is a driver.
    if not (find_library("cuda") or find_library("nvcuda")):
        return 0
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def torch_device() -> str:
    return "cuda" if _may_use_gpu.get() and gpu_count() else "cpu"


@contextmanager
def using_gpu(allowed: bool) -> Iterator[None]:
    """Decides the `torch_device` of whatever is built inside."""
    token = _may_use_gpu.set(allowed)
    try:
        yield
    finally:
        _may_use_gpu.reset(token)


def process_start() -> float:
    """When this process began, on the clock of `time.monotonic`."""
    return time.monotonic() - (time.time() - float(psutil.Process().create_time()))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default each frame or activation is mapped, faulted in and unmapped again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@cache
def keep_torch_usable_after_fork() -> None:
    """A forked child waits for ever for its parent's OpenMP threads, unless it runs torch on one thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
