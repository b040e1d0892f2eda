"""Read annotation files: IMM's .asf, iBUG's .pts, dlib's XML, and CSV."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

import numpy as np

from facetell.engine.locate import Locator, portable
from facetell.engine.tables import GROUP, ID, PATH, read_records, read_text, within_limit
from facetell.engine.task import Box
from facetell.errors import FacetellError
from facetell.media.images import PICTURE_SUFFIXES

_BOX_COLUMNS = ("left", "top", "right", "bottom", "width", "height")


class Face(NamedTuple):
    name: str
    path: Path
    points: np.ndarray  # (K, 2), with the first pixel's centre at 0. K is 0 in a list of test faces.
    where: str  # the file and line, for errors
    box: Box | None = None
    group: str = ""


def read_pts(file: Path) -> np.ndarray:
    lines = _lines(file)
    stated = [(number, text) for number, text in lines if text.lower().startswith("n_points")]
    if not stated:
        raise FacetellError(f"{file}, line 1: expected a header with n_points")
    number, text = stated[0]
    rows = [(line, text.strip("{}").split()) for line, text in lines if line > number and text.strip("{}")]
    return _counted(file, number, text.partition(":")[2], [_point(cells, file, line) for line, cells in rows]) - 1


def read_asf(file: Path) -> np.ndarray:
    """In fractions of the picture."""
    lines = _lines(file)
    if not lines:
        raise FacetellError(f"{file}, line 1: expected the number of points")
    (number, count), *rows = lines
    if rows and Path(rows[-1][1]).suffix.lower() in PICTURE_SUFFIXES:
        rows.pop()  # the picture's name
    return _counted(file, number, count, [_point(text.split()[2:4], file, line) for line, text in rows])


def read_listed(file: Path) -> list[Face]:
    """The faces in an XML or CSV file, in its order."""
    if faces := list(_from_xml(file) if file.suffix.lower() == ".xml" else _from_csv(file)):
        return faces
    raise FacetellError(f"{file}: lists no face")


def _from_xml(file: Path) -> Iterator[Face]:
    parser, locator = expat.ParserCreate(), Locator(file, PICTURE_SUFFIXES)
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

    for line, image, boxes in images:
        if not image.get("file"):
            raise FacetellError(f"{file}, line {line}: <image> has no file")
        path = locator.find(image["file"], line)
        for line, box, parts in boxes:
            if box.get("ignore") != "1":
                # dlib orders points by name, and its tools write 0, 1, 10, 11 if names are not padded.
                parts.sort(key=lambda part: part[1].get("name", "").zfill(20))
                points = [_point([part.get("x", ""), part.get("y", "")], file, at) for at, part, _ in parts]
                where = f"{file}, line {line}"
                yield Face(portable(image["file"]), path, np.reshape(points, (-1, 2)), where, _box(box, file, line))


def _from_csv(file: Path) -> Iterator[Face]:
    records, locator = read_records(file, [PATH], [ID, (*GROUP, "person")]), Locator(file, PICTURE_SUFFIXES)
    header = list(next(iter(records.values())))
    xs = [name for name in header if re.fullmatch(r"x[_ ]?\d+|.+[_ .]x", name)]
    if all(re.fullmatch(r"x[_ ]?\d+", name) for name in xs):
        xs.sort(key=lambda name: int(name.lstrip("x_ ")))
    pairs = [(x, "y" + x[1:] if x[-1].isdigit() else x[:-1] + "y") for x in xs]
    if lone := [pair for pair in pairs if pair[1] not in header]:
        raise FacetellError(f"{file}: the header has {lone[0][0]} but no {lone[0][1]}")
    # 1,029 alone may be a thousand, and is refused. Beside 9,5 it is not.
    numeric = [name for name in header if name in (*chain(*pairs), *_BOX_COLUMNS)]
    commas = any(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", row[name]) for row in records.values() for name in numeric)
    for line, row in records.items():
        row |= {name: row[name].replace(",", ".") for name in numeric if commas}
        points = np.reshape([_point([row[x], row[y]], file, line) for x, y in pairs], (-1, 2))
        box = _box(row, file, line) if "left" in row else None
        name, where = row.get("id", portable(row["path"])), f"{file}, line {line}"
        yield Face(name, locator.find(row["path"], line), points, where, box, row.get("group", ""))


def _box(cells: dict[str, str], file: Path, line: int) -> Box:
    names = ("left", "top", "right", "bottom") if "right" in cells else ("left", "top", "width", "height")
    if missing := [name for name in names if name not in cells]:
        raise FacetellError(f"{file}, line {line}: the box has no {missing[0]}")
    corner, other = (np.array(_point([cells[name] for name in pair], file, line)) for pair in (names[:2], names[2:]))
    return Box.checked([*corner, *(other if "right" in cells else corner + other)], f"{file}, line {line}")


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
