"""Turn labelled media into a face cache."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from facetell import ranks
from facetell.engine.survey import Failures, look_at, report
from facetell.engine.workers import DEFAULT_TIMEOUT, Workers
from facetell.errors import FacetellError, ItemError
from facetell.files import fingerprint, stamp
from facetell.media.faces import FaceDetector, default_detector
from facetell.media.images import is_picture, read_image
from facetell.progress import progress
from facetell.tasks.deepfake.cache import Cache
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.extract import Extractor, Job
from facetell.tasks.deepfake.footage import Footage, crop_margin
from facetell.tasks.deepfake.sources import list_items

if TYPE_CHECKING:
    from facetell.tasks.deepfake.task import Deepfake

log = logging.getLogger(__name__)

_MARGIN_SAMPLE = 100  # pictures


def prepare(task: Deepfake, data: Path, folder: Path, workers: int | None = None) -> Cache:
    """Make or bring up to date the cache in `folder`. Items that it already holds are not read again."""
    table = list_items(data)
    earlier = Cache.open(folder)
    detector = task.detector or (earlier.detector if earlier else default_detector())
    pictures = table["path"].map(lambda path: is_picture(Path(path)))
    margin = _margin_of_crops(table.loc[pictures, "path"], detector, task.pictures)
    cache = Cache(folder.absolute(), detector, task.cache_frames, task.cache_margin, margin, str(data.absolute()))
    ranks.gathered()  # no rank takes a cache that another has just begun for an interrupted one
    cache.begin()

    in_place = pictures & (margin is not None)
    table = _with_entries(table, in_place, cache)
    failures: Failures = dict.fromkeys(table.loc[table["stamp"].isna(), "id"], ("missing", "no such file"))
    present = table["stamp"].notna()
    failures |= _check_crops(table[in_place & present], cache)
    table.loc[table["original"].isin(failures), "original_path"] = ""
    lost = _extract(table[~in_place & present], cache, workers)
    masked = set(table.loc[in_place & (table["original_path"] != ""), "id"])
    for row in table[~in_place & present].itertuples():
        if cache.folder / row.entry in lost:
            failures[row.id] = lost[cache.folder / row.entry]
            continue
        with Entry(cache.folder / row.entry) as entry:
            if not entry.people:
                failures[row.id] = entry.facts["status"], entry.facts["reason"]
            elif any(face["masked"] for faces in entry.people for face in faces):
                masked.add(row.id)

    report(failures, len(table), cache.folder)
    usable = table[~table["id"].isin(failures)]
    if ranks.is_leader():
        cache.finish(usable.drop(columns="original_entry").assign(masked=usable["id"].isin(masked)))
    ranks.gathered()
    log.info("%s: %d item(s) ready, %d of them with masks", folder, len(usable), len(masked))
    return cache


def _margin_of_crops(paths: pd.Series, detector: str, pictures: str | None) -> float | None:
    """The margin of ready-made face crops. None if the pictures are whole photos, or there are none."""
    if paths.empty or pictures == "photos":
        return None
    finder, margins = FaceDetector(detector), []
    for path in paths.sample(min(len(paths), _MARGIN_SAMPLE), random_state=0):
        with suppress(ItemError):
            footage = Footage.read(Path(path), 1)
            margins.append(crop_margin(footage.frames[0], footage.tracks(finder)[0].boxes[0]))
    of_crops = [margin for margin in margins if margin is not None]
    if pictures is None and len(of_crops) <= len(margins) / 2:
        return None
    if not of_crops:
        raise FacetellError(f"{detector} finds no face that fills its picture, so these cannot be taken as crops")
    margin = round(max(0.0, float(np.median(of_crops))), 2)
    log.info("The pictures are ready-made face crops, with a margin of about %.2f", margin)
    return margin


def _with_entries(table: pd.DataFrame, in_place: pd.Series, cache: Cache) -> pd.DataFrame:
    """Name each item's entry after all that it depends on, so that a stale one is never found."""
    stamps = {name: stamp(Path(path)) for name, path in zip(table["id"], table["path"], strict=True)}
    paths = dict(zip(table["id"], table["path"], strict=True))
    real = set(table.loc[table["target"] == 0, "id"])
    originals = [name if name in real and stamps[name] else "" for name in table["original"]]
    settings = cache.detector, cache.frames, cache.margin
    versions = [
        fingerprint(settings, name, stamps[name], original, stamps.get(original))
        for name, original in zip(table["id"], originals, strict=True)
    ]
    entries = ["" if stays else f"faces/{name[:2]}/{name}.zip" for name, stays in zip(versions, in_place, strict=True)]
    entry_of = dict(zip(table["id"], entries, strict=True))
    return table.assign(
        stamp=table["id"].map(stamps),
        version=versions,
        entry=entries,
        original_entry=[entry_of.get(name, "") for name in originals],
        original_path=[paths[name] if name and not entry_of[name] else "" for name in originals],
    )


def _check_crops(table: pd.DataFrame, cache: Cache) -> Failures:
    if table.empty:
        return {}
    return look_at(table[["id", "path"]], lambda row: {"shape": read_image(Path(row.path)).shape}, cache.folder)[1]


def _extract(table: pd.DataFrame, cache: Cache, count: int | None) -> dict[Path, tuple[str, str]]:
    """Write the entries that are not there yet. Returns those whose worker hung or died."""
    jobs = [
        Job(Path(row.path), cache.folder / row.entry, cache.folder / row.original_entry if row.original_entry else None)
        for row in table.itertuples()
    ]
    # A fake whose original was lost to a hang or a crash has no mask yet, so it is done again along with it.
    jobs = [job for job in jobs if not job.entry.exists() or (job.original and not job.original.exists())]
    lost: dict[Path, tuple[str, str]] = {}
    ranks.gathered()  # every rank has listed the same jobs before any entry appears
    # Originals first: their fakes reuse their boxes.
    turns = [ranks.own([job for job in jobs if bool(job.original) == is_fake]) for is_fake in (False, True)]
    start, own = partial(Extractor, cache.detector, cache.frames, cache.margin), sum(map(len, turns))
    with Workers(start, max(map(len, turns)), count) as workers, progress("finding faces", own, unit="file") as bar:
        for turn in turns:
            for outcome in workers.map(turn, DEFAULT_TIMEOUT):
                if outcome.status == "error":
                    raise FacetellError(outcome.reason)
                if outcome.status != "ok":
                    lost[outcome.job.entry] = outcome.status, outcome.reason
                bar.update()
            lost = ranks.merged(lost)
    return lost
