"""A CSV that lists the files to answer."""

from collections.abc import Collection
from pathlib import Path

from facetell.engine.locate import Locator
from facetell.engine.tables import ID, PATH, read_records, require_unique
from facetell.engine.task import Item

LISTING_SUFFIXES = frozenset({".csv", ".tsv", ".xml"})


def read_listing(file: Path, suffixes: Collection[str]) -> list[tuple[str, Item]]:
    """Without an id column, the path is the id."""
    records, locator = read_records(file, [PATH], [ID]), Locator(file, suffixes)
    ids = {line: row.get("id", row["path"]) for line, row in records.items()}
    require_unique(file, ids)
    return [(ids[line], Item(locator.find(row["path"], line))) for line, row in records.items()]
