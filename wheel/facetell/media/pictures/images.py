"""Still pictures: reading, scaling and cutting."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import av
import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from facetell.errors import UnreadableError
from facetell.files import require_content
from facetell.media.pictures.formats import picture_format, picture_formats

# These are the bare flags for size. With IMREAD_COLOR_RGB beside them, the picture is in colour.
_REDUCED = {2: cv2.IMREAD_REDUCED_GRAYSCALE_2, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 8: cv2.IMREAD_REDUCED_GRAYSCALE_8}
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LONGEST = 8  # times a picture's short side
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error)

Rect = tuple[int, int, int, int]  # x0, y0, x1, y1


class Picture(Protocol):
    """A photo or a video frame, as the face pipeline sees it."""

    @property
    def index(self) -> int: ...
    @property
    def time(self) -> float: ...
    @property
    def size(self) -> tuple[int, int]: ...
    def rgb(self, long_side: int | None = None) -> np.ndarray: ...
    def crop(self, rect: Rect) -> np.ndarray: ...


def read_image(path: Path, step: int = 1) -> np.ndarray:
    """An upright (H, W, 3) uint8 RGB picture, whatever its mode, depth and EXIF rotation.

    With a `step` of 2, 4 or 8, a plain JPEG comes that many times smaller, and sooner. Any other picture comes whole.
    """
    try:
        with open_picture(path) as image:
            return _decoded(image, path, step)
    except _DamagedError:
        # Pillow gives up on damaged metadata, where FFmpeg still reads sound pixels. It refuses unsound ones too.
        if picture_format(path) in ("JPEG", "PNG"):
            with suppress(av.FFmpegError, IndexError), path.open("rb") as file, av.open(file, "r") as container:
                codec = container.streams.video[0].codec_context
                codec.options = {"err_detect": "explode", "max_pixels": str(_max_pixels() or 2**31 - 1)}
                for frame in container.decode(video=0):
                    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90))
        raise


def picture_size(path: Path) -> tuple[int, int]:
    """The upright width and height of a JPEG, from its header. Any other picture is decoded to find them."""
    with suppress(_DamagedError), open_picture(path) as image:
        if image.format in ("JPEG", "MPO"):
            return image.size[::-1] if _orientation(image) in _SIDEWAYS else image.size
    height, width, _ = read_image(path).shape
    return width, height


class _DamagedError(UnreadableError):
    """Pillow cannot read the file."""


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """Pillow's view of a file. Its errors become `UnreadableError`."""
    require_content(path)
    try:
        with Image.open(path, formats=picture_formats()) as image:
            yield image
    except UnidentifiedImageError:
        raise _DamagedError(path, "not a picture") from None
    except Image.DecompressionBombError:
        raise UnreadableError(path, f"over the limit of {_max_pixels():,} pixels") from None
    except _PILLOW_ERRORS as error:
        raise _DamagedError(path, f"cannot read the picture: {error}") from None


def to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit gray at 255
        return cv2.cvtColor((np.asarray(image) >> 8).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    return np.array(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))


def _decoded(image: Image.Image, path: Path, step: int) -> np.ndarray:
    if image.format == "JPEG" and image.mode == "RGB" and _orientation(image) == 1:
        # The same pixels in little over half the time. Where it fails, Pillow says why.
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED.get(step, 0)
        if (rgb := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is not None:
            return rgb
    return upright_rgb(image)


def upright_rgb(image: Image.Image) -> np.ndarray:
    image.load()  # which turns a TIFF or a HEIC upright, and clears its tag
    # Pillow's own exif_transpose writes the tags back, and fails on odd ones.
    turn = _TO_UPRIGHT.get(_orientation(image))
    return to_rgb(image if turn is None else image.transpose(turn))


def _orientation(image: Image.Image) -> int:
    with suppress(*_PILLOW_ERRORS):
        return int(image.getexif().get(Base.Orientation, 1))
    return 1


def _max_pixels() -> int:
    return 2 * (Image.MAX_IMAGE_PIXELS or 0)


def fit(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scale to (width, height), without aliasing on the way down."""
    shrinks = size[0] < pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def shrink(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Like `resize`, and several times as fast from far above: OpenCV halves much faster than it scales freely.

    An odd row or column is dropped at each halving, so this is not for work that needs exact places.
    """
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = resize(pixels[: 2 * height, : 2 * width], (width, height))
    return resize(pixels, size)


def resampled_centre(rgb: np.ndarray, short_side: int, side: int, kernel: Image.Resampling) -> np.ndarray:
    """The central `side` pixels after scaling to `short_side`, as torchvision's `Resize` and `CenterCrop` give them.

    Published detectors were trained on Pillow's kernels, and look at just the detail in which OpenCV's differ.
    """
    size = np.array(rgb.shape[1::-1])
    left, top = np.maximum(size - _LONGEST * size.min(), 0) // 2  # or a thin strip would grow without bound
    image = Image.fromarray(rgb[top : size[1] - top, left : size[0] - left])
    scaled = short_side * np.array(image.size) // size.min()
    x, y = ((scaled - side) / 2).round().astype(int).tolist()
    return np.array(image.resize(tuple(scaled.tolist()), kernel).crop((x, y, x + side, y + side)))


def cut(pixels: np.ndarray, rect: Rect) -> np.ndarray:
    """Copy a region, black where it lies outside the picture."""
    x0, y0, x1, y1 = rect
    region = np.zeros((y1 - y0, x1 - x0, *pixels.shape[2:]), pixels.dtype)
    inside = pixels[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)]
    top, left = max(-y0, 0), max(-x0, 0)
    region[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return region


def square_around(box: np.ndarray, margin: float, offset: Sequence[float] = (0, 0)) -> Rect:
    """The square whose side is the box's longer side times (1 + margin), `offset` such sides from the box's centre."""
    x0, y0, x1, y1 = (box + np.tile(offset, 2) * max(box[2] - box[0], box[3] - box[1])).tolist()
    side = max(2, round(max(x1 - x0, y1 - y0) * (1 + margin)))
    left, top = round((x0 + x1 - side) / 2), round((y0 + y1 - side) / 2)
    return left, top, left + side, top + side


def centre_square(pixels: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The central square whose side is `share` of the longer side."""
    return cut(pixels, square_around(np.array([0, 0, pixels.shape[1], pixels.shape[0]]), share - 1))
