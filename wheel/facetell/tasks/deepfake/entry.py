"""One item of the face cache: a zip of lossless crops and masks, any one of which is read without the rest."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from facetell.errors import FacetellError
from facetell.files import atomic
from facetell.media.pictures.images import Rect, resize

MAX_SIDE = 512  # more than any recipe's input at its margin
_CONTENTS = "contents.json"


@dataclass(frozen=True)
class Face:
    frame: int
    rect: Rect  # in the frame's pixels
    pixels: np.ndarray
    mask: np.ndarray | None = None


def capped(crop: np.ndarray) -> np.ndarray:
    return crop if len(crop) <= MAX_SIDE else resize(crop, (MAX_SIDE, MAX_SIDE))


def write_entry(path: Path, people: Sequence[Sequence[Face]], **facts: Any) -> None:
    """Store each person's faces, with facts about the source: its `size` and `length`, or a failure's `reason`."""
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for person, faces in enumerate(people):
            for face in faces:
                # Lossless, so the cache adds no artefacts of its own. The lowest effort is still smaller than PNG.
                archive.writestr(
                    f"{person}/{face.frame}.webp", _encoded(face.pixels, "WEBP", lossless=True, method=0, quality=0)
                )
                if face.mask is not None:
                    archive.writestr(f"{person}/{face.frame}.png", _encoded(face.mask > 0, "PNG"))
        listed = [
            [{"frame": face.frame, "rect": face.rect, "masked": face.mask is not None} for face in faces]
            for faces in people
        ]
        archive.writestr(_CONTENTS, json.dumps({**facts, "people": listed}), zipfile.ZIP_DEFLATED)


def _encoded(pixels: np.ndarray, format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


class Entry:
    """A context manager over a stored item."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._archive = zipfile.ZipFile(path)
            self.facts = json.loads(self._archive.read(_CONTENTS))
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise self._damaged(error) from None
        self.people: list[list[dict[str, Any]]] = self.facts.pop("people")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def face(self, person: int, position: int) -> Face:
        listed = self.people[person][position]
        name = f"{person}/{listed['frame']}"
        mask = self._picture(f"{name}.png").astype(np.uint8) if listed["masked"] else None
        return Face(listed["frame"], tuple(listed["rect"]), self._picture(f"{name}.webp"), mask)

    def nearest_face(self, other: Face) -> Face:
        """The face that is closest in time and place to one from another entry."""
        apart = {
            (person, at): abs(face["frame"] - other.frame) + np.abs(np.subtract(face["rect"], other.rect)).mean()
            for person, faces in enumerate(self.people)
            for at, face in enumerate(faces)
        }
        return self.face(*min(apart, key=apart.__getitem__))

    def faces(self) -> list[list[Face]]:
        return [[self.face(person, at) for at in range(len(faces))] for person, faces in enumerate(self.people)]

    def _picture(self, name: str) -> np.ndarray:
        try:
            return np.array(Image.open(io.BytesIO(self._archive.read(name))))
        except zipfile.BadZipFile as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> FacetellError:
        return FacetellError(f"{self._path}: a damaged face cache entry ({error}). Delete it and prepare again")
