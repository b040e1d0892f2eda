"""The sections of a keypoint `explain` page: the points on the photo, and on each face."""

import cv2
import numpy as np

from facetell.engine.reports.exhibits import Case, Exhibit, Shown
from facetell.media.pictures import windows
from facetell.media.pictures.photo import Photo

_FACE_SIDE = 288
_MOST_FACES = 60
_FINE = 4  # bits of a pixel, in OpenCV's drawing


def exhibits(case: Case) -> list[Exhibit]:
    photo, answer = Photo(case.item.pixels()), case.answer
    whole = photo.rgb(min(case.picture_side, max(photo.size)))
    scale = whole.shape[1] / photo.size[0]
    whole = _dotted(whole, answer.points.reshape(-1, 2) * scale, np.ptp(answer.points, axis=1).max() * scale)
    faces = []
    for number, points in enumerate(answer.points[:_MOST_FACES] if answer.points.shape[1] > 1 else (), 1):
        window = windows.around(points, 0.4)
        inside = (windows.inside(window, points) + 0.5) * _FACE_SIDE - 0.5
        faces.append(Shown(_dotted(photo.look(window, (_FACE_SIDE,) * 2), inside, _FACE_SIDE), f"face {number}"))
    unseen = "Faces that the detector missed have no points. A hidden point is still given, where it is likeliest."
    return [
        Exhibit("Points", pictures=[Shown(whole, "{} × {}".format(*photo.size))], details=faces),
        Exhibit("What was not looked at", [unseen]),
    ]


def _dotted(rgb: np.ndarray, points: np.ndarray, face_size: float) -> np.ndarray:
    rgb, radius = rgb.copy(), round(max(face_size / 100, 0.6 if len(points) > 1 else 3) * 2**_FINE)
    for x, y in (points * 2**_FINE).round().astype(int).tolist():
        cv2.circle(rgb, (x, y), radius, (0, 255, 80), cv2.FILLED, cv2.LINE_AA, _FINE)
    return rgb
