"""Warp pictures by moving the corners of a mesh of triangles."""

import cv2
import numpy as np
from scipy.spatial import Delaunay


class Mesh:
    """Triangles between a face's points and the border of a square picture, which stays where it is."""

    def __init__(self, points: np.ndarray, side: int) -> None:
        steps = np.linspace(-1, side, 5)
        grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        self._border = grid[np.isin(grid, (-1, side)).any(axis=1)]
        self._triangles = Delaunay(np.vstack([points, self._border])).simplices
        self._pixels = np.stack([*np.mgrid[:side, :side][::-1], np.ones((side, side))], axis=-1).astype(np.float32)

    def warp(self, pictures: list[tuple[np.ndarray, np.ndarray]], target: np.ndarray) -> list[np.ndarray]:
        """Each (picture, its points), bent so that its points lie on `target`."""
        corners = self._corners(target)
        # Every output pixel looks up where it comes from, so there can be no hole and no seam.
        owners = np.zeros(self._pixels.shape[:2], np.uint16)
        matrices = np.concatenate([corners, np.ones((len(corners), 3, 1))], axis=2)
        areas = np.abs(np.linalg.det(matrices)) / 2
        for triangle in np.argsort(areas):  # the large ones last, since they are the better guide along a shared edge
            cv2.fillConvexPoly(owners, (corners[triangle] * 16).round().astype(np.int32), int(triangle), shift=4)
        to_weights = np.linalg.pinv(matrices).astype(np.float32)
        weights = np.einsum("yxi,yxij->yxj", self._pixels, to_weights.take(owners, axis=0))
        # A sliver, such as between closed lips, owns pixels that lie outside it. They must not be flung far away.
        slivers = np.nonzero((weights < -0.5).any(axis=-1))
        bounded = np.maximum(weights[slivers], 1e-6)
        weights[slivers] = bounded / bounded.sum(axis=-1, keepdims=True)
        warped = []
        for rgb, points in pictures:
            sources = self._corners(points).astype(np.float32).transpose(2, 0, 1)
            x, y = (np.einsum("yxi,yxi->yx", weights, axis.take(owners, axis=0)) for axis in sources)
            warped.append(cv2.remap(rgb, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
        return warped

    def _corners(self, points: np.ndarray) -> np.ndarray:
        return np.vstack([points, self._border])[self._triangles]
