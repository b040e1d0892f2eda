"""Tell from thumbnails whether a video's picture has changed, and which shot a frame belongs to."""

import numpy as np

from facetell.media.pictures.images import resize

_SIDE = 16
_CHANGED_LEVELS, _CHANGED_CELLS = 40, 4  # a small inset covers about this many cells
_SAME_SHOT = 0.7  # correlation from one frame to the next
_SAME_CAMERA = 0.9  # and of a shot's first frame with the last of an earlier one
_REMEMBERED = 32  # shots


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    step = max(1, min(rgb.shape[:2]) // (4 * _SIDE))
    return resize(np.ascontiguousarray(rgb[::step, ::step]), (_SIDE, _SIDE))


def has_changed(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether something may have come into the picture."""
    return bool((np.abs(before.astype(int) - after).max(axis=2) > _CHANGED_LEVELS).sum() >= _CHANGED_CELLS)


def is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    return _correlation(before, after) < _SAME_SHOT


class Shots:
    """Numbers a video's shots. One that returns to an earlier camera, as in an interview, gets its number again."""

    def __init__(self) -> None:
        self._last: dict[int, np.ndarray] = {}  # the last thumbnail of each recent shot, the current one last
        self._count = 0

    def of(self, picture: np.ndarray) -> int:
        """The shot of the next frame's thumbnail."""
        shot = next(reversed(self._last), 0)
        if self._last and is_cut(self._last[shot], picture):
            likeness, shot = max((_correlation(last, picture), number) for number, last in self._last.items())
            if likeness < _SAME_CAMERA:
                shot = self._count = self._count + 1
        self._last.pop(shot, None)
        self._last = dict([*self._last.items(), (shot, picture)][-_REMEMBERED:])
        return shot


def _correlation(before: np.ndarray, after: np.ndarray) -> float:
    """Blind to lighting. Two flat pictures count as alike."""
    one, other = ((picture - picture.mean(axis=(0, 1))).ravel() for picture in (before, after))
    return float((one @ other + one.size) / np.sqrt((one @ one + one.size) * (other @ other + one.size)))
