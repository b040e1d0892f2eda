"""Refuse to train on a face cache that no longer answers to its source or to the user's settings."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from facetell.engine.survey import FAILURES_FILE
from facetell.errors import FacetellError, named
from facetell.files import from_text, sketch, stamp
from facetell.tasks.deepfake.cache import Cache
from facetell.tasks.deepfake.groups import states_other_groups, with_stated_groups
from facetell.tasks.deepfake.sources import list_items

log = logging.getLogger(__name__)


def current_index(cache: Cache) -> pd.DataFrame:
    """The cache's index, with the groups that its source states now. Raises if a file or a label has changed."""
    index, source = cache.index(), None
    with suppress(FacetellError):  # sources that have gone are not needed
        source = list_items(Path(cache.data)) if cache.data else None
    if cache.data and (changed := next(_changes(source, index), None)):
        raise FacetellError(f"{changed} has changed since {cache.folder} was prepared. Run `facetell prepare` again")
    if source is None:
        return index
    if added := new_items(cache, index, source):
        if cache.folder.resolve() == Path(str(cache.data)).resolve():
            raise FacetellError(
                f"{cache.folder} holds a face cache that lacks {named(added)}. Prepare it into another folder"
            )
        log.warning(
            "%s lacks %d newer file(s). To use them, prepare it again: %s", cache.folder, len(added), named(added)
        )
    return with_stated_groups(index, source) if states_other_groups(source, index) else index


def new_items(cache: Cache, index: pd.DataFrame, source: pd.DataFrame) -> list[str]:
    """The ids in the source that the cache has neither used nor left out."""
    file = cache.folder / FAILURES_FILE
    failed = (
        pd.read_csv(file, converters={"id": from_text}, encoding_errors="surrogateescape")["id"]
        if file.exists()
        else ()
    )
    return sorted(set(source["id"]) - set(index["id"]) - set(failed))


def require_same_settings(names: Collection[str], asked: object, settled: object, cache: Path) -> None:
    """A cache's settings replace a recipe's, but must not replace those that the user gave by name."""
    for name in sorted({"cache_frames", "cache_margin", "pictures"}.intersection(names)):
        if getattr(asked, name) not in (None, stored := getattr(settled, name)):
            raise FacetellError(f"{cache} has {name}={stored}, not {getattr(asked, name)}. Prepare it again with that")


def _changes(source: pd.DataFrame | None, index: pd.DataFrame) -> Iterator[str]:
    """Files and labels that are no longer as the cache saw them. Those that have gone are not needed."""
    for row in index.itertuples():
        if (now := stamp(Path(row.path))) and str(now) != row.stamp and sketch(Path(row.path)) != row.sketch:
            yield row.path
    if source is not None:
        both = index.merge(source, on="id", suffixes=("", "_now"))
        yield from (f"the label of {name}" for name in both.loc[both["target"] != both["target_now"], "id"])
