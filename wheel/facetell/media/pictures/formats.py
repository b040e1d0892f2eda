"""Tell pictures, animations and videos apart by their content."""

from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import av
from PIL import Image

# Pillow knows more, but some have no signature, some are only stubs, and EPS runs Ghostscript.
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "QOI", "PSD")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_JPEG_SEAM = b"\xff\xd9\xff\xd8"  # one picture's end, and the next one's start
_MULTI_PICTURE = b"MPF\0"  # the segment that makes a JPEG an MPO
_SEAMS_WITHIN = 2**24  # bytes


@cache
def picture_formats() -> tuple[str, ...]:
    """The formats to pass to `PIL.Image.open`."""
    with suppress(ImportError):  # a kernel whose Python is newer than its bundle's wheels
        import pi_heif

        pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    return tuple(name for name in _PICTURE_FORMATS if name in Image.OPEN)


def picture_format(path: Path) -> str | None:
    """Pillow's name for the format whose signature the file starts with."""
    start = read_start(path, 16)
    if start[4:8] == b"ftyp" and start[8:11] in (b"iso", b"mp4", b"qt "):  # spares most videos Pillow's start-up
        return None
    return next((name for name in picture_formats() if (accept := Image.OPEN[name][1]) and accept(start)), None)


def is_picture(path: Path) -> bool:
    """Whether the file is a single still picture."""
    name = picture_format(path)
    if name == "JPEG":
        return not is_motion_jpeg(path)
    return name is not None and not is_animation(path)


def is_animation(path: Path) -> bool:
    """Whether it is a GIF, PNG, WebP or AVIF of several frames. An MPO's or a HEIC's further pictures are no frames."""
    if picture_format(path) not in _ANIMATED_FORMATS:
        return False
    try:
        with Image.open(path, formats=picture_formats()) as image:
            return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError):  # reading it will say why
        return False


def is_motion_jpeg(path: Path) -> bool:
    """Whether it is a raw stream of JPEGs. A phone's photo may hold previews and depth maps, but at other sizes."""
    start = read_start(path, _SEAMS_WITHIN) if picture_format(path) == "JPEG" else b""
    if start.count(_JPEG_SEAM) < 2 or _MULTI_PICTURE in start[: start.find(_JPEG_SEAM)]:
        return False
    with suppress(av.FFmpegError), path.open("rb") as file, av.open(file, "r", format="mjpeg") as container:
        sizes = [(frame.width, frame.height) for frame in islice(container.decode(video=0), 3)]
        return sizes == sizes[:1] * 3
    return False


def read_start(path: Path, size: int) -> bytes:
    """The first bytes of a regular file. Nothing for any other, since opening a pipe would wait."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(min(size, path.stat().st_size))
    return b""
