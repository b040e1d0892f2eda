"""An item is what gets one answer. This finds the items among a command's inputs, and gives each an id."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from facetell.engine.data.inventory import Accepts, LeftOut, list_media
from facetell.engine.data.locate import file_column, locate, read_file_table
from facetell.engine.data.tables import ID, require_unique
from facetell.errors import FacetellError, UnreadableError
from facetell.files import allow_in_tables
from facetell.media.pictures.images import read_image
from facetell.media.video.reader import Frames

LISTING_SUFFIXES = frozenset({".csv", ".tsv", ".xml"})


@dataclass(frozen=True, order=True)
class Item:
    """A file. A task that answers parts of files, such as one face of a photo, adds fields in a subclass."""

    path: Path
    # Pixels from memory, in which case the path is only a name for messages.
    content: np.ndarray | Frames | None = field(default=None, kw_only=True, compare=False, repr=False)

    def pixels(self) -> np.ndarray:
        """The item as one RGB picture."""
        if isinstance(self.content, Frames):
            raise UnreadableError(self.path, "a video, which this task does not read")
        return read_image(self.path) if self.content is None else self.content


ItemsById = list[tuple[str, Item]]


def find_items(
    inputs: Sequence[Path], accepts: Accepts, listed: Callable[[Path], ItemsById], left_out: LeftOut
) -> ItemsById:
    """`inputs` are files, folders, and listings of files, which `listed` reads."""
    files, items = [], []
    for path in inputs:
        if not path.exists():
            raise FacetellError(f"{path}: no such file or folder")
        if path.is_dir():
            files += list_media(path, accepts, left_out)
        elif path.suffix.lower() in LISTING_SUFFIXES:
            items += listed(path)
        else:
            files.append(path)
    if not (files or items):
        left_out.report()
        raise FacetellError(f"no input file in {', '.join(map(str, inputs)) or 'an empty list'}")
    allow_in_tables("".join(map(str, files)))
    files = list(dict.fromkeys(Path(os.path.abspath(path)) for path in files))  # noqa: PTH100 (links keep their names)
    return items + list(zip(ids_of(files), map(Item, files), strict=True))


def read_listing(file: Path, accepts: Accepts) -> ItemsById:
    """A CSV of files. Without both an id and a path, the column that names the files is the id."""
    table = read_file_table(file, accepts)
    names = table.column(file, files := file_column(file, table, accepts))
    ids = table.column(file, table.first_of(*ID) or files)
    require_unique(file, ids)
    paths = locate(file, names, accepts)
    return [(ids[line], Item(paths[line])) for line in names]


def ids_of(files: list[Path]) -> list[str]:
    """File names, or paths from the shared folder where two files have the same name."""
    if max(Counter(path.name for path in files).values(), default=1) == 1:
        return [path.name for path in files]
    shared = os.path.commonpath(files)
    return [path.relative_to(shared).as_posix() for path in files]
