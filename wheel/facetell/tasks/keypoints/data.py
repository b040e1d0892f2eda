"""List annotated faces as a table, with the groups that keep a person or a photo in one fold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from facetell.engine.data.groups import join_groups
from facetell.engine.data.inventory import LeftOut, is_picture_file, list_files, notice_in, one_split, select
from facetell.engine.data.items import LISTING_SUFFIXES, ItemsById
from facetell.engine.data.tables import lists_a_test_set
from facetell.errors import FacetellError, ItemError, named
from facetell.media.pictures.images import picture_size
from facetell.tasks.keypoints.annotations import read_asf, read_listed, read_pts
from facetell.tasks.keypoints.items import ANYWHERE, Box, Face, FaceItem

_SIDECARS = frozenset({".asf", ".pts"})
IMM_NAME = r"(\d+)-\d[mf]"  # the person, then the pose
_FLICKR_NAME = r"(\d{5,})_\d+"  # in Helen and AFW: the photo, then the face


def list_faces(data: Path, left_out: LeftOut | None = None, *, test: bool, order: Sequence[str] = ()) -> pd.DataFrame:
    """id, path, target (the points, as text), the face's `box` or else where it is `near`, and what groups it.

    Points that have names are put in the `order` given.
    """
    data, left_out = data.absolute(), left_out or LeftOut()
    if not data.exists():
        raise FacetellError(f"{data}: no such file or folder")
    faces = _from_folder(data, left_out, test) if data.is_dir() else read_listed(data)
    [(usual, _)] = Counter(len(face.points) for face in faces).most_common(1)
    for face in faces:
        if len(face.points) != usual or not usual:
            raise FacetellError(
                f"{face.where}: has {len(face.points)} points" + f", and most have {usual}" * bool(usual)
            )
    if order and (names := faces[0].point_names):
        if sorted(names) != sorted(order):
            raise FacetellError(f"{data}: its points are {named(names)}, and the run learned {named(order)}")
        faces = [face._replace(points=face.points[[names.index(name) for name in order]]) for face in faces]
    left_out.add((face.name for face in faces if np.isnan(face.points).all()), "none of its points is labelled")
    if not (faces := [face for face in faces if not np.isnan(face.points).all()]):
        raise FacetellError(f"{data}: no point is labelled")
    table = pd.DataFrame(
        {
            "id": unique_names(faces),
            "path": [str(face.path) for face in faces],
            "target": [" ".join(f"{value:.7g}" for value in face.points.flat) for face in faces],
            "box": [str(face.box or "") for face in faces],
            "near": ["" if face.box else str(extent(face.points)) for face in faces],
            "notice": notice_in(data),
            "group": [face.group for face in faces],
            "name_group": [_photo(face.path, data if data.is_dir() else data.parent) for face in faces],
            "point_names": ",".join(faces[0].point_names),
        }
    )
    # A mirror image or a second face of one photo stays with it even where the table's groups part them.
    return table.assign(group=join_groups(table["group"], table["name_group"])) if faces[0].group else table


def listed_items(listing: Path, points: int) -> ItemsById:
    """Each row of a submission is one face, so a picture that is listed with no box stands for its largest."""
    faces = read_listed(listing, corners=points != 2)
    items = [FaceItem(face.path, face.box, None if face.box else ANYWHERE) for face in faces]
    return list(zip(unique_names(faces), items, strict=True))


def points_of(table: pd.DataFrame) -> np.ndarray:
    """(rows, K, 2)"""
    return np.array([np.array(str(text).split(), float).reshape(-1, 2) for text in table["target"]])


def extent(points: np.ndarray) -> Box:
    return Box(*(np.nanmin(points, axis=0) - 0.5).tolist(), *(np.nanmax(points, axis=0) + 0.5).tolist())


def unique_names(faces: Sequence[Face]) -> list[str]:
    """Later faces of one picture get #2, #3 and so on."""
    seen: Counter[str] = Counter()
    names = []
    for face in faces:
        seen[face.name] += 1
        names.append(face.name if seen[face.name] == 1 else f"{face.name}#{seen[face.name]}")
    return names


def _from_folder(root: Path, left_out: LeftOut, test: bool) -> list[Face]:
    files = list_files(root, left_out)
    pictures = select((path for path in files if path.suffix.lower() not in _SIDECARS), is_picture_file, left_out)
    faces = _annotated(root, files, pictures, left_out, test)
    left_out.add(set(pictures) - {face.path for face in faces}, "it has no annotation among those used")
    return faces


def _annotated(root: Path, files: list[Path], pictures: list[Path], left_out: LeftOut, test: bool) -> list[Face]:
    if sidecars := [path for path in files if path.suffix.lower() in _SIDECARS]:
        chosen = one_split(root, sidecars, left_out, test=test)
        faces = list(_from_sidecars(root, chosen, {path.with_suffix(""): path for path in pictures}, left_out))
        if not faces:
            raise FacetellError(f"{chosen[0]}: no picture of its name lies beside it, nor beside any other annotation")
        return faces
    lists = [
        path for path in files if path.suffix.lower() in LISTING_SUFFIXES and "submission" not in path.name.lower()
    ]
    lists = lists or [path for path in files if re.search(r"(?i)\.json$|98pt.*\.txt$", path.name)]
    if test:
        fitting = [
            path for path in lists if lists_a_test_set(path) or re.search(r"(?i)(test|val\w*)\.(json|txt)$", path.name)
        ]
    else:
        fitting = [path for path in lists if "train" in path.name.lower()]
    fitting = fitting or lists
    if len(fitting) != 1:
        found = (
            " and ".join(map(str, fitting[:2])) + ". Name one"
            if fitting
            else "no .pts, .asf, XML, CSV, COCO or WFLW file"
        )
        raise FacetellError(f"{root}: looking for annotations, found {found}")
    return read_listed(fitting[0])


def _from_sidecars(root: Path, files: list[Path], pictures: dict[Path, Path], left_out: LeftOut) -> Iterator[Face]:
    for file in files:
        if picture := pictures.get(file.with_suffix("")):
            if file.suffix.lower() == ".pts":
                points = read_pts(file)
            else:
                try:
                    points = read_asf(file) * picture_size(picture) - 0.5
                except ItemError as error:
                    left_out.add([picture], error.reason, error.status)
                    continue
            yield Face(picture.relative_to(root).as_posix(), picture, points, f"{file}, line 1")
        else:
            left_out.add([file], "no picture of its name lies beside it", "missing")


def _photo(path: Path, root: Path) -> str:
    """What a picture shares with its mirror image, with the other faces of its photo and, in IMM, with its person."""
    stem = re.sub(r"(?i)[_-](mirror(ed)?|flip(ped)?)$", "", path.stem)
    if match := re.fullmatch(IMM_NAME, stem) or re.fullmatch(_FLICKR_NAME, stem):
        return match[1]
    return (path.relative_to(root) if path.is_relative_to(root) else path).with_name(stem).as_posix()
