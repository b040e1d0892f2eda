"""From a video or a photo to the faces that a network is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from facetell.errors import NoFaceError
from facetell.files import stamp
from facetell.media.faces import FaceDetector
from facetell.media.formats import is_picture
from facetell.media.images import Picture, Still, centre_square, read_image, resize, square_around
from facetell.media.ops import Damage
from facetell.media.people import find_people, refuse_crowd
from facetell.media.tracks import Track
from facetell.media.video import sample_frames

# A picture is a ready-made crop if it is about square and at most this much wider than its face.
MAX_CROP_MARGIN = 1.5
_MAX_CROP_ASPECT = 1.35


@dataclass(frozen=True)
class FaceViews:
    pixels: np.ndarray  # (N, size, size, 3)
    people: np.ndarray  # whose face each is
    times: np.ndarray
    counts: dict[str, int]


@dataclass
class Footage:
    """An item's sampled frames. It remembers what was found in them, for the next run of an ensemble."""

    path: Path
    frames: Sequence[Picture]
    _tracks: dict[str, list[Track]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, count: int, span: float = 1.0, threads: int = 1, damage: Damage | None = None) -> Self:
        if is_picture(path):
            pixels = read_image(path)
            return cls(path, [Still(damage(pixels) if damage else pixels)])
        if damage is None:
            return cls(path, sample_frames(path, count, span=span, threads=threads))
        with damage.rewritten(path) as source:
            decode = _decoded_once if source == path else _decoded_once.__wrapped__
            frames = decode(source, stamp(source), count, span, threads)
        if damage.ops:
            frames = [Still(damage(frame.rgb()), frame.index, frame.time) for frame in frames]
        return cls(path, frames)

    def tracks(self, detector: FaceDetector) -> list[Track]:
        if detector.name not in self._tracks:
            self._tracks[detector.name] = find_people(self.frames, detector)
        if not self._tracks[detector.name]:
            raise NoFaceError(self.path, f"{detector.name} found no face in {len(self.frames)} frame(s)")
        refuse_crowd(self.path, len(self._tracks[detector.name]), len(self.frames))
        return self._tracks[detector.name]


@lru_cache(maxsize=1)
def _decoded_once(path: Path, _stamp: object, count: int, span: float, threads: int) -> Sequence[Picture]:
    """Validation asks for one video many times in a row, with other damage each time."""
    return sample_frames(path, count, span=span, threads=threads)


def crop_margin(picture: Picture, box: np.ndarray) -> float | None:
    """The margin that the picture leaves around the box, or None if it is a photo rather than a crop."""
    margin = max(picture.size) / float((box[2:] - box[:2]).max()) - 1
    return margin if margin <= MAX_CROP_MARGIN and max(picture.size) <= _MAX_CROP_ASPECT * min(picture.size) else None


def view_faces(footage: Footage, *, detector: FaceDetector, margin: float, size: int, crops: bool) -> FaceViews:
    """Every person's face in every frame. With `crops`, a ready-made crop is taken whole, as it was in training."""
    tracks, frames = footage.tracks(detector), footage.frames
    if crops and is_picture(footage.path) and crop_margin(frames[0], tracks[0].boxes[0]) is not None:
        seen = [(0, frames[0], centre_square(frames[0].rgb()))]
    else:
        seen = [
            (person, frames[position], frames[position].crop(square_around(box, margin)))
            for person, track in enumerate(tracks)
            for position, box in zip(track.frames, track.boxes, strict=True)
        ]
    people = np.array([person for person, _, _ in seen])
    with_face = len({frame.index for _, frame, _ in seen})
    return FaceViews(
        np.stack([resize(face, (size, size)) for _, _, face in seen]),
        people,
        np.array([frame.time for _, frame, _ in seen]),
        {"frames": len(frames), "frames_with_face": with_face, "people": int(people.max()) + 1},
    )
