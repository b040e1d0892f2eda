"""The face cache as a whole: its settings, its index, and whether that still matches its source."""

import csv
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from facetell.engine.data.checks import FAILURES_FILE
from facetell.engine.data.groups import THUMBNAILS_FILE, save_thumbnails, with_thumbnails
from facetell.engine.data.labels import Columns
from facetell.errors import FacetellError, named
from facetell.files import allow_in_tables, atomic, from_text, partial_hash, stamp, versioned_json, write_json
from facetell.tasks.deepfake.data import list_items, states_other_groups, with_stated_groups

FORMAT = 1
CACHE_FILE = "cache.json"
_INDEX_FILE = "index.json"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cache:
    """A face cache, as in `train("deepfake", prepare("DATA", "cache").folder, "run")`. `index()` lists its items."""

    folder: Path
    detector: str
    frames: int
    margin: float
    crop_margin: float | None  # estimated, if the pictures are ready-made crops
    data: str | None = None  # what it was made from
    crop_offset: Sequence[float] = (0.0, 0.0)
    grouping: str = "names"  # how groups that the data does not state were found. Since 0.4 it is "pixels".
    columns: Sequence[str | None] = (None, None, None)  # of the data's table, where the user chose them

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None if the folder holds no cache."""
        file = folder / CACHE_FILE
        if not file.is_file():
            return None
        with versioned_json(file, FORMAT) as stored:
            return cls(folder.absolute(), **stored)

    def begin(self) -> None:
        """Record the settings. An index from before is dropped, since it may not go with them."""
        earlier = Cache.open(self.folder)
        if earlier and replace(earlier, data=self.data, crop_offset=self.crop_offset, columns=self.columns) != self:
            (self.folder / _INDEX_FILE).unlink(missing_ok=True)
        settings = asdict(self)
        del settings["folder"]
        write_json(self.folder / CACHE_FILE, {"format": FORMAT, **settings})

    def finish(self, index: pd.DataFrame) -> None:
        # A file that has changed since it was read gets no hash, and so will not pass for a copy.
        hashes = [
            partial_hash(Path(row.path)) if stamp(Path(row.path)) == row.stamp else "" for row in index.itertuples()
        ]
        index = index.assign(stamp=index["stamp"].map(str), sketch=hashes)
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
        allow_in_tables(text := (self.folder / _INDEX_FILE).read_text())
        index = pd.DataFrame(json.loads(text))
        index = with_thumbnails(index, self.folder / THUMBNAILS_FILE)
        return index.assign(entry=[entry and str(self.folder / entry) for entry in index["entry"]])


def current_index(cache: Cache) -> pd.DataFrame:
    """The cache's index, with the groups that its source states now. Raises if a file or a label has changed."""
    index, source = cache.index(), None
    with suppress(FacetellError):  # sources that have gone are not needed
        source = list_items(Path(cache.data), None, Columns(*cache.columns)) if cache.data else None
    if cache.data and (changed := next(_changes(source, index), None)):
        raise FacetellError(f"{changed} has changed since {cache.folder} was prepared. Run `facetell prepare` again")
    if source is None:
        return index
    if added := new_items(cache, index, source):
        if cache.folder.resolve() == Path(str(cache.data)).resolve():
            raise FacetellError(
                f"{cache.folder} holds a face cache that lacks {named(added)}. Prepare it into another folder"
            )
        log.warning(
            "%s lacks %d newer file(s). To use them, prepare it again: %s", cache.folder, len(added), named(added)
        )
    index = index.assign(stated_fold=index["id"].map(source.set_index("id")["stated_fold"]).fillna(""))
    return with_stated_groups(index, source) if states_other_groups(source, index) else index


def new_items(cache: Cache, index: pd.DataFrame, source: pd.DataFrame) -> list[str]:
    """The ids in the source that the cache has neither used nor left out."""
    file = cache.folder / FAILURES_FILE
    lines = file.read_text("utf-8", "surrogateescape").splitlines(keepends=True) if file.exists() else []
    failed = [from_text(cells[0]) for cells in csv.reader(lines)]
    return sorted(set(source["id"]) - set(index["id"]) - set(failed))


def _changes(source: pd.DataFrame | None, index: pd.DataFrame) -> Iterator[str]:
    """Files and labels that are no longer as the cache saw them. Those that have gone are not needed."""
    for row in index.itertuples():
        if (now := stamp(Path(row.path))) and str(now) != row.stamp and partial_hash(Path(row.path)) != row.sketch:
            yield row.path
    if source is not None:
        both = index.merge(source, on="id", suffixes=("", "_now"))
        yield from (f"the label of {name}" for name in both.loc[both["target"] != both["target_now"], "id"])
