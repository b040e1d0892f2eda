"""Whatever the deepfake task is asked about, as frames that stream past."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from facetell.engine.data.inventory import LeftOut, is_picture_file, list_media
from facetell.engine.data.items import Item, ItemsById, ids_of
from facetell.errors import FacetellError, UnreadableError
from facetell.files import stamp
from facetell.media.ops import Damage
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import Picture, read_image
from facetell.media.pictures.photo import Photo
from facetell.media.video.packets import PacketTable, Sampling
from facetell.media.video.reader import Collect, Frames, Length, Result, scan_frames

FOLDER_RATE = 25  # frames a second, which a folder does not state
_MOST_KEPT = 64  # frames


@dataclass(frozen=True)
class Footage:
    """A video, a photo, a folder of frames or pixels in memory."""

    item: Item
    sampling: Sampling
    threads: int = 1
    damage: Damage | None = None

    @property
    def is_video_file(self) -> bool:
        return self.item.content is None and not (self.item.path.is_dir() or is_picture(self.item.path))

    def scan(self, collect: Collect[Result]) -> Result:
        """Stream the sampled frames to `collect`."""
        path, damage = self.item.path, self.damage

        def damaged(frames: Iterator[Picture], length: Length) -> Result:
            if damage and damage.ops:
                frames = (Photo(damage(frame.rgb()), frame.index, frame.time) for frame in frames)
            return collect(frames, length)

        if not self.is_video_file:
            sources, indices, times = self._stills()
            table = PacketTable.of_times(times)
            chosen = table.sampled(self.sampling).tolist()
            photos = (_photo(sources[at], int(indices[at]), float(table.times[at])) for at in chosen)
            return damaged(photos, Length(len(chosen), table.seconds))
        if damage is None:
            return scan_frames(path, self.sampling, collect, self.threads)
        with damage.rewritten(path) as source:
            if source == path and (kept := _decoded_once(path, stamp(path), self.sampling, self.threads)):
                return damaged(iter(kept[0]), kept[1])
            return scan_frames(source, self.sampling, damaged, self.threads)

    def _stills(self) -> tuple[Sequence[Path | np.ndarray], np.ndarray, np.ndarray]:
        """The pictures, their numbers and their times."""
        path, content = self.item.path, self.item.content
        if isinstance(content, Frames):
            return list(content.pixels), content.indices, content.times
        sources = [content] if content is not None else _frame_files(path) if path.is_dir() else [path]
        return sources, np.arange(len(sources)), np.arange(len(sources)) / FOLDER_RATE


def frame_folders(inputs: Sequence[Path], left_out: LeftOut) -> ItemsById:
    """Each folder among the inputs, at any depth, that has pictures directly in it."""
    if files := [path for path in inputs if not path.is_dir()]:
        raise FacetellError(f"{files[0]}: not a folder of frames")
    pictures = [file.absolute() for path in inputs for file in list_media(path, is_picture_file, left_out)]
    folders = sorted({picture.parent.resolve() for picture in pictures})
    if not folders:
        raise FacetellError(f"no picture in {', '.join(map(str, inputs))}")
    return list(zip(ids_of(folders), map(Item, folders), strict=True))


def _frame_files(folder: Path) -> list[Path]:
    """In the order of their numbers, so that 10.png follows 9.png."""

    def numbers_as_such(file: Path) -> list[str | int]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", file.name.lower()))]

    files = [file for file in folder.glob("[!.]*") if file.is_file() and is_picture_file(file)]
    if not files:
        raise UnreadableError(folder, "a folder with no picture directly in it")
    return sorted(files, key=numbers_as_such)


def _photo(source: Path | np.ndarray, index: int, time: float) -> Photo:
    try:
        return Photo(read_image(source) if isinstance(source, Path) else source, index, time)
    except UnreadableError as error:  # a folder's row in a report must still name the file
        raise type(error)(error.path, f"{Path(error.path).name}: {error.reason}" if index else error.reason) from None


@lru_cache(maxsize=1)
def _decoded_once(path: Path, _stamp: object, sampling: Sampling, threads: int) -> tuple[list[Picture], Length] | None:
    """Validation asks for one video many times in a row, with other damage each time. A long one is not kept."""
    return scan_frames(
        path, sampling, lambda frames, length: (list(frames), length) if length.frames <= _MOST_KEPT else None, threads
    )
