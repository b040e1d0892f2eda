"""Find the faces in a photo or a video's frames: small ones beside large ones, dark ones, and those on their side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facetell.errors import ItemError
from facetell.media.faces.detector import FaceDetector, Faces
from facetell.media.pictures.images import Picture
from facetell.media.video.shots import has_changed, thumbnail

MAX_IN_PHOTO, MAX_IN_VIDEO = 1000, 64  # faces in one picture. A video call's gallery shows up to 49.

_CONTEXT = 0.4  # how far around a known face to search, in face sizes
_CELL = 32  # the detectors' coarsest stride: a window on this grid gives the boxes that the whole picture would
_PROBES = 4  # frames that show whether another look is worth taking at the rest
_LARGEST_FACE = 280  # in the detector's pixels. It may take the parts of a larger face for faces.
_SMALL_FACE = 24  # below this it misses many
_CLOSE_LOOK_EVERY = 10.0  # seconds, in a picture that does not change
_NESTED = 0.7  # the share of the smaller box that lies in the larger


class Look(NamedTuple):
    """One way to show a picture to the detector."""

    long_side: int
    threshold: float
    turns: int = 0  # quarter turns anticlockwise
    brighten: bool = False


@dataclass(frozen=True)
class Sighting:
    """The faces of one picture in its own pixels, by the look that found them."""

    found: dict[Look, Faces]
    size: tuple[int, int]
    thumbnail: np.ndarray

    @cached_property
    def faces(self) -> Faces:
        return Faces.joined(list(self.found.values()))

    @property
    def turns(self) -> int:
        """The quarter turns anticlockwise that set its faces upright."""
        return next((look.turns for look in self.found), 0)


class Search:
    """The search of one photo or video. Give it the frames in order, a few at a time."""

    def __init__(self, detector: FaceDetector) -> None:
        self._detector, self._backend = detector, detector.backend
        self._upright = (1 + self._backend.confident) / 2  # a score that a face on its side hardly reaches
        self._probes = _PROBES
        self._turns = 0
        self._looked_closely: tuple[float, np.ndarray] | None = None  # the last frame that hid no small face

    def survey(self, frames: Sequence[Picture]) -> list[Sighting]:
        """Search these frames whole, with costlier looks where the usual one finds nobody or may miss somebody."""
        sightings: list[Sighting] = []
        for _, group in groupby(frames, lambda frame: frame.size):  # a recording may change its size on the way
            alike = list(group)
            sightings += map(self._with_small_faces, alike, self._first_looks(alike))
        self._probes = 1  # a long video may have no face for most of its length
        return sightings

    def follow(self, frame: Picture, before: Sighting, after: Sighting) -> Sighting:
        """Search a frame between two surveyed ones, only where those show faces."""
        found = {}
        for look in before.found | after.found:
            known = [each.found[look] for each in (before, after) if look in each.found]
            small = _shown(frame, look)
            nearby = before.size == after.size == frame.size and self._near(small, look, frame.size, known)
            found[look] = nearby or self._detected(small, look, frame.size)
        return Sighting(_distinct(*found.items()), frame.size, thumbnail(small) if found else thumbnail(frame.rgb(64)))

    def _first_looks(self, frames: Sequence[Picture]) -> list[Sighting]:
        own = max(frames[0].size)
        usual = Look(min(self._backend.long_side, own), self._backend.threshold, self._turns)
        seen = [self._look(frame, usual) for frame in frames]
        if (turns := self._best_turns(frames, seen, usual)) != usual.turns:
            self._turns, usual = turns, usual._replace(turns=turns)
            turned = [self._look(frame, usual) for frame in frames]
            seen = [max(pair, key=_best_score) for pair in zip(seen, turned, strict=True)]
        largest = [each.faces.sides.max() for each in seen if each.faces]
        if largest and np.median(largest) * usual.long_side / own > _LARGEST_FACE:
            halved = [self._look(frame, usual._replace(long_side=usual.long_side // 2)) for frame in frames]
            seen = [small if small.faces else large for small, large in zip(halved, seen, strict=True)]
        for retry in (
            usual._replace(brighten=True),
            usual._replace(long_side=usual.long_side // 3),  # a close-up
            usual._replace(long_side=usual.long_side * 2),  # someone far away
            usual._replace(threshold=self._backend.unsure),
            Look(usual.long_side // 2, self._backend.unsure, usual.turns, brighten=True),
        ):
            missing = [position for position, each in enumerate(seen) if not each.faces]
            if len(missing) <= len(frames) // 2:
                break
            probes = missing[:: -(-len(missing) // self._probes)]
            for positions in (probes, [position for position in missing if position not in probes]):
                for position in positions:
                    seen[position] = self._look(frames[position], retry)
                if not any(seen[position].faces for position in positions):
                    break
        return seen

    def _best_turns(self, frames: Sequence[Picture], seen: Sequence[Sighting], usual: Look) -> int:
        scores = [_best_score(each) for each in seen]
        middle = int(np.argsort(scores)[(len(scores) - 1) // 2])
        if scores[middle] >= self._upright:
            return usual.turns
        others = [turns for turns in range(4) if turns != usual.turns]
        turned = {turns: _best_score(self._look(frames[middle], usual._replace(turns=turns))) for turns in others}
        best = max(turned, key=turned.__getitem__)
        return best if turned[best] >= self._upright else usual.turns

    def _with_small_faces(self, frame: Picture, seen: Sighting) -> Sighting:
        """Look at twice the scale, and then at four times, unless an unchanged picture has been looked at so."""
        own, long_side = max(frame.size), self._backend.long_side
        found, look_again = seen.found, False
        if (last := self._looked_closely) and seen.faces.sides.min(initial=own) * long_side / own >= _SMALL_FACE:
            time, picture = last
            look_again = has_changed(picture, seen.thumbnail)  # a newcomer may not face the camera at once
            if frame.time - time < _CLOSE_LOOK_EVERY and not look_again:
                return seen
        for scale in (2, 4):
            coarser = long_side * scale // 2
            smallest = Faces.joined(list(found.values())).sides.min(initial=own) * coarser / own
            # After the first step, go on only where faces are barely detectable, or where large ones could hide.
            if own < 1.3 * coarser or (scale > 2 and smallest >= _SMALL_FACE and own <= 4 * coarser):
                break
            look = Look(min(scale * long_side, own), self._backend.threshold, seen.turns or self._turns)
            closer = self._detected(_shown(frame, look), look, frame.size)
            closer = closer.only(closer.sides * coarser / own < 2 * _SMALL_FACE)
            # A barely detectable face has a surer box from closer up.
            clear = {each: faces.only(faces.sides * coarser / own >= _SMALL_FACE) for each, faces in found.items()}
            found = _distinct(*clear.items(), (look, closer), *found.items())
            look_again = look_again or look in found
        self._looked_closely = None if look_again else (frame.time, seen.thumbnail)
        return Sighting(found, seen.size, seen.thumbnail)

    def _look(self, frame: Picture, look: Look) -> Sighting:
        small = _shown(frame, look)
        return Sighting(_distinct((look, self._detected(small, look, frame.size))), frame.size, thumbnail(small))

    def _detected(self, small: np.ndarray, look: Look, size: tuple[int, int]) -> Faces:
        return self._in_part(small, look).moved(np.divide(size, small.shape[1::-1]))

    def _near(self, small: np.ndarray, look: Look, size: tuple[int, int], known: Sequence[Faces]) -> Faces | None:
        """None if a face has gone, or if the window cuts one."""
        scale = np.divide(size, small.shape[1::-1])
        around = Faces.joined(known).moved(1 / scale)
        context = _CONTEXT * around.sides[:, None]
        x0, y0 = (np.floor(((around.boxes[:, :2] - context).min(axis=0) / _CELL).clip(0)) * _CELL).astype(int)
        x1, y1 = (np.ceil((around.boxes[:, 2:] + context).max(axis=0) / _CELL) * _CELL).astype(int)
        faces = self._in_part(small[y0:y1, x0:x1], look).moved(shift=(x0, y0))
        is_whole = (faces.boxes[:, :2] > (x0, y0)).all() and (faces.boxes[:, 2:] < (x1, y1)).all()
        return faces.moved(scale) if is_whole and len(faces) >= min(map(len, known)) else None

    def _in_part(self, rgb: np.ndarray, look: Look) -> Faces:
        turned = np.ascontiguousarray(np.rot90(rgb, look.turns))
        [faces] = self._detector.detect_batch([turned], threshold=look.threshold)
        return faces.turned_back(look.turns, turned.shape[1::-1])


def find_faces(photo: Picture, detector: FaceDetector) -> Sighting:
    return Search(detector).survey([photo])[0]


def refuse_crowd(path: Path, faces: int, *, in_video: bool = False) -> None:
    if faces > (limit := MAX_IN_VIDEO if in_video else MAX_IN_PHOTO):
        raise ItemError(path, f"{faces} faces are over the limit of {limit}")


def _best_score(sighting: Sighting) -> float:
    return float(sighting.faces.scores.max(initial=0))


def _distinct(*found: tuple[Look, Faces]) -> dict[Look, Faces]:
    """Drop a box that nests with an earlier one. A close-up gives both, with too low an IoU for NMS."""
    faces, looks = Faces.joined([own for _, own in found]), [look for look, own in found for _ in range(len(own))]
    sides = np.minimum(faces.boxes[:, None, 2:], faces.boxes[:, 2:]) - np.maximum(
        faces.boxes[:, None, :2], faces.boxes[:, :2]
    )
    shared = sides.clip(0).prod(axis=2)
    nested = shared > _NESTED * np.minimum.outer(shared.diagonal(), shared.diagonal())
    kept: dict[Look, list[int]] = {}
    is_kept = np.zeros(len(faces), bool)
    for face, look in enumerate(looks):
        if not nested[face, is_kept].any():
            is_kept[face] = True
            kept.setdefault(look, []).append(face)
    return {look: faces.only(np.array(own)) for look, own in kept.items()}


def _shown(frame: Picture, look: Look) -> np.ndarray:
    rgb = frame.rgb(max(look.long_side, 1))
    return _brightened(rgb) if look.brighten else rgb


def _brightened(rgb: np.ndarray) -> np.ndarray:
    """Stretch the highlights to white, then bring the mean up to mid-gray, as for a face against a bright window."""
    levels = (np.arange(256) / max(np.percentile(rgb, 99.5), 1)).clip(0, 1)
    gamma = np.log(0.5) / np.log(np.clip(levels[round(rgb.mean())], 0.01, 0.5))
    return cv2.LUT(rgb, (levels**gamma * 255).round().astype(np.uint8))
