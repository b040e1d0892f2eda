"""Open each training picture once before training, so that a bad file is named and left out."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from facetell import __version__, ranks
from facetell.engine import journal
from facetell.errors import FacetellError, ItemError
from facetell.files import as_text, fingerprint, stamp, write_csv
from facetell.machine import core_count
from facetell.progress import progress

log = logging.getLogger(__name__)

FAILURES_FILE = "failures.csv"
_NAMED = 10

Look = Callable[[Any], dict[str, Any]]
Failures = dict[str, tuple[str, str]]  # id → status, reason


def survey(
    table: pd.DataFrame, look: Look, cache: Path, kept: Callable[[Any], bool] = lambda _: True
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The rows that `look` could read, and what it saw in each. The others are reported."""
    seen, failures = look_at(table, look, cache, kept)
    report(failures, len(table), cache)
    return table[~table["id"].isin(failures)].reset_index(drop=True), seen


def look_at(
    table: pd.DataFrame, look: Look, cache: Path, kept: Callable[[Any], bool] = lambda _: True
) -> tuple[list[dict[str, Any]], Failures]:
    """Together: what `look` saw in each row that it could read, which is remembered until a row or its file changes.

    `kept` tells whether what `look` stored for a row is still there.
    """
    rows, file = list(table.itertuples(index=False)), cache / "survey.journal"
    keys = [fingerprint(__version__, row, stamp(Path(row.path))) for row in rows]
    seen = journal.resume(file, {key for key, row in zip(keys, rows, strict=True) if kept(row)})
    due = dict(ranks.own([(key, row) for key, row in zip(keys, rows, strict=True) if key not in seen]))

    def attempt(row: Any) -> dict[str, Any] | ItemError:
        try:
            return look(row)
        except ItemError as error:
            return error

    pool = ThreadPoolExecutor(core_count())  # decoders let go of the interpreter
    try:
        for key, result in zip(due, progress("reading", len(due), pool.map(attempt, due.values())), strict=True):
            seen[key] = result
            if not isinstance(result, ItemError):
                journal.record(file, key, result)
    finally:
        pool.shutdown(cancel_futures=True)
    seen |= ranks.merged({key: seen[key] for key in due})

    errors = {row.id: seen[key] for key, row in zip(keys, rows, strict=True) if isinstance(seen[key], ItemError)}
    readable = [seen[key] for key in keys if not isinstance(seen[key], ItemError)]
    return readable, {name: (error.status, error.reason) for name, error in errors.items()}


def report(failures: Failures, total: int, cache: Path) -> None:
    """List the items that are left out. Raises if that is all of them."""
    file, rows = cache / FAILURES_FILE, sorted((name, *failure) for name, failure in failures.items())
    write_csv(file, ["id", "status", "reason"], ((as_text(name), *failure) for name, *failure in rows))
    reasons = named([f"{name} ({reason})" for name, _, reason in rows])
    if len(rows) == total:
        raise FacetellError(f"none of the {total} item(s) can be used: {reasons}. See {file}")
    if rows:
        log.warning("Leaving out %d of %d item(s), listed in %s: %s", len(rows), total, file, reasons)


def named(names: Collection[str]) -> str:
    return ", ".join(islice(names, _NAMED)) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
