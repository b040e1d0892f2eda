"""A video in which faces turn into each other."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from facetell.engine.inference.predictor import Predictor, default_effort
from facetell.errors import FacetellError
from facetell.machine import core_count
from facetell.media.pictures import windows
from facetell.media.pictures.mesh import Mesh
from facetell.media.pictures.photo import Photo
from facetell.media.video.encode import write_video
from facetell.outputs import OutputFiles
from facetell.tasks.keypoints.items import ANYWHERE, FaceItem

RATE = 25  # a whole number of hundredths of a second a frame, as GIF needs
_MARGIN = 0.9
_RISE = 0.08  # of the window, to take in the hair
_HOLD = 8  # frames on each face
_PALETTE_SIZE = (64, 64)  # pixels enough to choose the colours of a GIF

Portrait = tuple[np.ndarray, np.ndarray]  # pixels and points


def morph(predictor: Predictor, photos: Sequence[Path], out: Path, size: int, seconds: float) -> None:
    """`seconds` is the time from one face to the next. Each photo's largest face is taken."""
    if (run := predictor.runs[0]).task.name != "keypoints":
        raise FacetellError(f"{run.folder}: a morph needs a keypoint run, and this one is for {run.task.name}")
    if len(photos) < 2:
        raise FacetellError("a morph needs at least two photos")
    if out.suffix.lower() not in (".mp4", ".gif"):
        raise FacetellError(f"{out}: a morph is written as .mp4 or .gif")
    if not (32 <= size <= 2048 and 0 < seconds <= 60):
        raise FacetellError("a morph's size runs from 32 to 2048, and its seconds from above 0 to 60")
    files = OutputFiles("morph", [out], photos)
    pictures = frames([_portrait(predictor, photo, size // 2 * 2) for photo in photos], max(round(seconds * RATE), 2))
    with files.atomic(out) as scratch:
        if out.suffix.lower() == ".gif":
            _write_gif(scratch, pictures)
        else:
            write_video(scratch, pictures, rate=RATE, crf=18, preset="veryfast", threads=core_count())


def frames(portraits: Sequence[Portrait], steps: int) -> Iterator[np.ndarray]:
    shares = (1 - np.cos(np.linspace(0, np.pi, steps + 1)[1:-1])) / 2  # easing in and out
    yield from [portraits[0][0]] * _HOLD
    with ThreadPoolExecutor(core_count()) as pool:
        for one, other in pairwise(portraits):
            # One mesh for the whole change, or its edges would flip from frame to frame.
            between = partial(_between, Mesh((one[1] + other[1]) / 2, len(one[0])), one, other)
            for some in np.array_split(shares, -(-len(shares) // RATE)):  # a second at a time, to bound the memory
                yield from pool.map(between, some)
            yield from [other[0]] * _HOLD


def _between(mesh: Mesh, one: Portrait, other: Portrait, share: float) -> np.ndarray:
    first, second = mesh.warp([one, other], one[1] + share * (other[1] - one[1]))
    return cv2.addWeighted(first, 1 - share, second, share, 0)


def _portrait(predictor: Predictor, photo: Path, size: int) -> Portrait:
    points = predictor.score(FaceItem(photo, near=ANYWHERE), default_effort(predictor.runs)).score.reshape(-1, 2)
    if len(points) < 3:
        raise FacetellError(f"{predictor.runs[0].folder} gives {len(points)} point(s), and a morph needs three or more")
    picture = Photo(photo)
    window = _framing(points, np.array(picture.size))
    inside = windows.mapped(windows.whole((size, size)), windows.inside(window, points))
    return picture.look(window, (size, size)), inside


def _framing(points: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """A window on the head, kept within the photo as far as the face allows, since outside it the edge is repeated."""
    wanted, tight = windows.around(points, _MARGIN) @ windows.window((0, -_RISE), 1), windows.around(points, 0.4)
    side = np.clip(limits.min(), tight[0, 0], wanted[0, 0])
    in_photo = np.clip(wanted[:2, 2], np.minimum(side, limits) / 2, np.maximum(limits - side / 2, limits / 2)) - 0.5
    leeway = max((side - np.ptp(points, axis=0).max()) / 2 - 0.02 * side, 0)  # before the face would be cut
    return windows.window(np.clip(in_photo, tight[:2, 2] - leeway, tight[:2, 2] + leeway), side)


def _write_gif(path: Path, pictures: Iterable[np.ndarray]) -> None:
    first, *rest = map(_paletted, pictures)
    first.save(path, save_all=True, append_images=rest, duration=1000 // RATE, loop=0, optimize=False)


def _paletted(rgb: np.ndarray) -> Image.Image:
    palette = Image.fromarray(rgb).resize(_PALETTE_SIZE, Image.Resampling.NEAREST).quantize()
    return Image.fromarray(rgb).quantize(palette=palette)
