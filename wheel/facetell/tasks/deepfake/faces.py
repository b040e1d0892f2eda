"""Cut a face from a frame as a run's network is to see it."""

import numpy as np
from PIL.Image import Resampling

from facetell.media.faces.alignment import aligned_face
from facetell.media.faces.search import Sighting
from facetell.media.pictures.images import Picture, centre_square, resampled_centre, resize, square_around
from facetell.tasks.deepfake.settings import DeepfakeSettings

# A picture is a ready-made crop if it is about square and at most this much wider than its face.
MAX_CROP_MARGIN = 1.5
_MAX_CROP_ASPECT = 1.35
_LOOSEST_CROP = 1.4  # times the width of a run's crops. A wider picture is cut as a photo is.


def crop_margin(picture: Picture, box: np.ndarray) -> float | None:
    """The margin that the picture leaves around the box, or None if it is a photo rather than a crop."""
    margin = max(picture.size) / float((box[2:] - box[:2]).max()) - 1
    return margin if margin <= MAX_CROP_MARGIN and max(picture.size) <= _MAX_CROP_ASPECT * min(picture.size) else None


def cut_face(task: DeepfakeSettings, frame: Picture, seen: Sighting, face: int, may_be_crop: bool) -> np.ndarray:
    """One of the frame's faces, upright. A run that learned ready-made crops takes one like them whole."""
    if task.aligned:
        return scaled_face(task, aligned_face(frame.rgb(), seen.faces.points[face], task.margin), task.size)
    box = seen.faces.boxes[face]
    margin = crop_margin(frame, box) if may_be_crop and task.pictures == "crops" else None
    if margin is not None and 1 + margin <= _LOOSEST_CROP * (1 + max(task.margin, 0)):
        square = centre_square(frame.rgb())
    else:
        offset = complex(*task.offset) * 1j**seen.turns
        square = frame.crop(square_around(box, task.margin, (offset.real, offset.imag)))
    return np.ascontiguousarray(np.rot90(scaled_face(task, square, task.size), seen.turns))


def scaled_face(task: DeepfakeSettings, square: np.ndarray, side: int) -> np.ndarray:
    return resampled_centre(square, side, side, Resampling.BICUBIC) if task.aligned else resize(square, (side, side))
