"""What a worker does for one item while the face cache is made."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facetell.errors import FacetellError, ItemError, NoFaceError, UnreadableError
from facetell.media.faces.detector import FaceDetector
from facetell.media.faces.people import Watch
from facetell.media.faces.search import refuse_crowd
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import read_image, square_around
from facetell.media.pictures.photo import Photo
from facetell.media.video.reader import Length, chosen_frames, evenly
from facetell.tasks.deepfake.entry import Entry, Face, capped, write_entry
from facetell.tasks.deepfake.pairs import paired_faces

_LEAST_PRESENCE = 0.3  # of a second person, as a share of the frames
_LEAST_SIZE = 0.25  # and of the largest face


@dataclass(frozen=True)
class Job:
    path: Path
    entry: Path
    original: Path | None  # its entry


class Extractor:
    def __init__(self, detector: str, frames: int, margin: float, threads: int) -> None:
        self._detector = FaceDetector(detector)
        self._frames = frames
        self._margin = margin
        self._threads = threads

    def __call__(self, job: Job) -> None:
        try:
            people, facts = self._paired(job) or self._detected(job.path)
        except UnreadableError:  # not stored, since it may be mended with no change to the file
            raise
        except ItemError as error:  # stored too, so that a resume does not search again
            people, facts = [], {"status": error.status, "reason": error.reason}
        try:
            write_entry(job.entry, people, **facts)
        except OSError as error:  # not this item's fault, so it stops the job
            raise FacetellError(f"cannot write the face cache: {error}") from None

    def _paired(self, job: Job) -> tuple[list[list[Face]], dict] | None:
        if job.original is None or not job.original.exists():
            return None
        with Entry(job.original) as original:
            people = original.people and paired_faces(job.path, original, self._threads)
        return (people, {}) if people else None

    def _detected(self, path: Path) -> tuple[list[list[Face]], dict]:
        length = 1

        def choose(offered: np.ndarray) -> np.ndarray:
            nonlocal length
            length = len(offered)
            return evenly(self._frames)(offered)

        # Evenly spaced: a fake takes these same frames, and keyframes in originals alone would leak the label.
        frames = [Photo(read_image(path))] if is_picture(path) else chosen_frames(path, choose, self._threads)
        watch = Watch(self._detector, Length(len(frames), frames[-1].time), lambda found: None)
        watch.take(frames)
        tracks, _ = watch.timeline().tracks(self._detector.backend.confident)
        if not tracks:
            raise NoFaceError(path, f"{self._detector.name} found no face in {len(frames)} frame(s)")
        # The label is the whole video's, and need not hold for someone who only passes by, or who is far away.
        sides = [np.median(np.ptp(np.reshape(track.boxes, (-1, 2, 2)), axis=1)) for track in tracks]
        tracks = tracks[:1] + [
            track
            for track, side in zip(tracks[1:], sides[1:], strict=True)
            if len(track.frames) >= _LEAST_PRESENCE * len(frames) and side >= _LEAST_SIZE * max(sides)
        ]
        refuse_crowd(path, len(tracks), in_video=len(frames) > 1)
        people = []
        for track in tracks:
            own = [frames[position] for position in track.frames]
            rects = [square_around(box, self._margin) for box in track.boxes]
            people.append(
                [Face(frame.index, rect, capped(frame.crop(rect))) for frame, rect in zip(own, rects, strict=True)]
            )
        return people, {"size": frames[0].size, "length": length}
