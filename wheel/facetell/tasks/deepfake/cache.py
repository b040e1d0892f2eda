"""The face cache as a whole: its settings and its index."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from facetell.errors import FacetellError
from facetell.files import atomic, sketch, stamp, write_json

FORMAT = 1
CACHE_FILE = "cache.json"
_INDEX_FILE = "index.json"


@dataclass(frozen=True)
class Cache:
    folder: Path
    detector: str
    frames: int
    margin: float
    crop_margin: float | None  # estimated, if the pictures are ready-made crops
    data: str | None = None  # what it was made from

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None if the folder holds no cache."""
        file = folder / CACHE_FILE
        if not file.is_file():
            return None
        try:
            stored = json.loads(file.read_bytes())
            if stored.pop("format") > FORMAT:
                raise FacetellError(f"{file}: this face cache needs a newer facetell")
            return cls(folder.absolute(), **stored)
        except (ValueError, KeyError, TypeError) as error:
            raise FacetellError(f"{file}: damaged ({error!r})") from None

    def begin(self) -> None:
        """Record the settings. An index from before is dropped, since it may not go with them."""
        if self != Cache.open(self.folder):
            (self.folder / _INDEX_FILE).unlink(missing_ok=True)
        settings = asdict(self)
        del settings["folder"]
        write_json(self.folder / CACHE_FILE, {"format": FORMAT, **settings})

    def finish(self, index: pd.DataFrame) -> None:
        # A file that has changed since it was read gets no sketch, and so will not pass for a copy.
        sketches = [sketch(Path(row.path)) if stamp(Path(row.path)) == row.stamp else "" for row in index.itertuples()]
        index = index.assign(stamp=index["stamp"].map(str), sketch=sketches)
        with atomic(self.folder / _INDEX_FILE) as scratch:
            index.to_json(scratch, orient="records")

    def index(self) -> pd.DataFrame:
        """A row per usable item. `entry` is its file here, or empty for a ready-made crop, which is read in place."""
        file = self.folder / _INDEX_FILE
        if not file.exists():
            raise FacetellError(f"{self.folder}: preparing was interrupted. Run `facetell prepare` again to finish it")
        index = pd.DataFrame(json.loads(file.read_bytes()))
        return index.assign(entry=[entry and str(self.folder / entry) for entry in index["entry"]])
