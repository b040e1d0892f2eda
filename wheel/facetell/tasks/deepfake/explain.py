"""The sections of a deepfake's `explain` page: each person over time, their worst frames, and what went unseen."""

from collections.abc import Container, Sequence
from typing import Any

import cv2
import numpy as np

from facetell.engine.reports.exhibits import Case, Chart, Exhibit, Shown, beside_map
from facetell.engine.reports.page import clock
from facetell.lazy import LazyModule
from facetell.media.pictures.images import Picture
from facetell.tasks.deepfake.album import Kept
from facetell.tasks.deepfake.answer import DeepfakeAnswer, FaceBox, Person
from facetell.tasks.deepfake.faces import cut_face

training = LazyModule("facetell.tasks.deepfake.training")

_PEOPLE = 6  # who get a section each
_FRAMES = 3  # of each
_RED, _YELLOW = (230, 30, 30), (255, 210, 0)


def exhibits(case: Case) -> list[Exhibit]:
    answer, kept = case.answer, case.kept.frames
    judged = [person for person in answer.people if person.probability is not None]
    worst = [_worst_boxes(person, kept) for person in judged[:_PEOPLE]]
    faces = [_face(case, kept[own.frame], own) for boxes in worst for own in boxes]
    heats, meaning = _heat(case, np.stack(faces)) if faces else ((), "")
    pairs, is_video = iter(zip(faces, heats, strict=True)), answer.evidence["counts"]["frames"] > 1

    sections = []
    for number, (person, boxes) in enumerate(zip(judged, worst, strict=False), 1):
        captions = [f"{clock(own.time)}: " * is_video + f"{own.probability:.0%}" for own in boxes]
        points = [(own.time, own.probability) for own in person.boxes if own.probability is not None]
        marked = [(start, end) for start, end, _ in person.segments]
        sections.append(
            Exhibit(
                f"Person {number}: {person.probability:.1%}",
                [_story(person)] * is_video,
                Chart(answer.evidence["seconds"], points, marked) if is_video else None,
                legend=meaning * (number == 1),
                pictures=[
                    Shown(_boxed(kept[own.frame].frame, own, case.picture_side), text)
                    for own, text in zip(boxes, captions, strict=True)
                ],
                details=[
                    Shown(beside_map(face, heat), text) for text, (face, heat) in zip(captions, pairs, strict=False)
                ],
            )
        )
    if others := judged[_PEOPLE:]:
        bars = [(_name(number, own, is_video), own.probability or 0) for number, own in enumerate(others, _PEOPLE + 1)]
        sections.append(Exhibit(f"{len(others)} less suspect people", bars=bars))
    return [*sections, Exhibit("What was not looked at", _unseen(answer, is_video))]


def _worst_boxes(person: Person, kept: Container[int]) -> list[FaceBox]:
    """The most suspect frame of each third of the suspect time, or of all the person's time."""
    scored = [own for own in person.boxes if own.probability is not None and own.frame in kept]
    suspect = [own for own in scored if any(start <= own.time <= end for start, end, _ in person.segments)] or scored
    parts = np.array_split(np.arange(len(suspect)), _FRAMES)
    return [max((suspect[at] for at in part), key=lambda own: own.probability or 0) for part in parts if part.size]


def _face(case: Case, kept: Kept, face: FaceBox) -> np.ndarray:
    task: Any = case.run.task
    number = int(np.abs(kept.seen.faces.boxes - face.box).sum(axis=1).argmin())
    return cut_face(task, kept.frame, kept.seen, number, not case.decoded.is_video_file)


def _story(person: Person) -> str:
    segments = [f"{clock(start)} to {clock(end)} ({probability:.0%})" for start, end, probability in person.segments]
    suspect = f"Suspect from {', and from '.join(segments)}." if segments else "No segment is suspect."
    return f"Seen from {clock(person.start)} to {clock(person.end)}. {suspect}"


def _name(number: int, person: Person, is_video: bool) -> str:
    place = "at x {}, y {}".format(*person.boxes[0].box)
    return f"Person {number}, {place}" + f", from {clock(person.start)}" * is_video


def _unseen(answer: DeepfakeAnswer, is_video: bool) -> list[str]:
    counts, lines = answer.evidence["counts"], []
    if is_video:
        lines.append(
            f"{counts['frames']:,} frames of {clock(answer.evidence['seconds'])} were searched, and "
            f"{counts['frames_with_face']:,} showed a face. The longest gap is {counts['longest_gap']:.1f} s."
        )
    for person in answer.people:
        if person.probability is None:
            lines.append(f"Too small to judge: {_name(0, person, is_video).replace('Person 0,', 'a face')}.")
    if counts["fleeting"]:
        lines.append(f"{counts['fleeting']} other possible face(s) were too unclear or too brief to count.")
    if counts["people"] > 1:
        lines.append(
            f"The overall probability allows for {counts['people']} people, of whom one is bound to be highest."
        )
    return [*lines, "Only faces are judged: not " + "the sound, " * is_video + "bodies, the background or metadata."]


def _boxed(frame: Picture, face: FaceBox, side: int) -> np.ndarray:
    rgb = frame.rgb(min(side, max(frame.size))).copy()
    x0, y0, x1, y1 = np.multiply(face.box, rgb.shape[1] / frame.size[0]).round().astype(int).tolist()
    colour = _RED if (face.probability or 0) > 0.5 else _YELLOW
    return cv2.rectangle(rgb, (x0, y0), (x1, y1), colour, max(1, max(rgb.shape) // 240))


def _heat(case: Case, faces: np.ndarray) -> tuple[Sequence[np.ndarray | None], str]:
    run = case.run
    members = [member for member in run.members if member.extras and (run.folder / member.extras).exists()]
    if members and case.with_maps:
        masks = np.mean([training.predicted_masks(run, member, faces) for member in members], axis=0)
        return list(masks), "Red marks where the model believes that a face was altered."
    meaning = "Red marks what speaks most for a fake in each face, even in a real one (a class activation map)."
    return case.activation_maps(faces, 0), meaning * case.with_maps
