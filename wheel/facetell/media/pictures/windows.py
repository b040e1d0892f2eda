"""Windows onto a picture. A window is a (3, 3) affine map from its own square, -0.5 to 0.5, to the picture's pixels."""

import cv2
import numpy as np

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def window(centre: np.ndarray | tuple[float, ...], size: float | np.ndarray, turn: float = 0.0) -> np.ndarray:
    """`size` is a side, or a width and a height. `turn` is in radians, clockwise on the screen."""
    cos, sin = np.cos(turn), np.sin(turn)
    matrix = np.array([[cos, -sin, centre[0]], [sin, cos, centre[1]], [0, 0, 1]])
    matrix[:2, :2] *= size
    return matrix


def whole(size: tuple[int, ...]) -> np.ndarray:
    """The window that is a whole picture of this width and height. A pixel's coordinates are those of its centre."""
    return window((np.array(size) - 1) / 2, np.array(size))


def around(points: np.ndarray, margin: float, turn: float = 0.0) -> np.ndarray:
    """The turned square about the points (or a box's two corners), wider than their mean extent by `margin`."""
    turning = window((0, 0), 1, turn)
    upright = inside(turning, points)
    low, high = np.nanmin(upright, axis=0), np.nanmax(upright, axis=0)
    return turning @ window((low + high) / 2, max(float(np.mean(high - low)), 1) * (1 + margin))


def mapped(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def inside(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The reverse of `mapped`: a picture's points, in a window's own coordinates."""
    return mapped(np.linalg.inv(matrix), points)


def look(rgb: np.ndarray, through: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """What the window shows, at this width and height. Outside the picture, its edge is repeated."""
    to_picture = through @ np.linalg.inv(whole(size))
    step = min(int(np.linalg.norm(to_picture[:2, :2], axis=0).min()), *rgb.shape[:2])
    if step > 1:  # a warp alone would skip pixels, and alias
        corners, limits = mapped(through, _CORNERS), np.array(rgb.shape[1::-1])
        low = np.clip(corners.min(axis=0) - step, 0, limits - step).astype(int)
        cells = np.maximum((np.minimum(corners.max(axis=0) + 2 * step, limits) - low) // step, 1).astype(int)
        (x0, y0), (x1, y1) = low, low + cells * step
        rgb = cv2.resize(rgb[y0:y1, x0:x1], cells.tolist(), interpolation=cv2.INTER_AREA)
        to_picture = np.linalg.inv(window(low + (step - 1) / 2, step)) @ to_picture
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(rgb, to_picture[:2], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
