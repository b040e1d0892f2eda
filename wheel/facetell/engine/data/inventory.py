"""List a folder so that every file is either used, or counted and named with a reason."""

import codecs
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from facetell.errors import ItemError, named
from facetell.files import allow_in_tables, as_text
from facetell.media.pictures.formats import picture_format, read_start
from facetell.media.video.reader import all_frames
from facetell.outputs import OutputFiles, purpose_of

log = logging.getLogger(__name__)

# Files with these names are taken unopened, so that a broken one gets a row. The reader goes by their content.
_PICTURE_NAMES = frozenset(".avif .bmp .gif .heic .heif .jfif .jpeg .jpg .png .tif .tiff .webp".split())  # noqa: SIM905
_VIDEO_NAMES = frozenset(".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv".split())  # noqa: SIM905
_REASONS = {
    "picture": "a picture, which this task does not read",
    "video": "a video, which this task does not read",
    "other": "neither a picture nor a video that can be read",
}

Accepts = Callable[[Path], bool]
NOTICE_FILE = "facetell-notice.txt"
_TEST_FOLDER = re.compile(r"(?i)(test|testing|val|valid|validation)([ _-]?(set|data|split|images|videos))?")


class LeftOut:
    """The files that a command does not use. Those that are plainly no media, such as a README, are only counted."""

    header = ("id", "status", "reason")

    def __init__(self) -> None:
        self.reasons: dict[str, tuple[str, str]] = {}  # id or path → status, reason
        self.plain = 0

    def add(self, names: Iterable[Path | str], reason: str, status: str = "skipped") -> None:
        self.reasons |= dict.fromkeys(map(str, names), (status, reason))

    def rows(self) -> list[tuple[str, str, str]]:
        return [(as_text(name), *why) for name, why in sorted(self.reasons.items())]

    def write(self, files: OutputFiles, path: Path) -> None:
        """List them at `path`, or remove an earlier list if there are none."""
        if self.reasons:
            files.write_csv(path, self.header, self.rows())
        else:
            path.unlink(missing_ok=True)

    def report(self, listed_in: Path | None = None) -> None:
        by_reason = defaultdict(list)
        for name, (_, reason) in sorted(self.reasons.items()):
            by_reason[reason].append(name)
        if by_reason:
            causes = named([f"\n  {named(names)} ({reason})" for reason, names in by_reason.items()])
            where = f", listed in {listed_in}" if listed_in else ""
            log.warning("Leaving out %d file(s)%s:%s", len(self.reasons), where, causes)
        if self.plain:
            log.info("Passing over %d text or hidden file(s)", self.plain)


def kind_of(path: Path) -> Literal["picture", "video", "text", "other"]:
    """An animation counts as a picture here, since a task that reads only pictures can take its first frame."""
    suffix = path.suffix.lower()
    if suffix in _PICTURE_NAMES:
        return "picture"
    if suffix not in _VIDEO_NAMES and _is_text(path):
        return "text"
    if picture_format(path):
        return "picture"
    if suffix in _VIDEO_NAMES:
        return "video"
    with suppress(ItemError):
        if path.is_file() and next(all_frames(path), None):
            return "video"
    return "other"


def is_media(path: Path) -> bool:
    return kind_of(path) in ("picture", "video")


def is_picture_file(path: Path) -> bool:
    return kind_of(path) == "picture"


def list_files(folder: Path, left_out: LeftOut | None = None) -> list[Path]:
    """Every file at any depth, sorted, but for hidden ones and for facetell's own runs, caches and bundles."""
    left_out = left_out or LeftOut()
    found: list[Path] = []
    seen: set[str] = set()

    def cannot_list(error: OSError) -> None:
        left_out.add([error.filename], f"a folder that cannot be listed: {error.strerror}", "unreadable")

    for top, folders, names in os.walk(folder, onerror=cannot_list, followlinks=True):
        parent, real = Path(top), os.path.realpath(top)
        if real in seen or (seen and purpose_of(parent, names) in ("run", "cache", "bundle", "blend", "scan")):
            if real in seen:
                left_out.add([parent], "a link to a folder that is already listed")
            folders.clear()
            continue
        seen.add(real)
        for name in (name for name in (*folders, *names) if _is_hidden(name)):
            if name.startswith("._") or Path(name).suffix.lower() not in _PICTURE_NAMES | _VIDEO_NAMES:
                left_out.plain += not name.startswith(".facetell")
            else:
                left_out.add([parent / name], "hidden")
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        found += [parent / name for name in names if not _is_hidden(name)]
    allow_in_tables("".join(map(str, found)))
    return sorted(found, key=str)


def select(files: Iterable[Path], accepts: Accepts, left_out: LeftOut) -> list[Path]:
    """The files that a task accepts. The others are recorded as left out."""
    chosen = []
    for path in files:
        if accepts(path):
            chosen.append(path)
        elif (kind := kind_of(path)) == "text":
            left_out.plain += 1
        else:
            left_out.add([path], _REASONS[kind])
    return chosen


def list_media(folder: Path, accepts: Accepts = is_media, left_out: LeftOut | None = None) -> list[Path]:
    left_out = left_out or LeftOut()
    return select(list_files(folder, left_out), accepts, left_out)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_text(path: Path) -> bool:
    start = read_start(path, 1024)
    with suppress(UnicodeDecodeError, OSError):
        codecs.getincrementaldecoder("utf-8")().decode(start)  # which allows for a letter cut in two at the end
        return b"\0" not in start and (bool(start) or path.stat().st_size == 0)
    return False


def notice_in(data: Path) -> str:
    """What a model that learns from this folder, or from a table in it, must say when it is used."""
    folder = data if data.is_dir() else data.parent
    return (folder / NOTICE_FILE).read_text("utf-8").strip() if (folder / NOTICE_FILE).exists() else ""


def one_split(root: Path, files: Sequence[Path], left_out: LeftOut, *, test: bool) -> list[Path]:
    """Where a folder holds both training and test folders, the files of one kind. Otherwise all of them."""
    held_back = [any(map(_TEST_FOLDER.fullmatch, path.parent.relative_to(root).parts)) for path in files]
    if len(set(held_back)) < 2:
        return list(files)
    chosen = [path for path, is_test in zip(files, held_back, strict=True) if is_test == test]
    left_out.add(set(files) - set(chosen), "outside the test folders" if test else "in a test folder")
    return chosen
