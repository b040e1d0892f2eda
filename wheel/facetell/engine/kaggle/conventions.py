"""Kaggle's conventions: names, metadata files, and where inputs are mounted."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from facetell.engine.data.submission import SAMPLE_NAME
from facetell.engine.data.tables import lists_a_test_set
from facetell.engine.run import MANIFEST_FILE
from facetell.errors import FacetellError
from facetell.files import StrPath

MAX_FILES = 50  # at a dataset's top level
NOTEBOOK_FILE = "submission.ipynb"
UNKNOWN_OWNER = "YOUR-USER-NAME"
_KERNEL_SUFFIX = "-run"


@dataclass(frozen=True)
class Names:
    owner: str
    slug: str
    competition: str | None

    @classmethod
    def checked(cls, owner: str | None, slug: str, competition: str | None) -> Self:
        longest = 50 - len(_KERNEL_SUFFIX)
        if not (re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", slug) and 6 <= len(slug) <= longest):
            raise FacetellError(f"the slug {slug!r} must be 6 to {longest} lower-case letters, digits and hyphens")
        owner = owner or _configured_owner()
        for name in (owner, competition):
            if name and not re.fullmatch(r"[\w.-]+", name):
                raise FacetellError(f"{name!r} is not a Kaggle name. Give it as it stands in the page's address")
        return cls(owner, slug, competition)

    def dataset_metadata(self) -> dict[str, Any]:
        # Kaggle's list has no MIT, and the wheels and weights have licences of their own.
        return {"id": f"{self.owner}/{self.slug}", "title": self.slug, "licenses": [{"name": "other"}]}

    def kernel_metadata(self, template: dict[str, Any]) -> dict[str, Any]:
        return template | {
            "id": f"{self.owner}/{self.slug}{_KERNEL_SUFFIX}",
            "title": self.slug + _KERNEL_SUFFIX,
            "dataset_sources": [f"{self.owner}/{self.slug}", *template["dataset_sources"][1:]],
            "competition_sources": [self.competition] if self.competition else template.get("competition_sources", []),
        }


def _configured_owner() -> str:
    if name := os.environ.get("KAGGLE_USERNAME"):
        return name
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for folder in filter(
        None, (os.environ.get("KAGGLE_CONFIG_DIR"), Path.home() / ".kaggle", configuration / "kaggle")
    ):
        with suppress(OSError, ValueError, KeyError):
            return str(json.loads(Path(str(folder), "kaggle.json").read_bytes())["username"])
    return UNKNOWN_OWNER


def find_test_data(root: StrPath = "/kaggle/input") -> tuple[Path, Path | None]:
    """The test data under either of Kaggle's mount layouts, and the sample submission if there is one.

    `root` is the folder of mounts. The test data is a file that lists it, where there is one, or else its folder.

    >>> inputs, sample = facetell.find_test_data("/kaggle/input")
    """
    for mounts in _mounts(root := Path(root)):
        found = [pair for mount in mounts if (pair := find_in_mount(mount))]
        found = [pair for pair in found if pair[1]] or found
        if len(found) > 1:
            places = " and ".join(str(folder) for folder, _ in found)
            raise FacetellError(f"both {places} look like test data. Name one in the notebook's INPUTS")
        if found:
            return found[0]
    raise FacetellError(f"{root}: found no sample submission and no test folder. Attach the competition's data")


def find_training_data(root: StrPath = "/kaggle/input") -> Path:
    """The folder of the one competition, or else of the one data set, that is attached beside the bundles.

    >>> facetell.train("attribution", facetell.find_training_data(), "run")
    """
    for mounts in _mounts(Path(root)):
        if len(mounts) > 1:
            raise FacetellError(f"both {mounts[0]} and {mounts[1]} may be the data. Name one in the notebook's DATA")
        if mounts:
            return mounts[0]
    raise FacetellError(f"{root}: found nothing to train on. Attach the competition's data")


def _mounts(root: Path) -> list[list[Path]]:
    """Those of competitions, and the others. Bundles and training kernels' outputs hold no data."""
    others = [mount for owner in _folders(root / "datasets") for mount in _folders(owner)]
    others += [mount for mount in _folders(root) if mount.name not in ("competitions", "datasets", "notebooks")]
    others = [
        mount for mount in others if not any((mount / place / MANIFEST_FILE).exists() for place in ("", "bundle"))
    ]
    return [_folders(root / "competitions"), others]


def find_in_mount(mount: Path) -> tuple[Path, Path | None] | None:
    # Downloads are often wrapped in a folder or two. Going no deeper keeps clear of 100,000 training files.
    level, sample, listing = [mount], None, None
    for _ in range(3):
        entries = [entry for folder in level for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
        sample = sample or next((entry for entry in entries if SAMPLE_NAME.fullmatch(entry.name)), None)
        if listings := [entry for entry in entries if lists_a_test_set(entry)]:
            if len(listings) > 1:
                names = " and ".join(map(str, listings))
                raise FacetellError(f"both {names} look like test data. Name one in the notebook's INPUTS")
            listing = listing or listings[0]
        level = [entry for entry in entries if not entry.name.lower().startswith("train") and entry.is_dir()]
        if tests := [folder for folder in level if folder.name.lower().startswith("test")]:
            return listing or (tests[0] if len(tests) == 1 else tests[0].parent), sample
    return (listing or mount, sample) if listing or sample else None


def _folders(parent: Path) -> list[Path]:
    return sorted(entry for entry in parent.glob("*") if entry.is_dir())
