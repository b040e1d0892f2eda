"""What the names of a data set's files and folders say about them."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from facetell.engine.tables import ID, PATH, read_records
from facetell.errors import FacetellError

log = logging.getLogger(__name__)

NOTICE_FILE = "facetell-notice.txt"
_TEST_FOLDERS = frozenset({"val", "valid", "validation", "test", "testset"})


def notice_in(folder: Path) -> str:
    """What a model that learns from this folder must say when it is used."""
    return (folder / NOTICE_FILE).read_text("utf-8").strip() if (folder / NOTICE_FILE).exists() else ""


def one_split(root: Path, files: Sequence[Path], *, test: bool) -> list[Path]:
    """Where a folder holds both training and test folders, the files of one kind. Otherwise all of them."""
    held_back = [
        not _TEST_FOLDERS.isdisjoint(path.parent.relative_to(root).as_posix().lower().split("/")) for path in files
    ]
    if len(set(held_back)) < 2:
        return list(files)
    chosen = [path for path, is_test in zip(files, held_back, strict=True) if is_test == test]
    log.warning("%s: taking the %d file(s) %s its test folders", root, len(chosen), "in" if test else "outside")
    return chosen


def lists_a_test_set(path: Path) -> bool:
    """A test.csv that gives each file an id, or an XML file of test boxes."""
    if not (re.fullmatch(r"(?i)test\.csv|(.*[\W_])?test([\W_].*)?\.xml", path.name) and path.is_file()):
        return False
    try:
        return path.suffix.lower() == ".xml" or bool(read_records(path, [ID, PATH]))
    except FacetellError:  # another kind of table
        return False
