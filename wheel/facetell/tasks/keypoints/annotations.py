"""Read annotation files: IMM's .asf, iBUG's .pts, dlib's XML, and CSV."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np

from facetell.engine.data.inventory import is_picture_file
from facetell.engine.data.locate import locate, portable
from facetell.engine.data.tables import GROUP, ID, PATH, read_records, read_text, within_limit
from facetell.errors import FacetellError, named
from facetell.tasks.keypoints.items import Box, Face
from facetell.tasks.keypoints.public_formats import holds_pixels, pixels_as_files, read_coco, read_wflw

log = logging.getLogger(__name__)

# Each gives two corners, or a corner and a size. Names are compared without separators and a leading "box" or "bbox".
_CORNER_COLUMNS = (("left", "top", "right", "bottom"), ("xmin", "ymin", "xmax", "ymax"))
_SIZE_COLUMNS = tuple(
    (*corner, *size)
    for corner in (("left", "top"), ("xmin", "ymin"), ("x", "y"))
    for size in (("width", "height"), ("w", "h"))
)
_NUMBERED_CORNERS = (("x0", "y0", "x1", "y1"), ("x1", "y1", "x2", "y2"))
_OTHER_PATHS = ("image_name", "img", "unnamed: 0")
_MISSING = ("", "nan", "na", "n/a", "null")
_NOT_LABELLED = ((0, 0), (-1, -1))


def read_pts(file: Path) -> np.ndarray:
    lines = _lines(file)
    stated = [(number, text) for number, text in lines if text.lower().startswith("n_points")]
    if not stated:
        raise FacetellError(f"{file}, line 1: expected a header with n_points")
    number, text = stated[0]
    rows = [(line, text.strip("{}").split()) for line, text in lines if line > number and text.strip("{}")]
    return _counted(file, number, text.partition(":")[2], [_landmark(cells, file, line) for line, cells in rows]) - 1


def read_asf(file: Path) -> np.ndarray:
    """In fractions of the picture."""
    lines = _lines(file)
    if not lines:
        raise FacetellError(f"{file}, line 1: expected the number of points")
    (number, count), *rows = lines
    if rows and re.search(r"\.[a-zA-Z]+$", rows[-1][1]):
        rows.pop()  # the picture's name
    return _counted(file, number, count, [_landmark(text.split()[2:4], file, line) for line, text in rows])


def read_listed(file: Path, *, corners: bool = False) -> list[Face]:
    """The faces in a file, in its order. With `corners`, columns such as x0,y0,x1,y1 alone are a box."""
    reader = {".xml": _from_xml, ".json": read_coco, ".txt": read_wflw}.get(file.suffix.lower())
    if faces := list(reader(file) if reader else _from_csv(file, corners)):
        return faces
    raise FacetellError(f"{file}: lists no face")


def _from_xml(file: Path) -> Iterator[Face]:
    parser = expat.ParserCreate()
    images: list[tuple[int, dict[str, str], list[Any]]] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        siblings = images
        for _ in range({"image": 0, "box": 1, "part": 2}.get(tag, 0)):
            if not siblings:
                raise FacetellError(f"{file}, line {parser.CurrentLineNumber}: <{tag}> has no parent")
            siblings = siblings[-1][2]
        if tag in ("image", "box", "part"):
            siblings.append((parser.CurrentLineNumber, attributes, []))

    parser.StartElementHandler = start  # ElementTree would not tell the lines
    try:
        with within_limit(file).open("rb") as stream:
            parser.ParseFile(stream)
    except expat.ExpatError as error:
        raise FacetellError(f"{file}, line {error.lineno}: not XML ({expat.ErrorString(error.code)})") from None

    if unnamed := [line for line, image, _ in images if not image.get("file")]:
        raise FacetellError(f"{file}, line {unnamed[0]}: <image> has no file")
    paths = locate(file, {number: image["file"] for number, (_, image, _) in enumerate(images, 1)}, is_picture_file)
    for path, (_, image, boxes) in zip(paths.values(), images, strict=True):
        for line, box, parts in boxes:
            if box.get("ignore") != "1":
                # dlib orders points by name, and its tools write 0, 1, 10, 11 if names are not padded.
                parts.sort(key=lambda part: part[1].get("name", "").zfill(20))
                points = [_landmark([part.get("x", ""), part.get("y", "")], file, at) for at, part, _ in parts]
                where = f"{file}, line {line}"
                edges = _box(box, _box_columns(box, f"{where}: the box", required=True), file, line)
                yield Face(portable(image["file"]), path, np.reshape(points, (-1, 2)), where, edges)


def _from_csv(file: Path, corners: bool) -> Iterator[Face]:
    records = read_records(file, [(*PATH, *_OTHER_PATHS)], [ID, (*GROUP, "person")])
    names = {line: row["path"] for line, row in records.items()}
    if holds_pixels(next(iter(names.values()))):
        paths, names = pixels_as_files(file, names), {line: f"line{line}" for line in names}
    else:
        paths = locate(file, names, is_picture_file)
    header = list(next(iter(records.values())))
    box_columns = _box_columns(header, f"{file}: the box", corners=corners)
    xs = [name for name in header if re.fullmatch(r"x[_ ]?\d+|.+[_ .]x", name) and name not in box_columns]
    if numbered := all(re.fullmatch(r"x[_ ]?\d+", name) for name in xs):
        xs.sort(key=lambda name: int(name.lstrip("x_ ")))
    pairs = [(x, "y" + x[1:] if x[-1].isdigit() else x[:-1] + "y") for x in xs]
    if not pairs:  # bare numbers head x and y in turn
        bare = sorted(filter(str.isdecimal, header), key=int)
        pairs = list(zip(bare[::2], [*bare[1::2], "y for it"], strict=False))
    if lone := [pair for pair in pairs if pair[1] not in header]:
        raise FacetellError(f"{file}: the header has {lone[0][0]} but no {lone[0][1]}")
    point_names = () if numbered else tuple(re.sub(r"[ .]", "_", x.removesuffix("x")).rstrip("_") for x in xs)
    numeric = [*chain(*pairs), *box_columns]
    if unused := [
        name for name in header if name and name not in (*numeric, *PATH, *_OTHER_PATHS, *ID, *GROUP, "person")
    ]:
        log.warning("%s: not using the column(s) %s", file, named(unused))
    # 1,029 alone may be a thousand, and is refused. Beside 9,5 it is not.
    commas = any(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", row[name]) for row in records.values() for name in numeric)
    for line, row in records.items():
        row |= {name: row[name].replace(",", ".") for name in numeric if commas}
        points = np.reshape([_landmark([row[x], row[y]], file, line) for x, y in pairs], (-1, 2))
        box = _box(row, box_columns, file, line) if box_columns else None
        name, where = row.get("id", portable(names[line])), f"{file}, line {line}"
        yield Face(name, paths[line], points, where, box, row.get("group", ""), point_names)


def _box_columns(header: Iterable[str], what: str, *, corners: bool = False, required: bool = False) -> dict[str, str]:
    """The four columns that hold a box, each with its plain name. Empty if there are none."""
    plain = {re.sub(r"^(face|b?box)+|[\W_]", "", name): name for name in header}
    numbered = sum(bool(re.fullmatch(r"[xy]\d+", name)) for name in plain) == 4
    for names in (*_CORNER_COLUMNS, *_SIZE_COLUMNS, *_NUMBERED_CORNERS):
        if set(names) <= set(plain) and (
            names not in _NUMBERED_CORNERS or (corners and numbered) or "box" in plain[names[0]]
        ):
            return {plain[name]: name for name in names}
    if required or {"left", "xmin"} & set(plain):
        usual = _CORNER_COLUMNS["xmin" in plain] if {"right", "xmin"} & set(plain) else _SIZE_COLUMNS[0]
        raise FacetellError(f"{what} has no {next(name for name in usual if name not in plain)}")
    return {}


def _box(cells: dict[str, str], columns: dict[str, str], file: Path, line: int) -> Box:
    values = [cells[name] for name in columns]
    corner, other = np.array(_point(values[:2], file, line)), np.array(_point(values[2:], file, line))
    return Box.checked(
        [*corner, *(corner + other if tuple(columns.values()) in _SIZE_COLUMNS else other)], f"{file}, line {line}"
    )


def _landmark(cells: Sequence[str], file: Path, line: int) -> tuple[float, float]:
    """NaN for a point that is not labelled: one that is left empty or NaN, or put at 0,0 or -1,-1."""
    if (len(cells) == 2 and all(cell.lower() in _MISSING for cell in cells)) or (
        point := _point(cells, file, line)
    ) in _NOT_LABELLED:
        return math.nan, math.nan
    return point


def _lines(file: Path) -> list[tuple[int, str]]:
    stripped = enumerate((line.strip() for line in read_text(file).splitlines()), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith("#")]


def _point(cells: Sequence[str], file: Path, line: int) -> tuple[float, float]:
    try:
        x, y = map(float, cells)
        if math.isfinite(x + y):
            return x, y
    except ValueError:
        pass
    raise FacetellError(f"{file}, line {line}: expected two numbers, not {' '.join(cells)!r}")


def _counted(file: Path, line: int, stated: str, points: list[tuple[float, float]]) -> np.ndarray:
    if not points or stated.strip() != str(len(points)):
        raise FacetellError(f"{file}, line {line}: announces {stated.strip()!r} points, and {len(points)} follow")
    return np.array(points)
