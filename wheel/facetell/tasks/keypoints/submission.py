"""A submission with a numbered row for each coordinate, or for each that a lookup table asks for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from facetell.engine.data.items import ItemsById
from facetell.engine.data.submission import SubmissionRows, read_sample
from facetell.engine.data.tables import read_records, whole_number
from facetell.errors import FacetellError, named
from facetell.media.pictures.images import picture_size
from facetell.tasks.keypoints.items import ANYWHERE, FaceItem
from facetell.tasks.keypoints.settings import KeypointSettings


class Wanted(NamedTuple):
    face: int
    coordinate: int
    limit: int  # the picture's width or height. Kaggle refuses a point outside it.


@dataclass(frozen=True)
class NumberedRows(SubmissionRows):
    numbers: Sequence[str] | None = None  # the rows' ids, where a sample gives them
    wanted: Sequence[Wanted] | None = None

    def lines(self, answers: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        if self.wanted is None:
            return self.with_ids(self.numbers or count(), ([cell] for cells in answers for cell in cells))
        faces = list(answers)
        cells = ([min(max(faces[face][coordinate], 0), limit)] for face, coordinate, limit in self.wanted)
        return self.with_ids(self.numbers or (), cells)

    @property
    def answer_columns(self) -> list[str]:
        return []


def numbered_rows(task: KeypointSettings, items: ItemsById, sample: Path | None) -> NumberedRows:
    """A sample has numbers for ids, so all that it can tell is whether the count is right."""
    columns, per_face = task.columns, len(task.mean_shape)
    faces = [(name, item if isinstance(item, FaceItem) else FaceItem(item.path)) for name, item in items]
    if sample is None:
        return NumberedRows(columns, faces)
    table = read_sample(sample, columns)
    lookup = next((file for file in sample.parent.iterdir() if file.name.lower() == "idlookuptable.csv"), None)
    if not lookup and len(table.rows) != per_face * len(faces):
        raise FacetellError(f"{sample} has {len(table.rows)} rows, but {len(faces)} faces give {per_face} numbers each")
    cells = list(zip(*table.rows.values(), strict=True))
    id_column = max(range(len(cells)), key=lambda column: len(set(cells[column])))
    faces = [(name, face if face.box else replace(face, near=ANYWHERE)) for name, face in faces]
    numbers = list(map(whole_number, cells[id_column]))
    wanted = (
        _looked_up(lookup, numbers, faces, [task.point_names[own] for own in task.chosen if task.point_names])
        if lookup
        else None
    )
    return NumberedRows(table.header, faces, id_column, numbers=numbers, wanted=wanted)


def _looked_up(
    file: Path, numbers: Sequence[str], faces: Sequence[tuple[str, FaceItem]], points: Sequence[str]
) -> list[Wanted]:
    """Kaggle's IdLookupTable.csv names a picture and a coordinate for each row."""
    places = {whole_number(name): place for place, (name, _) in enumerate(faces)}
    coordinates = {name: place for place, name in enumerate(f"{point}_{axis}" for point in points for axis in "xy")}
    size_of, wanted = cache(picture_size), {}
    for line, row in read_records(file, [("rowid",), ("imageid",), ("featurename",)]).items():
        if (face := places.get(whole_number(row["imageid"]))) is None:
            raise FacetellError(f"{file}, line {line}: no input has the id {row['imageid']}")
        if (coordinate := coordinates.get(row["featurename"].lower())) is None:
            raise FacetellError(
                f"{file}, line {line}: the run knows no {row['featurename']}, only {named(points) or 'numbered points'}"
            )
        wanted[whole_number(row["rowid"])] = Wanted(face, coordinate, size_of(faces[face][1].path)[coordinate % 2])
    if absent := [number for number in numbers if number not in wanted]:
        raise FacetellError(f"{file}: lacks the sample's row {absent[0]}")
    return [wanted[number] for number in numbers]
