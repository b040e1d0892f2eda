"""Warp pictures by moving the corners of a mesh of triangles."""

import cv2
import numpy as np
from scipy.spatial import Delaunay

_GRID = 256  # the most rows and columns on which a warp is worked out. It is smooth between them.


class Mesh:
    """Triangles between a face's points and the border of a square picture, which stays where it is."""

    def __init__(self, points: np.ndarray, side: int) -> None:
        steps = np.linspace(-1, side, 5)
        grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        self._side = side
        self._border = grid[np.isin(grid, (-1, side)).any(axis=1)]
        triangles = Delaunay(np.vstack([points, self._border])).simplices
        self._edges = np.unique(np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
        self._lines = (np.arange(min(side, _GRID)) + 0.5) * max(side / _GRID, 1) - 0.5
        self._grid = self._in_line(np.arange(len(self._lines))[:, None], self._lines)

    def warp(self, pictures: list[tuple[np.ndarray, np.ndarray]], target: np.ndarray) -> list[np.ndarray]:
        """Each (picture, its points), bent so that its points lie on `target`.

        Along a row, the offset to a pixel's source changes linearly between one edge and the next. So it is worked out
        where rows cross edges and interpolated in between, which can leave no hole and no seam.
        """
        first, last = self._ends(target).imag
        edge, row = np.nonzero((self._lines < first[:, None]) != (self._lines < last[:, None]))
        along = (self._lines[row] - first[edge]) / (last - first)[edge]

        def crossings(points: np.ndarray) -> np.ndarray:
            start, end = self._ends(points)[:, edge]
            return start + along * (end - start)

        knots = self._in_line(row, crossings(target).real.clip(-1, self._side))
        order = np.argsort(knots)
        warped = []
        for rgb, points in pictures:
            offsets = np.interp(self._grid, knots[order], (crossings(points) - crossings(target))[order])
            warped.append(
                _remapped(rgb, cv2.resize(np.dstack([offsets.real, offsets.imag]).astype(np.float32), rgb.shape[:2]))
            )
        return warped

    def _ends(self, points: np.ndarray) -> np.ndarray:
        """(2, edges), as x + iy."""
        return (np.vstack([points, self._border]) @ (1, 1j))[self._edges.T]

    def _in_line(self, row: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Places with the rows laid end to end, each with its borders."""
        return row * (self._side + 2) + x


def _remapped(rgb: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(rgb, offsets, None, flags, borderMode=cv2.BORDER_REPLICATE)
