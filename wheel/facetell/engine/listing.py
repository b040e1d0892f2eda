"""A CSV that lists the files to answer."""

from pathlib import Path

from facetell.engine.data.inventory import Accepts
from facetell.engine.locate import locate
from facetell.engine.tables import ID, PATH, read_records, require_unique
from facetell.engine.task import Item

LISTING_SUFFIXES = frozenset({".csv", ".tsv", ".xml"})


def read_listing(file: Path, accepts: Accepts) -> list[tuple[str, Item]]:
    """Without an id column, the path is the id."""
    records = read_records(file, [PATH], [ID])
    ids = {line: row.get("id", row["path"]) for line, row in records.items()}
    require_unique(file, ids)
    paths = locate(file, {line: row["path"] for line, row in records.items()}, accepts)
    return [(ids[line], Item(paths[line])) for line in records]
