"""The face cache as a whole: its settings and its index."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from facetell.engine.data.groups import THUMBNAILS_FILE, save_thumbnails, with_thumbnails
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
    grouping: str = "names"  # how groups that the data does not state were found. Since 0.4 it is "pixels".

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
        earlier = Cache.open(self.folder)
        if earlier and replace(earlier, data=self.data) != self:
            (self.folder / _INDEX_FILE).unlink(missing_ok=True)
        settings = asdict(self)
        del settings["folder"]
        write_json(self.folder / CACHE_FILE, {"format": FORMAT, **settings})

    def finish(self, index: pd.DataFrame) -> None:
        # A file that has changed since it was read gets no sketch, and so will not pass for a copy.
        sketches = [sketch(Path(row.path)) if stamp(Path(row.path)) == row.stamp else "" for row in index.itertuples()]
        index = index.assign(stamp=index["stamp"].map(str), sketch=sketches)
        (self.folder / _INDEX_FILE).unlink(missing_ok=True)  # until its thumbnails are stored too
        save_thumbnails(self.folder / THUMBNAILS_FILE, index)
        with atomic(self.folder / _INDEX_FILE) as scratch:
            scratch.write_text(json.dumps(index.drop(columns="thumbnails").to_dict("records")))

    @property
    def is_finished(self) -> bool:
        return (self.folder / _INDEX_FILE).exists()

    def index(self) -> pd.DataFrame:
        """A row per usable item. `entry` is its file here, or empty for a ready-made crop, which is read in place."""
        if not self.is_finished:
            raise FacetellError(f"{self.folder}: preparing was interrupted. Run `facetell prepare` again to finish it")
        index = pd.DataFrame(json.loads((self.folder / _INDEX_FILE).read_bytes()))
        index = with_thumbnails(index, self.folder / THUMBNAILS_FILE)
        return index.assign(entry=[entry and str(self.folder / entry) for entry in index["entry"]])
