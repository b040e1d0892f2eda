"""What `predict` takes beside a path: a file's bytes, an array, a PIL image or `Frames`."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from facetell.errors import FacetellError, ItemError
from facetell.files import StrPath
from facetell.media.pictures.images import upright_rgb
from facetell.media.video.reader import Frames

Source = StrPath | bytes | bytearray | memoryview | np.ndarray | Image.Image | Frames


@contextmanager
def opened(source: Source) -> Iterator[tuple[Path, np.ndarray | Frames | None]]:
    """An item's path and content."""
    if isinstance(source, str | PathLike):
        yield Path(source), None
    elif isinstance(source, bytes | bytearray | memoryview):
        with TemporaryDirectory() as scratch:  # so that bytes are read exactly as their file would be
            (path := Path(scratch, "bytes")).write_bytes(source)
            try:
                yield path, None
            except ItemError as error:
                raise type(error)(path.name, error.reason) from None
    elif isinstance(source, Image.Image):
        yield Path("image"), _checked(upright_rgb(source))
    elif isinstance(source, Frames):
        if len(source) == 0 or not (np.diff(source.times) > 0).all():
            raise FacetellError("frames must be at least one, in the order of their times, and each once")
        for pixels in source.pixels:
            _checked(pixels)
        yield Path("frames"), source
    elif isinstance(source, np.ndarray):
        yield Path("array"), np.ascontiguousarray(_checked(source))
    else:
        raise FacetellError(f"expected a path, bytes, an array, a PIL image or Frames, not {type(source).__name__}")


def _checked(rgb: np.ndarray) -> np.ndarray:
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or rgb.size == 0:
        raise FacetellError(f"expected an (H, W, 3) uint8 RGB picture, not {rgb.dtype} of shape {rgb.shape}")
    return rgb
