"""Open each file once before training or validation, so that a bad one is named and left out."""

import base64
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from facetell import defaults, ranks
from facetell.engine.data.inventory import LeftOut, kind_of
from facetell.engine.parallel.journal import Journal
from facetell.engine.parallel.workers import Workers
from facetell.errors import FacetellError, ItemError, named
from facetell.files import fingerprint, stamp, write_csv
from facetell.machine import core_count
from facetell.media.thumbnails import SIDE, read_thumbnails
from facetell.progress import progress
from facetell.version import __version__

FAILURES_FILE = "failures.csv"
JOURNAL_FILE = "survey.journal"
_AT_ONCE = 1000  # pictures that the threads are given

Table = Any  # a DataFrame. The workers that import this module do without pandas.
Inspect = Callable[[Any], dict[str, Any]]  # a row → new columns for it, `thumbnails` among them
Finding = dict[str, Any] | tuple[str, str]  # those columns, or a failure's status and reason


def thumbnails_of(row: Any, *, middle: bool = True) -> dict[str, Any]:
    return {"thumbnails": read_thumbnails(Path(row.path), middle)}


def check_files(
    table: Table,
    journal: Path,
    left_out: LeftOut,
    inspect: Inspect = thumbnails_of,
    *,
    still_stored: Callable[[Any], bool] = lambda _: True,
    workers: int | None = None,
) -> Table:
    """Collective: the rows whose file can be read, with the columns that `inspect` gives. The others are left out.

    A row is inspected again only if it or its file changes, or if what `inspect` wrote for it is not `still_stored`.
    """
    records = table.drop(columns=["group", "name_group"], errors="ignore").to_dict("records")
    rows, options = [SimpleNamespace(**record) for record in records], getattr(inspect, "keywords", None)
    keys = [fingerprint(__version__, row, options, stamp(Path(row.path))) for row in rows]

    def compute(done: Container[str]) -> Iterator[tuple[str, Finding]]:
        due = ranks.own([(key, row) for key, row in zip(keys, rows, strict=True) if key not in done])
        return iter(progress("reading", len(due), _inspected(list(due), inspect, workers), unit="file"))

    reusable = {key for key, row in zip(keys, rows, strict=True) if still_stored(row)}
    findings = Journal(journal).complete(reusable, compute, lambda finding: isinstance(finding, dict))
    readable = np.array([isinstance(findings[key], dict) for key in keys], bool)
    left_out.reasons |= {rows[row].id: findings[keys[row]] for row in np.flatnonzero(~readable)}
    found = [findings[keys[row]] for row in np.flatnonzero(readable)]
    columns = {name: [row[name] for row in found] for name in (found[0] if found else ["thumbnails"])}
    columns["thumbnails"] = list(map(_unpacked, columns["thumbnails"]))
    return table[readable].reset_index(drop=True).assign(**columns)


def report_failures(left_out: LeftOut, usable: int, cache: Path) -> None:
    """List the files that are left out. Raises if that is all of them."""
    file = cache / FAILURES_FILE
    write_csv(file, left_out.header, left_out.rows())
    if not usable:
        reasons = named([f"{name} ({reason})" for name, _, reason in left_out.rows()])
        raise FacetellError(f"none of the {len(left_out.reasons)} item(s) can be used: {reasons}. See {file}")
    left_out.report(file)


def _inspected(jobs: list[tuple[str, Any]], inspect: Inspect, count: int | None) -> Iterator[tuple[str, Finding]]:
    """Pictures are read in threads. A video may hang or crash its decoder, so it is read in a worker."""
    attempt, videos = partial(_attempt, inspect), {key for key, row in jobs if kind_of(Path(row.path)) == "video"}
    pictures = [job for job in jobs if job[0] not in videos]
    with ThreadPoolExecutor(core_count()) as pool:
        for start in range(0, len(pictures), _AT_ONCE):
            yield from pool.map(attempt, pictures[start : start + _AT_ONCE])
    with Workers(lambda _: attempt, len(videos), count) as workers:
        for outcome in workers.map([job for job in jobs if job[0] in videos], defaults.TIMEOUT):
            yield outcome.value or (outcome.job[0], (outcome.status, outcome.reason))


def _attempt(inspect: Inspect, job: tuple[str, Any]) -> tuple[str, Finding]:
    key, row = job
    try:
        columns = inspect(row)
    except ItemError as error:
        return key, (error.status, error.reason)
    return key, columns | {"thumbnails": base64.b64encode(columns["thumbnails"].tobytes().rstrip(b"\0")).decode()}


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text).ljust(6 * SIDE**2, b"\0"), np.uint8).reshape(2, SIDE, SIDE, 3)
