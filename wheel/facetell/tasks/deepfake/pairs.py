"""Cut a fake's faces where its original's were found, and mask what differs."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import Picture, Rect, read_image, resize, square_around
from facetell.media.pictures.photo import Photo
from facetell.media.video.reader import chosen_frames
from facetell.tasks.deepfake.entry import Entry, Face, capped
from facetell.tasks.deepfake.masks import difference_mask

Placement = tuple[np.ndarray, np.ndarray]  # the scale and shift from the original's pixels to the fake's
Timing = Callable[[int], int]  # the original's frame → the fake's

_AS_GOOD = 1.01
_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)  # frames
_PROBES = 3  # faces on which each way of lining the pair up is tried


def paired_faces(path: Path, original: Entry, threads: int) -> list[list[Face]]:
    """The people that were faked, with masks. Empty if the two files turn out not to show the same scene."""
    people = original.faces()
    if not people:
        return []
    # A tool may drop or repeat a frame at the start. That shows in any few faces past the first frames.
    probes = people[0][1 : 1 + _PROBES] or people[0]
    indices = {face.frame for faces in people for face in faces}
    frames, timings = _matching_frames(path, indices, {face.frame for face in probes}, original, threads)
    if not frames:
        return []
    placements = _placements(np.array(original.facts["size"]), np.array(next(iter(frames.values())).size))

    def misfit(guess: tuple[Timing, Placement]) -> float:
        timing, placement = guess
        pairs = [_cut(frames[timing(face.frame)], face, placement) for face in probes if timing(face.frame) in frames]
        return float(np.mean([cv2.absdiff(fake.pixels, real).mean() for fake, real in pairs])) if pairs else np.inf

    guesses = list(product(timings, placements))
    # The plainest guess comes first, and in a scene that hardly moves it must not lose by chance.
    misfits = np.array([misfit(guess) for guess in guesses])
    timing, placement = guesses[int(np.argmax(misfits <= _AS_GOOD * misfits.min()))]
    if wanted := {timing(index) for index in indices} - frames.keys() if len(frames) > 1 else set():
        more = chosen_frames(path, lambda offered: np.intersect1d(offered, list(wanted)).astype(int), threads)
        frames |= {frame.index: frame for frame in more}
    found = []
    for faces in people:
        pairs = [_cut(frames[timing(face.frame)], face, placement) for face in faces if timing(face.frame) in frames]
        masked = {fake.frame: replace(fake, mask=difference_mask(fake.pixels, real)) for fake, real in pairs}
        if 2 * sum(face.mask is not None for face in masked.values()) > len(masked):
            found.append(list(masked.values()))
    # Only one of several people may have been faked. If none seems to be, the change is too faint for a mask.
    faked = [faces for faces in found if np.mean([face.mask is not None and face.mask.any() for face in faces]) > 0.25]
    return faked or [[replace(face, mask=None) for face in faces] for faces in found[:1]]


def _matching_frames(
    path: Path, indices: set[int], probes: set[int], original: Entry, threads: int
) -> tuple[dict[int, Picture], Sequence[Timing]]:
    timings: list[Timing] = [lambda index: index]
    if is_picture(path):
        return {0: Photo(read_image(path))}, timings

    def choose(offered: np.ndarray) -> np.ndarray:
        length, original_length = len(offered), original.facts["length"]
        if length != original_length:  # frames went missing at the end, at the start, or to another frame rate
            timings[1:] = [
                lambda index: index + length - original_length,
                lambda index: round(index * length / original_length),
            ]
        timings.extend(partial(operator.add, shift) for shift in _SHIFTS)
        tried = [timing(index) for timing in timings for index in probes]
        return np.intersect1d(offered, [*indices, *tried]).astype(int)

    return {frame.index: frame for frame in chosen_frames(path, choose, threads)}, timings


def _placements(original: np.ndarray, fake: np.ndarray) -> list[Placement]:
    same = (np.ones(2), np.zeros(2))
    if (original == fake).all():
        return [same]
    return [same, (np.ones(2), (fake - original) // 2), (fake / original, np.zeros(2))]  # trimmed, centred, rescaled


def _cut(frame: Picture, face: Face, placement: Placement) -> tuple[Face, np.ndarray]:
    """The fake's face and the original's, lined up. Only the original is resampled to that end."""
    scale, shift = placement
    exact = np.reshape(face.rect, (2, 2)) * scale + shift
    rect: Rect = square_around(exact.ravel(), 0)
    pixels = capped(frame.crop(rect))
    if np.array_equal(exact.ravel(), rect) and pixels.shape == face.pixels.shape:
        return Face(frame.index, rect, pixels), face.pixels
    side = len(pixels)
    zoom, real = side / (rect[2] - rect[0]), resize(face.pixels, (side, side))
    stretch = (exact[1] - exact[0]) * zoom / side
    offset = (exact[0] - rect[:2]) * zoom + (stretch - 1) / 2
    lined_up = cv2.warpAffine(
        real, np.column_stack([np.diag(stretch), offset]), (side, side), borderMode=cv2.BORDER_REPLICATE
    )
    return Face(frame.index, rect, pixels), lined_up
