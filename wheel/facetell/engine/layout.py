"""What the names of a data set's files and folders say about them."""

import re
from collections.abc import Sequence
from pathlib import Path

from facetell.engine.data.inventory import LeftOut

NOTICE_FILE = "facetell-notice.txt"
_TEST_FOLDER = re.compile(r"(?i)(test|testing|val|valid|validation)([ _-]?(set|data|split|images|videos))?")


def notice_in(folder: Path) -> str:
    """What a model that learns from this folder must say when it is used."""
    return (folder / NOTICE_FILE).read_text("utf-8").strip() if (folder / NOTICE_FILE).exists() else ""


def one_split(root: Path, files: Sequence[Path], left_out: LeftOut, *, test: bool) -> list[Path]:
    """Where a folder holds both training and test folders, the files of one kind. Otherwise all of them."""
    held_back = [any(map(_TEST_FOLDER.fullmatch, path.parent.relative_to(root).parts)) for path in files]
    if len(set(held_back)) < 2:
        return list(files)
    chosen = [path for path, is_test in zip(files, held_back, strict=True) if is_test == test]
    left_out.add(set(files) - set(chosen), "outside the test folders" if test else "in a test folder")
    return chosen
