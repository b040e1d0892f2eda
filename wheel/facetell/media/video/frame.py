"""A decoded video frame, converted to RGB only where and when it is needed."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from facetell.media.pictures.images import Rect, cut, fit, resize

# Resampling wipes out the traces that a detector of fakes looks for, so pixels this close to square are left alone.
_SQUARE_ENOUGH = 0.01
# Regions start and end on this grid, where the converter gives the same pixels as for a whole frame.
_GRID = 16
_PLAIN_FORMATS = ("yuv420p", "yuvj420p")
_UNSPECIFIED = 2  # as ITU-T H.273 numbers matrices, primaries and transfer functions
_MATRICES = {0: 0, 1: 1, 4: 4, 5: 5, 6: 6, 7: 7, 9: 9, 10: 9}  # those that FFmpeg converts, or their nearest


class Displays:
    """Makes a `Frame` of each picture that a stream's decoder gives. Their size and rotation may change on the way."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._by_shape: dict[tuple[int, int, int], Display] = {}

    def frame(self, index: int, time: float, stored: av.VideoFrame) -> "Frame":
        # FFmpeg's converter refuses tags that it does not know, although only the matrix plays any part.
        stored.color_primaries = stored.color_trc = _UNSPECIFIED
        stored.colorspace = _MATRICES.get(stored.colorspace, _UNSPECIFIED)
        shape = stored.width, stored.height, stored.rotation
        if shape not in self._by_shape:
            self._by_shape[shape] = Display.of(self._stream, stored)
        return Frame(index, time, stored, self._by_shape[shape])


@dataclass(frozen=True)
class Display:
    """How a stream's stored frames become upright pictures with square pixels."""

    width: int  # with square pixels, before turning
    height: int
    transposed: bool
    step_x: int  # -1 for a flip, after transposing
    step_y: int
    region_converter: VideoReformatter = field(default_factory=VideoReformatter)
    _graphs: dict[tuple, av.filter.Graph] = field(default_factory=dict)

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> Self:
        aspect = float(stream.sample_aspect_ratio or 1)
        width = first.width if abs(aspect - 1) < _SQUARE_ENOUGH else max(1, round(first.width * aspect))
        # Read from a tiny copy: `side_data` makes a reference cycle, which would keep the decoder's frames in memory.
        matrix = first.reformat(2, 2, "gray", interpolation="POINT", threads=1).side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        along_x, along_y = (c, b) if transposed else (a, d)
        return cls(width, first.height, transposed, -1 if along_x < 0 else 1, -1 if along_y < 0 else 1)

    def convert(self, stored: av.VideoFrame, width: int, height: int) -> np.ndarray:
        """RGB through FFmpeg's scale filter. PyAV's `reformat` places 10-bit chroma otherwise than `ffmpeg` does."""
        key = (stored.width, stored.height, stored.format.name, width, height)
        if key not in self._graphs:
            graph = self._graphs[key] = av.filter.Graph()
            graph.threads = 1
            method = "area" if width < self.width else "bicubic"
            graph.link_nodes(
                graph.add_buffer(width=stored.width, height=stored.height, format=stored.format, time_base=Fraction(1)),
                graph.add("scale", f"{width}:{height}:flags={method}"),
                graph.add("format", "rgb24"),
                graph.add("buffersink"),
            ).configure()
        self._graphs[key].vpush(stored)
        return self._graphs[key].vpull().to_ndarray()

    def upright(self, stored: np.ndarray) -> np.ndarray:
        """A view, so that turning a frame costs nothing until part of it is copied."""
        return (stored.swapaxes(0, 1) if self.transposed else stored)[:: self.step_y, :: self.step_x]


@dataclass(frozen=True)
class Frame:
    index: int
    time: float
    stored: av.VideoFrame
    display: Display

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.display.width, self.display.height
        return (height, width) if self.display.transposed else (width, height)

    def rgb(self, long_side: int | None = None) -> np.ndarray:
        """The whole picture, scaled in the same pass if `long_side` is given."""
        display = self.display
        width, height = display.width, display.height
        if long_side is not None:
            width, height = fit((width, height), long_side)
        stored = self.stored
        while stored.width >= 2 * width and stored.height >= 2 * height and _can_be_halved(stored):
            stored = _halved(stored)  # OpenCV halves several times as fast as FFmpeg scales
        pixels = display.convert(stored, width, height)
        if display.transposed:
            pixels = cv2.transpose(pixels)
        if display.step_x < 0:
            pixels = cv2.flip(pixels, 1)
        return cv2.flip(pixels, 0) if display.step_y < 0 else pixels

    def crop(self, rect: Rect) -> np.ndarray:
        """One region at full resolution, black where it lies outside the picture."""
        width, height = self.size
        x0, y0, x1, y1 = rect
        left, top = max(x0, 0) // _GRID * _GRID, max(y0, 0) // _GRID * _GRID
        right, bottom = min(x1 - x1 % -_GRID, width), min(y1 - y1 % -_GRID, height)
        if not self._planes_can_be_cut() or right <= left or bottom <= top:
            return cut(self.rgb(), rect)
        part = _blank_like(self.stored, right - left, bottom - top)
        for source, target, step in zip(_planes(self.stored), _planes(part), (1, 2, 2), strict=True):
            target[:] = self.display.upright(source)[top // step : bottom // step, left // step : right // step]
        pixels = self.display.region_converter.reformat(part, format="rgb24", threads=1).to_ndarray()
        return cut(pixels, (x0 - left, y0 - top, x1 - left, y1 - top))

    def _planes_can_be_cut(self) -> bool:
        stored = self.stored
        return (
            stored.format.name in _PLAIN_FORMATS
            and (stored.width, stored.height) == (self.display.width, self.display.height)
            and stored.width % 2 == stored.height % 2 == 0
        )


def _can_be_halved(stored: av.VideoFrame) -> bool:
    return stored.format.name in _PLAIN_FORMATS and stored.width % 4 == stored.height % 4 == 0


def _halved(stored: av.VideoFrame) -> av.VideoFrame:
    half = _blank_like(stored, stored.width // 2, stored.height // 2)
    for source, target in zip(_planes(stored), _planes(half), strict=True):
        target[:] = resize(source, (target.shape[1], target.shape[0]))
    return half


def _blank_like(stored: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    blank = av.VideoFrame(width, height, stored.format.name)
    blank.colorspace, blank.color_range = stored.colorspace, stored.color_range
    return blank


def _planes(frame: av.VideoFrame) -> list[np.ndarray]:
    return [
        np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
        for plane in frame.planes
    ]
