"""A face in a photo, as an annotation and as an item."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from facetell.engine.data.items import Item
from facetell.errors import FacetellError


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def checked(cls, edges: Sequence[Any] | str, where: object) -> Self:
        try:
            box = cls(*map(float, edges.split() if isinstance(edges, str) else edges))
        except (TypeError, ValueError):
            raise FacetellError(f"{where}: a box is four numbers, x0 y0 x1 y1, not {edges}") from None
        if not (all(map(math.isfinite, box)) and box.x0 < box.x1 and box.y0 < box.y1):
            raise FacetellError(f"{where}: the box ({box}) has no area. It runs x0 y0 x1 y1")
        return box

    def __str__(self) -> str:
        return " ".join(f"{edge:.7g}" for edge in self)


ANYWHERE = Box(0, 0, 1e6, 1e6)  # the face that is nearest to this is the largest


class Face(NamedTuple):
    name: str
    path: Path
    points: np.ndarray  # (K, 2), with the first pixel's centre at 0. NaN where not labelled. K is 0 for test faces.
    where: str  # the file and line, for errors
    box: Box | None = None
    group: str = ""
    point_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class FaceItem(Item):
    """One face of a photo. With neither box, it stands for every face."""

    box: Box | None = None  # the face, which then need not be found
    near: Box | None = None  # of the faces that are found, the one that is most like this
