"""Turn labelled media into a face cache, and a face cache into the training table."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np
import pandas as pd

from facetell import defaults, ranks
from facetell.engine.data.checks import JOURNAL_FILE, check_files, report_failures, thumbnails_of
from facetell.engine.data.inventory import LeftOut
from facetell.engine.parallel.workers import Workers, check_worker_count
from facetell.engine.settings import Detector
from facetell.errors import FacetellError, ItemError, NoFaceError
from facetell.files import fingerprint, stamp
from facetell.lazy import LazyModule
from facetell.media.faces.detector import FaceDetector, default_detector, runs_in_torch
from facetell.media.faces.search import find_faces
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import centre_square, read_image
from facetell.media.pictures.photo import Photo
from facetell.outputs import check_folder, claim_folder
from facetell.progress import progress
from facetell.tasks.deepfake.cache import Cache, current_index, new_items
from facetell.tasks.deepfake.data import fold_groups, list_items, states_other_groups, with_groups
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.extract import Extractor, Job
from facetell.tasks.deepfake.faces import crop_margin
from facetell.tasks.deepfake.settings import DeepfakeSettings

if TYPE_CHECKING:
    from facetell.models import encoder as encoders
else:
    encoders = LazyModule("facetell.models.encoder")

log = logging.getLogger(__name__)


_MARGIN_SAMPLE = 100  # pictures
_SAME_FRAMING = 0.15  # within which augmentation hides a difference in scale


def training_data(task: DeepfakeSettings, data: Path, cache_folder: Path) -> tuple[DeepfakeSettings, pd.DataFrame]:
    given = Cache.open(data)
    cache = given or prepare(task, data, cache_folder)
    if task.detector not in (None, cache.detector):
        raise FacetellError(
            f"{data} was prepared with {cache.detector}, and this recipe asks for {task.detector}. "
            f"Prepare it again with that, or train with --set detector={cache.detector}"
        )
    table = current_index(cache) if given else cache.index()
    if cache.grouping == "names" and (table["part"] == "").all():
        log.warning("%s keeps its groups from an older release. A new cache would compare pixels too", cache.folder)
    fakes = table.loc[table["target"] == 1, "original"]
    log.info("%d of %d fake(s) have their original in the data", fakes.isin(table["id"]).sum(), len(fakes))
    for target, name in enumerate(task.classes):
        if target not in table["target"].to_numpy() and not (name == "fake" and task.self_blend):
            raise FacetellError(f"{data}: no usable {name} item, and training needs both classes")
    margin, offset = task.margin, task.offset
    if task.aligned and cache.crop_margin is not None:
        log.warning("Faces are not aligned, since ready-made crops lack the surroundings for that")
    if cache.crop_margin is not None:
        margin, offset = cache.crop_margin, (cache.crop_offset[0], cache.crop_offset[1])
        log.info("Videos will be cut as the ready-made crops are: margin %.2f, offset %.2f, %.2f", margin, *offset)
    if margin > cache.margin and (table["entry"] != "").any():
        raise FacetellError(f"the margin {margin} is wider than the cache's {cache.margin}. Raise cache_margin")
    # Ready-made crops must be lined up for each sample, which takes more time than their masks repay.
    mask_weight = float(cache.crop_margin is None) if task.mask_weight is None else task.mask_weight
    settled = replace(
        task,
        detector=cast(Detector, cache.detector),
        pictures="photos" if cache.crop_margin is None else "crops",
        cache_frames=cache.frames,
        cache_margin=cache.margin,
        margin=margin,
        offset=offset,
        aligned=task.aligned and cache.crop_margin is None,
        labels=task.labels or _spellings(table),
        patch=1.0 if encoders.published_config(task.encoder).fixed_input_size else task.patch,
        # With no fake to outline, a decoder would only learn to draw nothing.
        mask_weight=mask_weight if task.self_blend or table["masked"].any() else 0.0,
    )
    return settled, fold_groups(table, task.training.folds)


def _spellings(table: pd.DataFrame) -> tuple[str, ...]:
    """What a table calls real and fake. Folders and DFDC's metadata give none, and a submission then has 0 and 1."""
    spelt = table[table.get("label", pd.Series("", table.index)) != ""]
    return (
        tuple(spelt.groupby("target")["label"].agg(lambda own: own.mode()[0])) if spelt["target"].nunique() == 2 else ()
    )


def extra_data(task: DeepfakeSettings, data: Path, cache_folder: Path) -> pd.DataFrame:
    """Its faces must be fit to be cut as the run's are, or their framing would tell the two sets apart."""
    given = Cache.open(data)
    cache = given or prepare(replace(task, pictures=None), data, cache_folder)
    table = current_index(cache) if given else cache.index()
    if cache.detector != task.detector:
        raise FacetellError(f"{data} was prepared with {cache.detector}, and the run uses {task.detector}")
    if (table["entry"] != "").any() and cache.margin != task.cache_margin:
        raise FacetellError(f"{data} has cache_margin={cache.margin}, and the run {task.cache_margin}")
    if cache.crop_margin is not None and task.aligned:
        raise FacetellError(f"{data} holds ready-made crops, which cannot be aligned. Give the whole photos or videos")
    if cache.crop_margin is not None and abs(np.log((1 + cache.crop_margin) / (1 + task.margin))) > _SAME_FRAMING:
        raise FacetellError(
            f"{data} holds crops with a margin of {cache.crop_margin}, and the run's is {task.margin}. "
            "Give the whole photos or videos"
        )
    return table


def require_same_settings(names: Collection[str], asked: object, settled: object, cache: Path) -> None:
    """A cache's settings replace a recipe's, but must not replace those that the user gave by name."""
    for name in sorted({"aligned", "cache_frames", "cache_margin", "pictures"}.intersection(names)):
        if getattr(asked, name) not in (None, stored := getattr(settled, name)):
            raise FacetellError(f"{cache} has {name}={stored}, not {getattr(asked, name)}. Prepare it again with that")


def prepare(task: DeepfakeSettings, data: Path, folder: Path, workers: int | None = None) -> Cache:
    """Make or bring up to date the cache in `folder`. Items that it already holds are not read again."""
    check_folder(folder, "cache")
    if folder.resolve() == data.resolve():
        raise FacetellError(f"{folder}: the cache needs a folder of its own, not the data's")
    check_worker_count(workers)
    folder, left_out = folder.absolute(), LeftOut()
    source = list_items(data, left_out, task.table_columns)
    claim_folder(folder, "cache")
    earlier = Cache.open(folder)
    detector = task.detector or (earlier.detector if earlier else default_detector())
    # Where groups are stated only copies are looked for, and a video's first frame shows those.
    inspect = partial(thumbnails_of, middle=bool((source["group"] == "").any()))
    table = check_files(source, folder / JOURNAL_FILE, left_out, inspect, workers=workers)
    if table.empty:
        report_failures(left_out, 0, folder)
    pictures = table["path"].map(lambda path: is_picture(Path(path)))
    margin, offset = _framing(table.loc[pictures, "path"], detector, task.pictures)
    stored = _stored_groups(earlier, table)
    table = with_groups(table) if stored is None else stored
    grouping = "pixels" if stored is None else "names"
    if stored is not None and earlier and None not in (margin, earlier.crop_margin):  # for the run that it belongs to
        margin, offset = earlier.crop_margin, earlier.crop_offset
    cache = Cache(
        folder,
        detector,
        task.cache_frames,
        task.cache_margin,
        margin,
        str(data.absolute()),
        offset,
        grouping,
        task.table_columns,
    )
    ranks.gathered()  # or a rank could mistake the cache that another has just begun for an interrupted one
    cache.begin()

    in_place = pictures & (margin is not None)
    table = _with_entries(table, source, in_place, cache)
    lost = _extract(table[~in_place], cache, workers)
    masked = set(table.loc[in_place & (table["original_path"] != ""), "id"])
    for row in table[~in_place].itertuples():
        if cache.folder / row.entry in lost:
            left_out.reasons[row.id] = lost[cache.folder / row.entry]
            continue
        with Entry(cache.folder / row.entry) as entry:
            if not entry.people:
                left_out.reasons[row.id] = entry.facts["status"], entry.facts["reason"]
            elif any(face["masked"] for faces in entry.people for face in faces):
                masked.add(row.id)

    usable = table[~table["id"].isin(left_out.reasons)]
    faceless = table["id"].map(lambda name: left_out.reasons.get(name, ("ok", ""))[0] == NoFaceError.status)
    report_failures(left_out, len(usable) + faceless.sum(), cache.folder)
    for target, share in faceless.groupby(table["target"]).mean().items():
        _require_faces(share, f"{task.classes[target]} items")
    if ranks.is_leader():
        cache.finish(usable.drop(columns=["original_entry", "name_group"]).assign(masked=usable["id"].isin(masked)))
    ranks.gathered()
    log.info("%s: %d item(s) ready, %d of them with masks", folder, len(usable), len(masked))
    return cache


def _stored_groups(earlier: Cache | None, table: pd.DataFrame) -> pd.DataFrame | None:
    """The table with the groups and originals of a cache from before 0.4, while its data is the same."""
    if not (earlier and earlier.grouping == "names" and earlier.is_finished):
        return None
    index = earlier.index()
    if new_items(earlier, index, table) or states_other_groups(table, index):
        return None
    stored = table[["id"]].merge(index[["id", "group", "original"]], how="left")
    original = table["original"] if (table["original"] != "").any() else stored["original"].fillna("")
    return table.assign(stated_group=table["group"], group=stored["group"].fillna(table["id"]), original=original)


def _require_faces(faceless: float, of_what: str) -> None:
    if faceless > 0.5:
        raise FacetellError(
            f"{faceless:.0%} of the {of_what} show no face, and the deepfake task learns from faces alone. "
            "For whole pictures, real against generated, use `facetell train attribution`"
        )


def _framing(paths: pd.Series, detector: str, pictures: str | None) -> tuple[float | None, Sequence[float]]:
    """The margin and offset of ready-made face crops. The margin is None for whole photos, or if there are none."""
    if paths.empty or pictures == "photos":
        return None, (0.0, 0.0)
    finder, faces, framings = FaceDetector(detector), 0, []
    sample = paths.sample(min(len(paths), _MARGIN_SAMPLE), random_state=0)
    for path in sample:
        with suppress(ItemError):
            photo = Photo(read_image(Path(path)))
            for box in find_faces(photo, finder).faces.boxes[:1]:
                faces += 1
                if crop_margin(photo, box) is not None:
                    framings.append(_framing_of(centre_square(photo.rgb()), finder))
    if pictures is None and len(framings) <= faces / 2:
        return None, (0.0, 0.0)
    if pictures is None:
        _require_faces(1 - faces / len(sample), "pictures")
    if not (found := [framing for own in framings for framing in own]):
        raise FacetellError(f"{detector} finds no face that fills its picture, so these cannot be taken as crops")
    margin, *offset = np.median(found, axis=0).round(2).tolist()
    return max(margin, -0.5), offset


def _framing_of(crop: np.ndarray, detector: FaceDetector) -> list[tuple[float, ...]]:
    """Margins and offsets. A detector keeps its box inside the picture, so the crop first gets a border.

    A black border makes the face seem smaller than it is, and a repeated edge larger, so both are tried.
    """
    side, framings = len(crop), []
    for border in (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE):
        padded = cv2.copyMakeBorder(crop, side // 2, side // 2, side // 2, side // 2, border)
        for low, high in detector.detect(padded, long_side=224).boxes[:1].reshape(-1, 2, 2):
            size = max(high - low)
            framings.append((side / size - 1, *((len(padded) - low - high) / 2 / size)))
    return framings


def _with_entries(table: pd.DataFrame, source: pd.DataFrame, in_place: pd.Series, cache: Cache) -> pd.DataFrame:
    """Name each item's entry by a hash of all that it depends on, so that a stale one is never found."""
    stamps = {name: stamp(Path(path)) for name, path in zip(source["id"], source["path"], strict=True)}
    paths = dict(zip(table["id"], table["path"], strict=True))
    real = set(source.loc[source["target"] == 0, "id"])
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
        original_path=[paths[name] if entry_of.get(name) == "" else "" for name in originals],
    )


def _extract(table: pd.DataFrame, cache: Cache, count: int | None) -> dict[Path, tuple[str, str]]:
    """Write the entries that are not there yet. Returns those that could not be made, with the cause."""
    jobs = [
        Job(Path(row.path), cache.folder / row.entry, cache.folder / row.original_entry if row.original_entry else None)
        for row in table.itertuples()
    ]
    # A fake whose original was lost to a hang or a crash has no mask yet, so it is done again along with it.
    jobs = [job for job in jobs if not _is_done(job.entry) or (job.original and not _is_done(job.original))]
    lost: dict[Path, tuple[str, str]] = {}
    ranks.gathered()  # every rank has listed the same jobs before any entry appears
    # Originals first: their fakes reuse their boxes.
    turns = [ranks.own([job for job in jobs if bool(job.original) == is_fake]) for is_fake in (False, True)]
    start, own = partial(Extractor, cache.detector, cache.frames, cache.margin), sum(map(len, turns))
    pool = Workers(start, max(map(len, turns)), count, gpus=runs_in_torch(cache.detector))
    with pool as workers, progress("finding faces", own, unit="file") as bar:
        for turn in turns:
            for outcome in workers.map(turn, defaults.TIMEOUT):
                if outcome.status == "error":
                    raise FacetellError(outcome.reason)
                if outcome.status != "ok":
                    lost[outcome.job.entry] = outcome.status, outcome.reason
                bar.update()
            lost = ranks.merged(lost)
    return lost


def _is_done(path: Path) -> bool:
    """Caches from before 0.4 have entries for unreadable files too."""
    if not path.exists():
        return False
    with Entry(path) as entry:
        return bool(entry.facts.get("status") != "unreadable")
