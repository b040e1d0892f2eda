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


def survey(
    table: pd.DataFrame,
    look: Callable[[Any], dict[str, Any]],
    cache: Path,
    kept: Callable[[Any], bool] = lambda _: True,
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The rows that `look` could read, and what it saw in each. That is remembered until a row or its file changes.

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

    failed = [(row.id, seen[key]) for key, row in zip(keys, rows, strict=True) if isinstance(seen[key], ItemError)]
    listed = [(as_text(name), error.status, error.reason) for name, error in failed]
    write_csv(cache / FAILURES_FILE, ["id", "status", "reason"], listed)
    if len(failed) == len(rows):
        raise FacetellError(f"no picture can be used. {failed[0][1]}")
    if failed:
        reasons = named([f"{name} ({error.reason})" for name, error in failed])
        log.warning("Leaving out %d picture(s), listed in %s: %s", len(failed), cache / FAILURES_FILE, reasons)
    usable = [not isinstance(seen[key], ItemError) for key in keys]
    return table[usable].reset_index(drop=True), [seen[key] for key, good in zip(keys, usable, strict=True) if good]


def named(names: Collection[str]) -> str:
    return ", ".join(islice(names, _NAMED)) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
