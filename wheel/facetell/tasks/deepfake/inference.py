"""Examine a video or a photo: find its people, score their faces coarsely and then closely, and pool the scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from facetell.engine.panel import Examination, Panel, Scored
from facetell.engine.task import Effort, Views
from facetell.errors import ItemError, NoFaceError
from facetell.media.faces.detector import FaceDetector
from facetell.media.faces.people import Found, Timeline, Watch, in_batches
from facetell.media.faces.search import Search, refuse_crowd
from facetell.media.faces.tracks import Track
from facetell.media.pictures.images import Picture
from facetell.media.video.reader import Length
from facetell.progress import report_progress
from facetell.tasks.deepfake.album import Album
from facetell.tasks.deepfake.answer import probability_of
from facetell.tasks.deepfake.faces import cut_face
from facetell.tasks.deepfake.footage import Footage
from facetell.tasks.deepfake.pooling import Series, most_suspect
from facetell.tasks.deepfake.settings import DeepfakeSettings

FRAME_RATE = 3.0  # frames a second of a long video, so that a second's presence gives three
_SMALLEST_SCORED = 12  # pixels across a face
_SMALLEST_JUDGED = 40  # below which its score is only used for want of any other
CLEAR = 2.5  # a logit this far from 0 spares the frames between two such faces, and an ensemble's other models
AGREEING = 0.1  # a difference in probability that spares those frames too
_LEAST_MODELS = 2
_FACES_AT_ONCE = 128
_MORE_FRAMES = (0.67, 1, 1.5, 2)  # times the default. More change an average very little.
_FEW_FRAMES = 12
_SHORT_READS = ((10, 0.7), (8, 0.5), (8, 0.35), (6, 0.2), (4, 0.1), (3, 0.04), (2, 0.0))  # frames, span


@dataclass(frozen=True)
class FaceViewer:
    """How one run finds and cuts faces. Called, it gives those in the first few frames."""

    task: DeepfakeSettings
    detector: FaceDetector

    def __call__(self, footage: Footage) -> Views:
        frames = footage.scan(lambda frames, _: next(in_batches(frames)))
        found, may_be_crops = (
            zip(frames, Search(self.detector).survey(frames), strict=True),
            not footage.is_video_file,
        )
        faces = [
            cut_face(self.task, frame, seen, face, may_be_crops)
            for frame, seen in found
            for face in range(len(seen.faces))
        ]
        if not faces:
            raise _no_face(footage.item.path, self.detector, len(frames))
        return Views(np.stack(faces))


def examine(footage: Footage, ensembles: Sequence[Sequence[Panel]], keep: bool) -> list[Examination]:
    """All see the same decoded frames, and an ensemble's runs share the search where they have the same detector."""
    teams: dict[tuple[int, str], list[Panel]] = {}
    for number, panels in enumerate(ensembles):
        for panel in panels:
            teams.setdefault((number, panel.viewer.detector.name), []).append(panel)

    def watch(frames: Iterator[Picture], length: Length) -> list[Inquiry]:
        inquiries, done = [Inquiry(footage, length, panels, keep) for panels in teams.values()], 0
        for batch in in_batches(frames):
            for inquiry in inquiries:
                inquiry.watch.take(batch)
            if (done := done + len(batch)) < length.frames:
                report_progress(footage.item.path.name, done, length.frames)
        return inquiries

    scored: dict[int, Scored | ItemError] = {}  # by the panel's identity
    firsts: dict[int, Examination] = {}
    for ((number, _), team), inquiry in zip(teams.items(), footage.scan(watch), strict=True):
        try:
            found = inquiry.examination()
        except NoFaceError as error:  # another run's detector may yet have found what this one missed
            scored |= dict.fromkeys(map(id, team), error)
            continue
        scored |= dict(zip(map(id, team), found.scored, strict=True))
        firsts.setdefault(number, found)
    return [
        replace(firsts.get(number, Examination([], {})), scored=[scored[id(panel)] for panel in panels])
        for number, panels in enumerate(ensembles)
    ]


class Inquiry:
    """The runs that share a detector, on one item."""

    def __init__(self, footage: Footage, length: Length, panels: Sequence[Panel], keep: bool) -> None:
        self._path, self._panels, self._detector = footage.item.path, panels, panels[0].viewer.detector
        self._may_be_crops, self._is_video = not footage.is_video_file, length.frames > 1
        self._outputs: dict[int, np.ndarray] = {}  # by frame: (faces, panels, logit and novelty). NaN if not scored.
        self._is_thorough = footage.sampling.frames > max(panel.task.frames for panel in panels)
        self._album = Album(length.seconds) if keep else None
        self.watch = Watch(self._detector, length, self._score, self._is_settled)

    def _score(self, found: Found) -> None:
        due = []
        for frame, seen in found:
            faces = seen.faces
            is_someone = (faces.sides >= _SMALLEST_JUDGED) & (faces.scores >= self._detector.backend.confident)
            refuse_crowd(self._path, is_someone.sum(), in_video=self._is_video)
            self._outputs[frame.index] = np.full((len(faces), len(self._panels), 2), np.nan)
            smallest = _SMALLEST_SCORED if len(faces) < 2 or not is_someone.any() else _SMALLEST_JUDGED / 2
            due += [(frame, seen, face) for face in np.flatnonzero(faces.sides >= smallest).tolist()]
        for start in range(0, len(due), _FACES_AT_ONCE):
            some = due[start : start + _FACES_AT_ONCE]
            for number, panel in enumerate(self._panels):
                pixels = [cut_face(panel.task, *face, self._may_be_crops) for face in some]
                for (frame, _, face), own in zip(some, self._ask(panel, np.stack(pixels)), strict=True):
                    self._outputs[frame.index][face, number] = own
        for frame, seen in found:
            if self._album:
                self._album.offer(frame, seen, self._outputs[frame.index][..., 0] @ self._shares)

    def _ask(self, panel: Panel, pixels: np.ndarray) -> np.ndarray:
        """Each face's mean logit and novelty over the models that were asked about it."""
        sums, asked, due = np.zeros((len(pixels), 2)), np.zeros((len(pixels), 1)), np.arange(len(pixels))
        for turn, network in enumerate(panel.networks, 1):
            sums[due] += np.column_stack([network(pixels[due])[:, 0], *panel.take_novelty()])
            asked[due] += 1
            if turn >= _LEAST_MODELS and self._is_video and not self._is_thorough:
                due = due[np.abs(sums[due, 0]) / turn < CLEAR]
            if not due.size:
                break
        if not np.isfinite(sums[:, 0]).all():
            raise ItemError(self._path, "the network's output is not a number")
        return sums / asked

    def _is_settled(self, before: Picture, after: Picture) -> bool:
        """Whether the faces at both ends are all clearly real, are all clearly fake, or score alike."""
        ends = [self._outputs[frame.index][..., 0] for frame in (before, after)]
        logits = np.concatenate(ends, axis=None)
        logits = logits[~np.isnan(logits)]
        first, last = (np.sort(probability_of(own), axis=0) for own in ends)
        is_steady = not (np.abs(first - last) > AGREEING).any()
        return not self._is_thorough and bool(is_steady or (logits < -CLEAR).all() or (logits > CLEAR).all())

    def examination(self) -> Examination:
        timeline = self.watch.timeline()
        tracks, fleeting = timeline.tracks(self._detector.backend.confident)
        people = [Appearance(track, timeline, self._outputs) for track in tracks]
        judged = [person for person in people if person.side >= _SMALLEST_JUDGED]
        judged = judged or [person for person in people if person.side >= _SMALLEST_SCORED]
        if not people:
            raise _no_face(self._path, self._detector, len(timeline.times))
        if not judged:
            largest = max(person.side for person in people)
            count = len(people) + len(fleeting) * (not self._is_video)
            raise NoFaceError(self._path, f"{count} face(s) of up to {largest:.0f} px, which are too small to judge")

        scores = [[person.series(run, panel.spread).score for person in judged] for run, panel in self._numbered]
        suspect = judged[int(np.argmax(self._shares @ scores))]
        doubt = self._doubt(suspect)
        scored = [
            Scored(
                np.array([most_suspect(np.array(scores[run]), panel.spread)]),
                np.inf if doubt else float(np.median(suspect.outputs[:, run, 1])),
            )
            for run, panel in self._numbered
        ]
        spread = float(self._shares @ [panel.spread for panel in self._panels])
        shift = float(self._shares @ [panel.task.shift for panel in self._panels])
        ranked = sorted(zip(judged, self._shares @ scores + shift, strict=True), key=lambda pair: -pair[1])
        ranked += [(person, None) for person in people if person not in judged]
        records = [person.record(self._shares, shift, spread, logit) for person, logit in ranked]
        counts = {
            "frames": len(timeline.times),
            "frames_with_face": len({frame for track in tracks for frame in track.frames}),
            "people": len(judged),
            "too_small": len(people) - len(judged),
            "fleeting": len(fleeting),
            "longest_gap": round(timeline.longest_gap, 2),
        }
        evidence = {"people": records, "doubt": doubt, "seconds": timeline.edges[-1], "counts": counts}
        return Examination(scored, counts, evidence, self._album)

    @property
    def _numbered(self) -> list[tuple[int, Panel]]:
        return list(enumerate(self._panels))

    @property
    def _shares(self) -> np.ndarray:
        """Of each run's logit in the ensemble's."""
        models = np.array([panel.weight * len(panel.models) for panel in self._panels])
        return np.asarray(models / models.sum() * [panel.task.shrink for panel in self._panels])

    def _doubt(self, suspect: "Appearance") -> str:
        if suspect.side < _SMALLEST_JUDGED:
            return f"the face is {suspect.side:.0f} px across, and under {_SMALLEST_JUDGED} is too small to judge"
        if np.median(suspect.track.scores) < self._detector.backend.threshold:
            return f"{self._detector.name} is unsure that there is a face at all"
        return ""


class Appearance:
    """A track with the models' outputs for it."""

    def __init__(self, track: Track, timeline: Timeline, outputs: dict[int, np.ndarray]) -> None:
        self.track, self._timeline = track, timeline
        steps = zip(track.frames, track.faces, strict=True)
        self._all = np.array([outputs[timeline.indices[frame]][face] for frame, face in steps])
        is_scored = ~np.isnan(self._all[:, 0, 0])
        self.outputs, self._frames = self._all[is_scored], np.array(track.frames)[is_scored]
        boxes = np.array(track.boxes)
        self.side = float(np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)))
        self.side = self.side if is_scored.any() else min(self.side, _SMALLEST_SCORED - 1)

    def series(self, run: int, spread: float) -> Series:
        return self._series(self.outputs[:, run, 0], spread)

    def record(self, shares: np.ndarray, shift: float, spread: float, logit: float | None) -> dict[str, Any]:
        """With the ensemble's logits. `logit` is None for a person who is not judged."""
        timeline, edges, segments = self._timeline, self._timeline.edges.round(3), []
        if logit is not None:
            for first, stop, mean in self._series(self.outputs[..., 0] @ shares + shift, spread).suspect_stretches():
                segments.append([edges[self._frames[first]], edges[self._frames[stop - 1] + 1], mean])
        logits = [
            None if logit is None or np.isnan(own) else round(own, 4)
            for own in (self._all[..., 0] @ shares + shift).tolist()
        ]
        boxes = [
            [round(float(timeline.times[frame]), 3), timeline.indices[frame], box.round().astype(int).tolist(), own]
            for frame, box, own in zip(self.track.frames, self.track.boxes, logits, strict=True)
        ]
        start, end = edges[[self.track.frames[0], self.track.frames[-1] + 1]].tolist()
        return {"logit": logit, "start": start, "end": end, "boxes": boxes, "segments": np.array(segments).tolist()}

    def _series(self, logits: np.ndarray, spread: float) -> Series:
        seconds = self._timeline.edges[self._frames + 1] - self._timeline.edges[self._frames]
        return Series(logits, self._timeline.weights[self._frames], seconds, spread)


def _no_face(path: Path, detector: FaceDetector, frames: int) -> NoFaceError:
    return NoFaceError(path, f"{detector.name} found no face in {frames} frame(s)")


def video_efforts(default: Effort) -> list[Effort]:
    """From least to most. Going down, frames go first, then models, then the span that is decoded."""
    few = min(_FEW_FRAMES, default.frames)
    steps = [Effort(min(frames, few), span, 1) for frames, span in _SHORT_READS if span <= default.span]
    steps += [Effort(few, default.span, models) for models in range(1, default.models + 1)]
    steps += [replace(default, frames=max(few, round(default.frames * share))) for share in _MORE_FRAMES]
    return sorted(set(steps))
