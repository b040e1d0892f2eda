"""Follow the people of a video as its frames stream past: a survey first, and the frames between only where asked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from facetell.media.faces.detector import FaceDetector, Faces
from facetell.media.faces.search import Search, Sighting
from facetell.media.faces.tracks import Track, link
from facetell.media.pictures.images import Picture
from facetell.media.video.reader import Length
from facetell.media.video.shots import Shots, is_cut

LONGEST_GAP = 2.0  # seconds

_BATCH = 32  # frames in memory
_SURVEY_GAP = 1.8  # seconds
_LEAST_SURVEYED = 6  # frames, however short the clip

Found = list[tuple[Picture, Sighting]]


def in_batches(frames: Iterable[Picture]) -> Iterator[list[Picture]]:
    frames = iter(frames)
    while batch := list(islice(frames, _BATCH)):
        yield batch


@dataclass(frozen=True)
class Timeline:
    """The frames that were searched, and who is in them."""

    indices: list[int]  # in the video
    times: np.ndarray
    weights: np.ndarray  # how many of the sampled frames each stands for
    length: Length
    detections: Sequence[Faces] = field(repr=False)
    shots: Sequence[int]

    @cached_property
    def edges(self) -> np.ndarray:
        """Each frame stands for the time between two of these."""
        return np.concatenate([[0], (self.times[:-1] + self.times[1:]) / 2, [max(self.length.seconds, self.times[-1])]])

    @property
    def longest_gap(self) -> float:
        return float(np.diff([0, *self.times, self.edges[-1]]).max())

    def tracks(self, confident: float) -> tuple[list[Track], list[Track]]:
        """The people, and the tracks that are too brief or too unsure to be anyone."""
        return link(self.detections, self.shots, np.diff(self.edges), confident)


class Watch:
    """One detector's pass over one video.

    `study` is given searched frames, some at a time. `is_settled` is given two surveyed frames that it has studied,
    and says whether those between them can be passed over.
    """

    def __init__(
        self,
        detector: FaceDetector,
        length: Length,
        study: Callable[[Found], None],
        is_settled: Callable[[Picture, Picture], bool] = lambda before, after: False,
    ) -> None:
        self._search, self._length, self._study, self._is_settled = Search(detector), length, study, is_settled
        self._step = max(1, length.frames // _LEAST_SURVEYED)
        self._position = 0  # of the next frame among the sampled ones
        self._last: tuple[Picture, Sighting] | None = None
        self._shots = Shots()
        self._rows: list[tuple[int, int, float, Faces, int]] = []

    def take(self, batch: Sequence[Picture]) -> None:
        """The next sampled frames."""
        frames = dict(enumerate(batch, self._position))
        surveyed = self._to_survey(frames)
        seen = dict(zip(surveyed, self._search.survey([frames[position] for position in surveyed]), strict=True))
        self._study([(frames[position], seen[position]) for position in surveyed])
        if self._last:
            surveyed.insert(0, self._position - 1)
            frames[surveyed[0]], seen[surveyed[0]] = self._last

        closer: dict[int, Sighting] = {}
        for first, last in pairwise(surveyed):
            before, after = seen[first], seen[last]
            is_alike = len(before.faces) == len(after.faces) and not is_cut(before.thumbnail, after.thumbnail)
            if not (is_alike and self._is_settled(frames[first], frames[last])):
                closer |= {at: self._search.follow(frames[at], before, after) for at in range(first + 1, last)}
        self._study([(frames[position], sighting) for position, sighting in closer.items()])

        for position, sighting in sorted((seen | closer).items())[bool(self._last) :]:
            frame, shot = frames[position], self._shots.of(sighting.thumbnail)
            self._rows.append((position, frame.index, frame.time, sighting.faces, shot))
        self._last = batch[-1], seen[surveyed[-1]]
        self._position += len(batch)

    def timeline(self) -> Timeline:
        positions, indices, times, detections, shots = zip(*self._rows, strict=True)
        weights = np.diff([-0.5, *np.add(positions[:-1], positions[1:]) / 2, self._position - 0.5])
        return Timeline(list(indices), np.array(times), weights, self._length, detections, shots)

    def _to_survey(self, frames: dict[int, Picture]) -> list[int]:
        """As few as leave no long gap, and the batch's last."""
        last, time = (self._position - 1, self._last[0].time) if self._last else (0, -np.inf)
        chosen = []
        for position, frame in frames.items():
            following = frames.get(position + 1)
            if following is None or following.time - time > _SURVEY_GAP or position - last >= self._step:
                chosen.append(position)
                last, time = position, frame.time
        return chosen
