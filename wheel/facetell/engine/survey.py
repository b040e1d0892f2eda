"""Open each file once before training or validation, so that a bad one is named and left out."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell import __version__, ranks
from facetell.engine import journal
from facetell.engine.data.inventory import LeftOut, kind_of
from facetell.engine.workers import DEFAULT_TIMEOUT, Workers
from facetell.errors import FacetellError, ItemError, named
from facetell.files import fingerprint, stamp, write_csv
from facetell.machine import core_count
from facetell.media.thumbnails import SIDE, read_thumbnails
from facetell.progress import progress

if TYPE_CHECKING:
    import pandas as pd

FAILURES_FILE = "failures.csv"
JOURNAL_FILE = "survey.journal"
_AT_ONCE = 1000  # pictures that the threads are given

Look = Callable[[Any], dict[str, Any]]  # a row → new columns for it, `thumbnails` among them
Failure = tuple[str, str]  # status, reason


def survey(
    table: pd.DataFrame,
    look: Look,
    log: Path,
    left_out: LeftOut,
    kept: Callable[[Any], bool] = lambda _: True,
    workers: int | None = None,
) -> pd.DataFrame:
    """Together: the rows that `look` could read, with what it saw. That is remembered until a row or its file changes.

    `kept` tells whether what `look` stored for a row is still there.
    """
    described = table.drop(columns=["group", "namesake"], errors="ignore")
    rows = [SimpleNamespace(**row) for row in described.to_dict("records")]
    keys = [fingerprint(__version__, row, getattr(look, "keywords", None), stamp(Path(row.path))) for row in rows]
    seen = journal.resume(log, {key for key, row in zip(keys, rows, strict=True) if kept(row)})
    due = ranks.own([(key, row) for key, row in zip(keys, rows, strict=True) if key not in seen])
    for key, result in progress("reading", len(due), _looked_at(list(due), look, workers), unit="file"):
        seen[key] = result
        if isinstance(result, dict):  # a failure may be mended with no change to the file, so it is not remembered
            journal.record(log, key, result)
    seen |= ranks.merged({key: seen[key] for key, _ in due})

    readable = np.array([isinstance(seen[key], dict) for key in keys], bool)
    left_out.reasons |= {rows[row].id: seen[keys[row]] for row in np.flatnonzero(~readable)}
    found = [seen[keys[row]] for row in np.flatnonzero(readable)]
    columns = {name: [row[name] for row in found] for name in (found[0] if found else ["thumbnails"])}
    columns["thumbnails"] = list(map(_unpacked, columns["thumbnails"]))
    return table[readable].reset_index(drop=True).assign(**columns)


def look_at_thumbnails(row: Any, *, middle: bool = True) -> dict[str, Any]:
    return {"thumbnails": read_thumbnails(Path(row.path), middle)}


def report(left_out: LeftOut, usable: int, cache: Path) -> None:
    """List the files that are left out. Raises if that is all of them."""
    file = cache / FAILURES_FILE
    write_csv(file, left_out.header, left_out.rows())
    if not usable:
        reasons = named([f"{name} ({reason})" for name, _, reason in left_out.rows()])
        raise FacetellError(f"none of the {len(left_out.reasons)} item(s) can be used: {reasons}. See {file}")
    left_out.report(file)


def _looked_at(
    jobs: list[tuple[str, Any]], look: Look, count: int | None
) -> Iterator[tuple[str, dict[str, Any] | Failure]]:
    """Pictures are read in threads. A video may hang or crash its decoder, so it is read in a worker."""
    attempt, videos = partial(_attempt, look), {key for key, row in jobs if kind_of(Path(row.path)) == "video"}
    pictures = [job for job in jobs if job[0] not in videos]
    with ThreadPoolExecutor(core_count()) as pool:
        for start in range(0, len(pictures), _AT_ONCE):
            yield from pool.map(attempt, pictures[start : start + _AT_ONCE])
    with Workers(lambda _: attempt, len(videos), count) as workers:
        for outcome in workers.map([job for job in jobs if job[0] in videos], DEFAULT_TIMEOUT):
            yield outcome.value or (outcome.job[0], (outcome.status, outcome.reason))


def _attempt(look: Look, job: tuple[str, Any]) -> tuple[str, dict[str, Any] | Failure]:
    key, row = job
    try:
        seen = look(row)
    except ItemError as error:
        return key, (error.status, error.reason)
    return key, seen | {"thumbnails": base64.b64encode(seen["thumbnails"].tobytes().rstrip(b"\0")).decode()}


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text).ljust(6 * SIDE**2, b"\0"), np.uint8).reshape(2, SIDE, SIDE, 3)
