"""The training table for a keypoint run. Each face is cut out once, since photos are slow to decode."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from PIL import Image

from facetell.engine.data.inventory import LeftOut
from facetell.engine.settings import Detector
from facetell.errors import FacetellError, ItemError
from facetell.files import atomic, fingerprint, stamp
from facetell.media.faces.detector import FaceDetector, default_detector
from facetell.media.pictures import windows
from facetell.media.pictures.photo import Photo
from facetell.media.thumbnails import picture_thumbnails
from facetell.tasks.keypoints.data import IMM_NAME, extent, list_faces, points_of
from facetell.tasks.keypoints.inference import Scene
from facetell.tasks.keypoints.layouts import LAYOUTS, OUTLINING, Layout, mirror_by_names
from facetell.tasks.keypoints.settings import KeypointSettings

_CONTEXT = 1.9  # times the network's window: room for the loosest box, shifted and turned
_DETAIL = 1.2  # times the network's resolution


def training_data(task: KeypointSettings, data: Path, cache: Path) -> tuple[KeypointSettings, pd.DataFrame]:
    left_out = LeftOut()
    table = list_faces(data, left_out, test=False)
    task = task.with_settings({"point_names": table.pop("point_names")[0]})
    task = _with_layout(task, points_of(table.head(1)).shape[1])
    if task.frame == "face":
        task = replace(task, detector=task.detector or cast(Detector, default_detector()))

    table = with_cutouts(task, table, data, cache, left_out)
    if all(table["id"].str.contains(f"(?:^|/){IMM_NAME.replace('(', '(?:')}\\.")):
        # IMM's names state the person, and its custom is to validate on its last fifth, persons 33 to 40.
        persons = table["name_group"].astype(int).rank(method="dense", ascending=False).astype(int) - 1
        table = table.assign(group=table["name_group"], grouped_by="IMM's persons", fold_order=persons)

    points = points_of(table)[:, task.chosen]
    if (never := np.isnan(points[..., 0]).all(axis=0)).any():
        raise FacetellError(f"{data}: point {task.chosen[never.argmax()]} is labelled on no face")
    boxes = np.array([item.box or item.near for item in map(task.item_of, table.itertuples())]).reshape(-1, 2, 2)
    shapes = (points - boxes[:, :1]) / np.diff(boxes, axis=1)
    mean_shape, mean_box = (tuple(np.nanmean(values, axis=0).round(4).ravel().tolist()) for values in (shapes, boxes))
    return replace(task, mean_shape=mean_shape, mean_box=mean_box), table


def with_cutouts(
    task: KeypointSettings, table: pd.DataFrame, data: Path, cache: Path, left_out: LeftOut
) -> pd.DataFrame:
    settings = task.frame, task.shape, task.margin, task.detector
    versions = [
        fingerprint(row, stamp(Path(row.path)), settings)
        for row in table.drop(columns=["group", "name_group"]).itertuples(False)
    ]
    table = table.assign(
        version=versions, cutout=[str(cache.absolute() / "faces" / f"{name}.jpg") for name in versions]
    )
    inspect = partial(_cut_out, task, threading.local())
    table = task.checked(
        table, data, cache, left_out, inspect=inspect, still_stored=lambda row: Path(row.cutout).exists()
    )
    return table.assign(window=table["window"].map(np.array), face=table["face"].map(np.array))


def _with_layout(task: KeypointSettings, count: int) -> KeypointSettings:
    layout = LAYOUTS.get(count, Layout())
    mirror, eyes = task.mirror or layout.mirror or mirror_by_names(task.point_names), task.eyes or layout.eyes
    if mirror and not (sorted(mirror) == list(range(count)) == [mirror[point] for point in mirror]):
        raise FacetellError(f"mirror must pair up the points 0 to {count - 1}, each with its other side or itself")
    if eyes and (len(set(eyes)) != 2 or len(eyes) != 2 or max(eyes) >= count):
        raise FacetellError(f"eyes must be two of the points 0 to {count - 1}")
    if task.points == "nose" and layout.nose is None and count > 1:
        raise FacetellError(f"which of {count} points is the nose tip is not known. Annotate it alone, or use all")
    return replace(task, annotated=count, mirror=mirror, eyes=eyes)


def _cut_out(task: KeypointSettings, own: threading.local, row: Any) -> dict[str, Any]:
    """Store the face with its surroundings. Gives the window that they were cut by, and the corners of the face."""
    item, points = task.item_of(row), np.array(row.target.split(), float).reshape(-1, 2)
    photo = Photo(item.path)
    size = photo.size
    if (np.abs(windows.inside(windows.whole(size), np.nanmean(points, axis=0))) > 0.5).any():
        raise ItemError(item.path, f"its points lie outside the picture, which is {size[0]} × {size[1]}")
    if task.frame == "picture" or len(points) >= OUTLINING:
        face = np.reshape(extent(points), (2, 2))
    else:
        own.detector = getattr(own, "detector", None) or FaceDetector(task.detector)
        face = Scene(item, photo).boxes(lambda: own.detector)[0].reshape(2, 2)
    if task.frame == "picture":
        window, scale = windows.whole(size), 2.0
    else:
        window, scale = windows.around(face, (1 + task.margin) * _CONTEXT - 1), _CONTEXT * _DETAIL
    with atomic(Path(row.cutout)) as scratch:
        cutout = photo.look(window, (round(task.shape[0] * scale), round(task.shape[1] * scale)))
        Image.fromarray(cutout).save(scratch, quality=95, subsampling=0)
    return {"window": window.tolist(), "face": face.tolist(), "thumbnails": picture_thumbnails(photo)}
