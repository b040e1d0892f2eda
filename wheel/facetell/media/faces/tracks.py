"""Join the faces of separate frames into one track per person."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from facetell.lazy import LazyModule
from facetell.media.faces.detector import Faces

optimize = LazyModule("scipy.optimize")

_PERSISTENT = 0.3  # the share of frames in which a second person must be seen
_NESTED = 0.7  # the share of the smaller box that lies in the larger
_REACH = 2.0  # how far a face may move between sampled frames, in face sizes
_UNMATCHED = _REACH + 0.5  # the cost of leaving a track and a box apart


@dataclass
class Track:
    """One person. `frames` are positions in the list of sampled frames."""

    frames: list[int] = field(default_factory=list)
    boxes: list[np.ndarray] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    def add(self, frame: int, box: np.ndarray, score: float) -> None:
        position = bisect(self.frames, frame)
        self.frames.insert(position, frame)
        self.boxes.insert(position, box)
        self.scores.insert(position, score)


def link(detections: Sequence[Faces], confident: float) -> list[Track]:
    """The people in a video, most prominent first. The first always counts; others if confident and persistent."""
    tracks: list[Track] = []
    for frame, faces in enumerate(detections):
        distinct = _distinct(faces.boxes)
        boxes, scores = faces.boxes[distinct], faces.scores[distinct].tolist()
        for box, score, track in zip(boxes, scores, _continued(tracks, boxes), strict=True):
            if track is None:
                tracks.append(track := Track())
            track.add(frame, box, score)
    needed = min(len(detections), max(2, _PERSISTENT * len(detections)))
    tracks = _join_across_cuts(tracks, confident, needed)
    others = [track for track in tracks[1:] if len(track.frames) >= needed and np.median(track.scores) >= confident]
    return tracks[:1] + others


def _distinct(boxes: np.ndarray) -> np.ndarray:
    """Drop a box that nests with a more confident one. A close-up gives both, with too low an IoU for NMS."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=2)
    nested = shared > _NESTED * np.minimum.outer(shared.diagonal(), shared.diagonal())
    return np.flatnonzero(~np.tril(nested, -1).any(axis=1))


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


def _join_across_cuts(tracks: list[Track], confident: float, needed: float) -> list[Track]:
    """Join confident tracks that never share a frame: after a cut or a fast move, a face turns up somewhere else."""
    people: list[Track] = []
    for track in sorted(tracks, key=_prominence, reverse=True):
        person = next((person for person in people if set(person.frames).isdisjoint(track.frames)), None)
        # A track that is long enough to count stays apart: this may be two people, shown in turn.
        if person is None or len(track.frames) >= needed or np.median(track.scores) < confident:
            people.append(track)
        else:
            for step in zip(track.frames, track.boxes, track.scores, strict=True):
                person.add(*step)
    return sorted(people, key=_prominence, reverse=True)


def _prominence(track: Track) -> float:
    return sum(track.scores)
