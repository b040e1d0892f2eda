"""Keep a few of the frames that stream past, so that a page can show them without decoding the video again."""

from typing import NamedTuple

import numpy as np

from facetell.media.faces.search import Sighting
from facetell.media.pictures.images import Picture

_STRETCHES = 8  # of a video's time
_MOST_FRAMES = 40


class Kept(NamedTuple):
    logit: float
    frame: Picture
    seen: Sighting


class Album:
    """The most suspect frame for each stretch of time, and each place and size of a face."""

    def __init__(self, seconds: float) -> None:
        self._stretch = max(seconds, 1e-3) / _STRETCHES
        self._best: dict[tuple[int, ...], Kept] = {}

    def offer(self, frame: Picture, seen: Sighting, logits: np.ndarray) -> None:
        """`logits` has one for each face, or NaN."""
        for box, side, logit in zip(seen.faces.boxes, seen.faces.sides, logits, strict=True):
            if not np.isnan(logit):
                scale = round(float(np.log2(side)))
                key = int(frame.time / self._stretch), scale, *((box[:2] + box[2:]) / 2 ** (scale + 1)).astype(int)
                if key not in self._best or logit > self._best[key].logit:
                    self._best[key] = Kept(logit, frame, seen)
        if len(self.frames) > _MOST_FRAMES:
            ranked = sorted(self._best.values(), key=lambda kept: -kept.logit)
            staying = list(dict.fromkeys(kept.frame.index for kept in ranked))[:_MOST_FRAMES]
            self._best = {key: kept for key, kept in self._best.items() if kept.frame.index in staying}

    @property
    def frames(self) -> dict[int, Kept]:
        """By their numbers."""
        return {kept.frame.index: kept for kept in self._best.values()}
