"""The training table for a deepfake run, from raw data or from a face cache."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from facetell.errors import FacetellError
from facetell.tasks.deepfake.cache import Cache
from facetell.tasks.deepfake.groups import fold_groups
from facetell.tasks.deepfake.prepare import prepare
from facetell.tasks.deepfake.staleness import current_index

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
    table = current_index(cache) if given else cache.index()
    if cache.grouping == "names" and (table["part"] == "").all():
        log.warning(
            "%s keeps the groups that an older release gave it. A new cache would also compare pixels", cache.folder
        )
    fakes = table.loc[table["target"] == 1, "original"]
    log.info("%d of %d fake(s) have their original in the data", fakes.isin(table["id"]).sum(), len(fakes))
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
    return settled, fold_groups(table, task.training.folds)
