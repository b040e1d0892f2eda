"""A still picture, which is decoded at no higher a resolution than is asked for."""

from pathlib import Path

import numpy as np

from facetell.media.pictures import windows
from facetell.media.pictures.formats import picture_format
from facetell.media.pictures.images import Rect, cut, fit, picture_size, read_image, shrink

_SPARE = 1.6  # the detector's copy is decoded this much larger, so that faces can mostly be cut from it too


class Photo:
    """Coordinates are always those of the full picture. `source` is a file, or pixels that are already decoded."""

    def __init__(self, source: Path | np.ndarray, index: int = 0, time: float = 0.0) -> None:
        self.index, self.time = index, time  # of a video's frame
        if isinstance(source, Path) and picture_format(source) != "JPEG":
            source = read_image(source)  # there is no other way to decode it
        self._source = source
        self.size = picture_size(source) if isinstance(source, Path) else (source.shape[1], source.shape[0])
        self._decoded = {} if isinstance(source, Path) else {1: source}  # by the factor that each is smaller by

    def rgb(self, long_side: int | None = None) -> np.ndarray:
        if long_side is None:
            return self._coarsest(1)[0]
        return shrink(self._coarsest(max(self.size) / long_side, _SPARE)[0], fit(self.size, long_side))

    def crop(self, rect: Rect) -> np.ndarray:
        return cut(self.rgb(), rect)

    def look(self, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        pixels, step = self._coarsest((np.linalg.norm(window[:2, :2], axis=0) / size).min())
        return windows.look(pixels, np.linalg.inv(windows.window(((step - 1) / 2,) * 2, step)) @ window, size)

    def _coarsest(self, most: float, spare: float = 1.0) -> tuple[np.ndarray, int]:
        step = max((step for step in self._decoded if step <= max(most, 1)), default=None)
        if step is None:
            assert isinstance(self._source, Path)
            wanted = max(step for step in (1, 2, 4, 8) if step <= max(most / spare, 1))
            pixels = read_image(self._source, wanted)
            step = 1 if pixels.shape[1::-1] == self.size else wanted
            self._decoded[step] = pixels
        return self._decoded[step], step
