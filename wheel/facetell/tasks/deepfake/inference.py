"""From a video or a photo to the faces that a network is shown, and from its logits to one answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from facetell.engine.task import Answer, Effort, Views
from facetell.errors import NoFaceError
from facetell.files import stamp
from facetell.media.faces.detector import FaceDetector
from facetell.media.faces.people import find_people, refuse_crowd
from facetell.media.faces.tracks import Track
from facetell.media.ops import Damage
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import Picture, centre_square, read_image, resize, square_around
from facetell.media.pictures.photo import Photo
from facetell.media.video.reader import sample_frames
from facetell.tasks.deepfake.settings import DeepfakeSettings

# A picture is a ready-made crop if it is about square and at most this much wider than its face.
MAX_CROP_MARGIN = 1.5
_MAX_CROP_ASPECT = 1.35
_LOOSEST_CROP = 1.4  # times the width of a run's crops. A wider picture is cut as a photo is.
_MORE_FRAMES = (0.67, 1, 1.5, 2)  # times the default. More change an average very little.
_FEW_FRAMES = 12
_SHORT_READS = ((10, 0.7), (8, 0.5), (8, 0.35), (6, 0.2), (4, 0.1), (3, 0.04), (2, 0.0))  # frames, span


@dataclass(frozen=True)
class Verdict(Answer):
    """The `probability` that a video or a photo is fake, as in `load("run").predict("clip.mp4").probability`."""

    probability: float

    def cells(self) -> tuple[float]:
        return (round(self.probability, 6),)


@dataclass(frozen=True, kw_only=True)
class FaceViews(Views):
    people: np.ndarray  # whose face each is
    times: np.ndarray

    def pool(self, outputs: np.ndarray) -> np.ndarray:
        """Average each person's frames. A video is as fake as its most suspect person."""
        return np.max([outputs[self.people == person].mean(axis=0) for person in np.unique(self.people)], axis=0)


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
            return cls(path, [Photo(damage(pixels) if damage else pixels)])
        if damage is None:
            return cls(path, sample_frames(path, count, span=span, threads=threads))
        with damage.rewritten(path) as source:
            decode = _decoded_once if source == path else _decoded_once.__wrapped__
            frames = decode(source, stamp(source), count, span, threads)
        if damage.ops:
            frames = [Photo(damage(frame.rgb()), frame.index, frame.time) for frame in frames]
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


def view_faces(footage: Footage, *, task: DeepfakeSettings, detector: FaceDetector) -> FaceViews:
    """Every person's face in every frame. A run that learned ready-made crops takes one like them whole."""
    tracks, frames = footage.tracks(detector), footage.frames
    margin = crop_margin(frames[0], tracks[0].boxes[0]) if task.pictures == "crops" and len(frames) == 1 else None
    if margin is not None and 1 + margin <= _LOOSEST_CROP * (1 + max(task.margin, 0)):
        seen = [(0, frames[0], centre_square(frames[0].rgb()))]
    else:
        seen = [
            (person, frames[position], frames[position].crop(square_around(box, task.margin, task.offset)))
            for person, track in enumerate(tracks)
            for position, box in zip(track.frames, track.boxes, strict=True)
        ]
    people = np.array([person for person, _, _ in seen])
    with_face = len({frame.index for _, frame, _ in seen})
    return FaceViews(
        np.stack([resize(face, task.shape) for _, _, face in seen]),
        {"frames": len(frames), "frames_with_face": with_face, "people": int(people.max()) + 1},
        people=people,
        times=np.array([frame.time for _, frame, _ in seen]),
    )


def video_efforts(default: Effort) -> list[Effort]:
    """From least to most. Going down, frames go first, then models, then the span that is decoded."""
    few = min(_FEW_FRAMES, default.frames)
    steps = [Effort(min(frames, few), span, 1) for frames, span in _SHORT_READS if span <= default.span]
    steps += [Effort(few, default.span, models) for models in range(1, default.models + 1)]
    steps += [replace(default, frames=max(few, round(default.frames * share))) for share in _MORE_FRAMES]
    return sorted(set(steps))
