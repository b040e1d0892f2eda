"""Refuse to train on a face cache that no longer answers to its source or to the user's settings."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from facetell.errors import FacetellError
from facetell.files import sketch, stamp
from facetell.tasks.deepfake.cache import Cache
from facetell.tasks.deepfake.sources import list_items


def require_same_source(cache: Cache, index: pd.DataFrame) -> None:
    if cache.data and (changed := next(_changes(Path(cache.data), index), None)):
        raise FacetellError(f"{changed} has changed since {cache.folder} was prepared. Run `facetell prepare` again")


def require_same_settings(names: Collection[str], asked: object, settled: object, cache: Path) -> None:
    """A cache's settings replace a recipe's, but must not replace those that the user gave by name."""
    for name in sorted({"cache_frames", "cache_margin", "pictures"}.intersection(names)):
        if getattr(asked, name) not in (None, stored := getattr(settled, name)):
            raise FacetellError(f"{cache} has {name}={stored}, not {getattr(asked, name)}. Prepare it again with that")


def _changes(data: Path, index: pd.DataFrame) -> Iterator[str]:
    """Files and labels that are no longer as the cache saw them. Those that have gone are not needed."""
    for row in index.itertuples():
        if (now := stamp(Path(row.path))) and str(now) != row.stamp and sketch(Path(row.path)) != row.sketch:
            yield row.path
    with suppress(FacetellError):
        both = index.merge(list_items(data), on="id", suffixes=("", "_now"))
        yield from (f"the label of {name}" for name in both.loc[both["target"] != both["target_now"], "id"])
