"""Cut a face out upright and at a fixed scale, by its five points."""

import cv2
import numpy as np

from facetell.media.faces.detector import FaceDetector

# The eyes, the nose tip and the corners of the mouth in a unit square, where GenD's authors put them.
_TEMPLATE = np.array([[0.34, 0.46], [0.66, 0.46], [0.5, 0.64], [0.37, 0.82], [0.63, 0.82]], np.float32)
_PAIRS = np.triu_indices(len(_TEMPLATE), 1)
_SEARCH_SIDE = 160


def template(margin: float, side: int = 1) -> np.ndarray:
    """The points in a square that is wider than the face by `margin`."""
    places = _TEMPLATE * np.float32(side)  # in single precision, so that a crop's pixels round as GenD's do
    places += np.float64(side * margin / 2)
    places /= np.float64(1 + margin)
    return places


def _alignment(points: np.ndarray, margin: float) -> tuple[np.ndarray, int]:
    """The (2, 3) map from a picture to the aligned square, and the side that keeps the picture's own scale."""
    ours, theirs = (np.linalg.norm(own[_PAIRS[0]] - own[_PAIRS[1]], axis=1) for own in (points, template(margin)))
    side = max(2, round(float(np.mean(ours / theirs))))
    places = template(margin, side)
    matrix, _ = cv2.estimateAffinePartial2D(points.astype(np.float32), places, method=cv2.LMEDS)
    if matrix is None or np.linalg.det(matrix[:, :2]) < 0.1:  # the points are no face's
        matrix = np.column_stack([np.eye(2), places.mean(axis=0) - points.mean(axis=0)])
    return matrix, side


def aligned_face(rgb: np.ndarray, points: np.ndarray, margin: float) -> np.ndarray:
    """Black where it lies outside the picture."""
    matrix, side = _alignment(points, margin)
    return cv2.warpAffine(rgb, matrix, (side, side))


def central_points(crop: np.ndarray, margin: float, detector: FaceDetector) -> np.ndarray:
    """The points of the face that a square was cut around, or their usual places if it cannot be found again."""
    usual = template(margin, len(crop))
    found = detector.detect(crop, threshold=detector.backend.unsure, long_side=_SEARCH_SIDE).points
    apart = np.linalg.norm(found.mean(axis=1) - usual.mean(axis=0), axis=1)
    return found[apart.argmin()] if apart.min(initial=np.inf) < len(crop) / (1 + margin) / 2 else usual
