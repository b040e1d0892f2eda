"""Read the annotation files of public keypoint sets: COCO's JSON, WFLW's lists, and Kaggle's CSV of pixels."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from facetell.downloads import cache_folder
from facetell.engine.data.inventory import is_picture_file
from facetell.engine.data.locate import locate, portable
from facetell.engine.data.tables import read_text, within_limit
from facetell.errors import FacetellError
from facetell.files import atomic, sha256
from facetell.tasks.keypoints.items import Box, Face

_WFLW_POINTS, _WFLW_CELLS = 98, 207  # the points, a box, six attributes and the picture


def read_coco(file: Path) -> Iterator[Face]:
    """A point of visibility 0 is not labelled. A box may be a whole person's, so it is used only for test faces."""
    try:
        stored = json.loads(within_limit(file).read_bytes())
        names = {image["id"]: image["file_name"] for image in stored["images"]}
        paths = dict(zip(names, _beside(file, dict(enumerate(names.values(), 1))).values(), strict=True))
        point_names = next((own["keypoints"] for own in stored.get("categories", ()) if own.get("keypoints")), ())
        for number, each in enumerate(stored["annotations"], 1):
            if each.get("iscrowd"):
                continue
            x, y, seen = np.reshape(each.get("face_kpts") or each.get("keypoints", ()), (-1, 3)).T
            points, where = np.where(seen[:, None] > 0, np.c_[x, y], np.nan), f"{file}, annotation {number}"
            corner, size = (None, None) if len(points) else np.reshape(each["bbox"], (2, 2))
            box = None if corner is None else Box.checked([*corner, *(corner + size)], where)
            named = tuple(str(name).lower() for name in point_names) if len(point_names) == len(points) else ()
            yield Face(portable(names[each["image_id"]]), paths[each["image_id"]], points, where, box, "", named)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FacetellError(f"{file}: not COCO keypoints, with images and annotations ({error!r})") from None


def read_wflw(file: Path) -> Iterator[Face]:
    rows = {
        line: text.split(maxsplit=_WFLW_CELLS - 1)
        for line, text in enumerate(read_text(file).splitlines(), 1)
        if text.strip()
    }
    if short := [line for line, cells in rows.items() if len(cells) != _WFLW_CELLS]:
        raise FacetellError(f"{file}, line {short[0]}: expected WFLW's 98 points, a box, six attributes and a picture")
    paths = _beside(file, {line: cells[-1].strip() for line, cells in rows.items()})
    for line, cells in rows.items():
        where = f"{file}, line {line}"
        try:
            points = np.array(cells[: 2 * _WFLW_POINTS], float).reshape(-1, 2)
        except ValueError as error:
            raise FacetellError(f"{where}: {error}") from None
        box = Box.checked(cells[2 * _WFLW_POINTS :][:4], where)
        yield Face(portable(cells[-1].strip()), paths[line], points, where, box)


def holds_pixels(cell: str) -> bool:
    return cell.count(" ") > 255 and cell.replace(" ", "").isdecimal()


def pixels_as_files(file: Path, cells: dict[int, str]) -> dict[int, Path]:
    """Each cell is a square gray picture. They are written to facetell's cache once, and named by their line."""
    folder = cache_folder() / "pixels" / sha256(file)[:24]
    paths = {line: folder / f"line{line}.png" for line in cells}
    for line, cell in cells.items():
        if not paths[line].exists():
            levels = np.array(cell.split() if holds_pixels(cell) else (), float)
            if (side := math.isqrt(len(levels))) == 0 or side**2 != len(levels) or levels.max() > 255:
                raise FacetellError(f"{file}, line {line}: expected a square picture's gray levels, from 0 to 255")
            with atomic(paths[line]) as scratch:
                Image.fromarray(levels.reshape(side, side).astype(np.uint8)).save(scratch)
    return paths


def _beside(file: Path, names: dict[int, str]) -> dict[int, Path]:
    """These sets keep their pictures beside the folder of annotations, not in it."""
    folders = [folder for folder in file.absolute().parents[:2] if "annotation" in folder.name.lower()]
    return locate(folders[-1].parent / file.name if folders else file, names, is_picture_file)
