"""Tiny copies of a picture or a video, by which files that show the same thing are recognised."""

from pathlib import Path

import numpy as np

from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import resize
from facetell.media.pictures.photo import Photo
from facetell.media.video.reader import chosen_frames

SIDE = 16
MAIN, OPENING = 0, 1  # an item's two thumbnails: the picture or a video's middle frame, and a video's first frame
_BLANK = 2  # gray levels from the darkest part to the brightest


def picture_thumbnails(photo: Photo) -> np.ndarray:
    """(2, SIDE, SIDE, 3) uint8. A thumbnail that an item lacks is black."""
    thumbnails = np.zeros((2, SIDE, SIDE, 3), np.uint8)
    thumbnails[MAIN] = _thumbnail(photo.rgb(None if max(photo.size) <= 32 * SIDE else 32 * SIDE))
    return thumbnails


def read_thumbnails(path: Path, middle: bool = True) -> np.ndarray:
    """Without `middle`, a video's middle frame is decoded only if its first is blank."""
    if is_picture(path):
        return picture_thumbnails(Photo(path))
    thumbnails = np.zeros((2, SIDE, SIDE, 3), np.uint8)
    frames = chosen_frames(path, lambda offered: np.unique(offered[[0, len(offered) // 2 * middle]]), 1)
    thumbnails[OPENING] = _thumbnail(frames[0].rgb(16 * SIDE))
    if middle:
        thumbnails[MAIN] = _thumbnail(frames[-1].rgb(16 * SIDE))
    return thumbnails if middle or not is_blank(thumbnails[OPENING]) else read_thumbnails(path)


def is_blank(thumbnails: np.ndarray) -> np.ndarray:
    """For (..., SIDE, SIDE, 3). Blank pictures are all alike, and so say nothing of where they came from."""
    return np.asarray(np.ptp(thumbnails, axis=(-3, -2)).max(axis=-1) <= _BLANK)


def _thumbnail(rgb: np.ndarray) -> np.ndarray:
    return resize(rgb, (SIDE, SIDE))
