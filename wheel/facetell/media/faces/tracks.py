"""Join the faces of separate frames into one track per person."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from facetell.lazy import LazyModule
from facetell.media.faces.detector import Faces

optimize = LazyModule("scipy.optimize")

_LEAST_SECONDS = 0.9  # for which a second person must be seen
_PERSISTENT = 0.3  # or, in a very short clip, in this share of it
_PATIENCE = 60  # searched frames of its shot, after which a track without a face is closed
_REACH = 2.0  # how far a face may move between sampled frames, in face sizes
_UNMATCHED = _REACH + 0.5  # the cost of leaving a track and a box apart


@dataclass
class Track:
    """One person in one shot. `frames` are positions in the list of searched frames."""

    frames: list[int] = field(default_factory=list)
    faces: list[int] = field(default_factory=list)  # which of each frame's faces
    boxes: list[np.ndarray] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    def add(self, frame: int, face: int, box: np.ndarray, score: float) -> None:
        position = bisect(self.frames, frame)
        self.frames.insert(position, frame)
        self.faces.insert(position, face)
        self.boxes.insert(position, box)
        self.scores.insert(position, score)


def link(
    detections: Sequence[Faces], shots: Sequence[int], seconds: np.ndarray, confident: float
) -> tuple[list[Track], list[Track]]:
    """The people in a video, most prominent first, and the tracks that are too brief or too unsure to be anyone.

    Each frame has its faces, its shot, and the seconds that it stands for. The most prominent track always counts.
    """
    needed = min(_LEAST_SECONDS, _PERSISTENT * seconds.sum())

    def lasts(track: Track) -> bool:
        return len(track.frames) >= min(2, len(detections)) and seconds[track.frames].sum() >= needed

    by_shot = defaultdict(list)
    for frame, shot in enumerate(shots):
        by_shot[shot].append(frame)
    tracks = [track for own in by_shot.values() for track in _joined(_followed(detections, own), confident, lasts)]
    tracks.sort(key=_prominence, reverse=True)
    counts = [track is tracks[0] or (lasts(track) and np.median(track.scores) >= confident) for track in tracks]
    return list(compress(tracks, counts)), list(compress(tracks, ~np.array(counts, bool)))


def _followed(detections: Sequence[Faces], frames: Sequence[int]) -> list[Track]:
    tracks: list[Track] = []
    current: list[Track] = []
    for step, frame in enumerate(frames):
        faces = detections[frame]
        current = [track for track in current if track.frames[-1] >= frames[max(step - _PATIENCE, 0)]]
        for face, track in enumerate(_continued(current, faces.boxes)):
            if track is None:
                tracks.append(track := Track())
                current.append(track)
            track.add(frame, face, faces.boxes[face], float(faces.scores[face]))
    return tracks


def _continued(tracks: list[Track], boxes: np.ndarray) -> list[Track | None]:
    """For each box the track that it continues, so that the total movement is least."""
    owners: list[Track | None] = [None] * len(boxes)
    if tracks and len(boxes):
        distances = _distances(np.array([track.boxes[-1] for track in tracks]), boxes)
        # Otherwise a stray box could take a person over from their long track.
        costs = np.where(distances < _REACH, distances + [[0.5 / len(track.frames)] for track in tracks], _UNMATCHED)
        # SciPy takes a third of a second to import, and most videos show one person.
        pairs = np.divmod([costs.argmin()], len(boxes)) if 1 in costs.shape else optimize.linear_sum_assignment(costs)
        for track, box in zip(*pairs, strict=True):
            owners[box] = tracks[track] if costs[track, box] < _UNMATCHED else None
    return owners


def _distances(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Movement in face sizes, plus a penalty for a change of size."""
    centres = [(boxes[:, :2] + boxes[:, 2:]) / 2 for boxes in (before, after)]
    old, new = (np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1), 1) for boxes in (before, after))
    moved = np.linalg.norm(centres[0][:, None] - centres[1], axis=2) / np.maximum(old[:, None], new)
    return moved + 2 * np.abs(np.log(old[:, None] / new))


def _joined(tracks: list[Track], confident: float, lasts: Callable[[Track], bool]) -> list[Track]:
    """After a fast move a face turns up somewhere else. A track that lasts stays apart, since it may be another's."""
    people: list[Track] = []
    for track in sorted(tracks, key=_prominence, reverse=True):
        is_fragment = people and not lasts(track) and np.median(track.scores) >= confident
        if is_fragment and not any(_has(people[0], frame) for frame in track.frames):
            for step in zip(track.frames, track.faces, track.boxes, track.scores, strict=True):
                people[0].add(*step)
        else:
            people.append(track)
    return people


def _has(track: Track, frame: int) -> bool:
    return track.frames[bisect(track.frames, frame) - 1] == frame


def _prominence(track: Track) -> float:
    return sum(track.scores)
