"""Find the people in sampled frames, with a cheap search first and costlier ones where it finds nobody."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from facetell.errors import ItemError
from facetell.media.faces.detector import FaceDetector, Faces
from facetell.media.faces.tracks import Track, link
from facetell.media.pictures.images import Picture

MAX_IN_PHOTO, MAX_IN_VIDEO = 1000, 64  # faces. A video call's gallery shows up to 49.

# This many frames are searched whole, which finds anyone who stays long enough to count as a second person.
# The frames between are searched only where those showed faces.
_WHOLE_SCANS = 4
_CONTEXT = 0.4  # how far around those faces, in face sizes
_CELL = 32  # the detectors' coarsest stride: a window on this grid gives the boxes that the whole picture would
_RETRY_PROBES = 4
_LARGEST_FACE = 280  # in the detector's pixels. It may take the parts of a larger face for faces.
_SMALL_FACE = 24
_CLOSEST_LOOK = 4  # times the usual scale


def find_people(frames: Sequence[Picture], detector: FaceDetector) -> list[Track]:
    """One track per person, with boxes in the frames' own pixels. Empty if no face can be found at all."""
    detections: dict[int, Faces] = {}
    for size in dict.fromkeys(frame.size for frame in frames):  # a recording may change its size on the way
        alike = {position: frame for position, frame in enumerate(frames) if frame.size == size}
        detections.update(zip(alike, _search(list(alike.values()), detector), strict=True))
    return link([detections[position] for position in range(len(frames))], detector.backend.confident)


def find_faces(photo: Picture, detector: FaceDetector) -> Faces:
    """Every face in one photo. If some are barely large enough to detect, it is searched again at a larger scale."""
    [faces] = _search([photo], detector)
    long_side, own = detector.backend.long_side, max(photo.size)
    closest = min(own, _CLOSEST_LOOK * long_side)
    while faces and long_side < closest and _sides(faces).min() * long_side / own < _SMALL_FACE:
        long_side *= 2
        if _sides(faces).max() * long_side / own > _LARGEST_FACE:
            break
        [closer] = _detect([photo], detector, min(long_side, own), detector.backend.threshold, brighten=False)
        faces = max(closer, faces, key=len)
    return faces


def refuse_crowd(path: Path, faces: int, frames: int = 1) -> None:
    limit = MAX_IN_PHOTO if frames == 1 else MAX_IN_VIDEO
    if faces > limit:
        raise ItemError(path, f"{faces} faces are over the limit of {limit}")


def _search(frames: Sequence[Picture], detector: FaceDetector) -> list[Faces]:
    backend = detector.backend
    usual = min(backend.long_side, max(frames[0].size))
    detections = _scan(frames, detector, usual)
    largest = [_sides(faces).max() for faces in detections if faces]
    if largest and np.median(largest) * usual / max(frames[0].size) > _LARGEST_FACE:
        halved = _scan(frames, detector, usual // 2)
        detections = [small or large for small, large in zip(halved, detections, strict=True)]
    retries = [  # long side, threshold, whether to brighten
        (usual, backend.threshold, True),
        (usual // 3, backend.threshold, False),  # a close-up
        (usual * 2, backend.threshold, False),  # someone far away
        (usual, backend.unsure, False),
        (usual // 2, backend.unsure, True),
    ]
    for retry in retries:
        missing = [position for position, faces in enumerate(detections) if not faces]
        if len(missing) <= len(frames) // 2:
            break
        # A few frames show whether a retry is worth making on the rest.
        probes = missing[:: -(-len(missing) // _RETRY_PROBES)]
        for positions in (probes, [position for position in missing if position not in probes]):
            found = _detect([frames[position] for position in positions], detector, *retry)
            for position, faces in zip(positions, found, strict=True):
                detections[position] = faces
            if not any(found):
                break
    return detections


def _sides(faces: Faces) -> np.ndarray:
    return (faces.boxes[:, 2:] - faces.boxes[:, :2]).max(axis=1)


def _scan(frames: Sequence[Picture], detector: FaceDetector, long_side: int) -> list[Faces]:
    small = [frame.rgb(long_side) for frame in frames]
    whole = sorted({len(small) * (2 * turn + 1) // (2 * _WHOLE_SCANS) for turn in range(_WHOLE_SCANS)})
    scanned = detector.detect_batch([small[position] for position in whole])
    found = dict(zip(whole, scanned, strict=True))
    between = [position for position in range(len(small)) if position not in found]
    if any(scanned):
        x0, y0, x1, y1 = _window(np.concatenate([faces.boxes for faces in scanned]))
        nearby = detector.detect_batch([small[position][y0:y1, x0:x1] for position in between])
        for position, faces in zip(between, nearby, strict=True):
            moved = faces.moved(shift=(x0, y0))
            # A face that has gone, or that the window cuts, calls for a look at the whole frame.
            if faces and (moved.boxes[:, :2] > (x0, y0)).all() and (moved.boxes[:, 2:] < (x1, y1)).all():
                found[position] = moved
    left = [position for position in between if position not in found]
    found.update(zip(left, detector.detect_batch([small[position] for position in left]), strict=True))
    scale = np.divide(frames[0].size, small[0].shape[1::-1])
    return [found[position].moved(scale) for position in range(len(small))]


def _window(boxes: np.ndarray) -> list[int]:
    context = _CONTEXT * (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)
    low = np.floor(((boxes[:, :2] - context).min(axis=0) / _CELL).clip(0)) * _CELL
    high = np.ceil((boxes[:, 2:] + context).max(axis=0) / _CELL) * _CELL
    return [int(edge) for edge in (*low, *high)]


def _detect(
    frames: Sequence[Picture], detector: FaceDetector, long_side: int, threshold: float, brighten: bool
) -> list[Faces]:
    small = [frame.rgb(max(long_side, 1)) for frame in frames]
    found = detector.detect_batch([_brightened(rgb) for rgb in small] if brighten else small, threshold=threshold)
    return [faces.moved(np.divide(frames[0].size, small[0].shape[1::-1])) for faces in found]


def _brightened(rgb: np.ndarray) -> np.ndarray:
    """Stretch the highlights to white, then bring the mean up to mid-gray, as for a face against a bright window."""
    levels = (np.arange(256) / max(np.percentile(rgb, 99.5), 1)).clip(0, 1)
    gamma = np.log(0.5) / np.log(np.clip(levels[round(rgb.mean())], 0.01, 0.5))
    return cv2.LUT(rgb, (levels**gamma * 255).round().astype(np.uint8))
