"""The training table for a deepfake run, from raw data or from a face cache."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from facetell.errors import FacetellError
from facetell.files import sketch, stamp
from facetell.tasks.deepfake.cache import Cache
from facetell.tasks.deepfake.groups import fold_groups
from facetell.tasks.deepfake.prepare import prepare
from facetell.tasks.deepfake.sources import list_items

if TYPE_CHECKING:
    from facetell.tasks.deepfake.task import Deepfake

log = logging.getLogger(__name__)


def gather(task: Deepfake, data: Path, cache_folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """The settings that the data decides, and the table."""
    given = Cache.open(data)
    cache = given or prepare(task, data, cache_folder)
    if task.detector not in (None, cache.detector):
        raise FacetellError(
            f"{data} was prepared with {cache.detector}, and this recipe asks for {task.detector}. "
            f"Prepare it again with that, or train with --set detector={cache.detector}"
        )
    table = cache.index()
    if given and (changed := next(_changes(cache, table), None)):
        raise FacetellError(f"{changed} has changed since {data} was prepared. Run `facetell prepare` again")
    for target, name in enumerate(task.classes):
        if target not in table["target"].to_numpy() and not (name == "fake" and task.self_blend):
            raise FacetellError(f"{data}: no usable {name} item, and training needs both classes")
    margin = task.margin
    if cache.crop_margin not in (None, margin):
        margin = cache.crop_margin
        log.info("Using the crops' margin of %.2f, so that videos are cut the way the model learns", margin)
    if margin > cache.margin and (table["entry"] != "").any():
        raise FacetellError(f"the margin {margin} is wider than the cache's {cache.margin}. Raise cache_margin")
    settled = {
        "detector": cache.detector,
        "pictures": "photos" if cache.crop_margin is None else "crops",
        "cache_frames": cache.frames,
        "cache_margin": cache.margin,
        "margin": margin,
        # With no fake to outline, a decoder would only learn to draw nothing.
        "mask_weight": task.mask_weight if task.self_blend or table["masked"].any() else 0.0,
    }
    return settled, table.assign(group=fold_groups(table, task.training.folds))


def require_cache_to_have(names: Collection[str], asked: Deepfake, settled: object, data: Path) -> None:
    """A cache's settings replace a recipe's, but must not replace those that the user gave by name."""
    for name in sorted({"cache_frames", "cache_margin", "pictures"}.intersection(names)):
        if getattr(asked, name) not in (None, stored := getattr(settled, name)):
            raise FacetellError(f"{data} has {name}={stored}, not {getattr(asked, name)}. Prepare it again with that")


def _changes(cache: Cache, table: pd.DataFrame) -> Iterator[str]:
    """Files and labels that are no longer as the cache saw them. Those that have gone are not needed."""
    if cache.data is None:  # such a cache has kept nothing to go by
        return
    for row in table.itertuples():
        if (now := stamp(Path(row.path))) and str(now) != row.stamp and sketch(Path(row.path)) != row.sketch:
            yield row.path
    with suppress(FacetellError):
        both = table.merge(list_items(Path(cache.data)), on="id", suffixes=("", "_now"))
        yield from (f"the label of {name}" for name in both.loc[both["target"] != both["target_now"], "id"])
