"""Read chosen frames of a video, decoding only what they need."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.frame import PictureType
from PIL import ImageSequence

from facetell.errors import UnreadableError
from facetell.files import StrPath, require_content
from facetell.media.pictures.formats import is_animation, is_motion_jpeg
from facetell.media.pictures.images import Picture, open_picture, to_rgb
from facetell.media.pictures.photo import Photo
from facetell.media.video.frame import Displays
from facetell.media.video.packets import PacketTable, Sampling, can_skip_frames, demux, scan

MAX_PIXELS = 8192 * 8192

Result = TypeVar("Result")
Choose = Callable[[np.ndarray], np.ndarray]  # the available frames' indices → the wanted ones, ascending


@dataclass(frozen=True)
class Frames:
    """Frames of a video with their numbers and times, as in `read_frames("clip.mp4").pixels[0]`."""

    pixels: np.ndarray  # (N, H, W, 3) uint8 RGB, upright. If their sizes differ, N objects that are (H, W, 3) each.
    indices: np.ndarray
    times: np.ndarray  # seconds after the video's first frame

    def __len__(self) -> int:
        return len(self.indices)


class Length(NamedTuple):
    frames: int  # that were chosen
    seconds: float  # of the whole video


Collect = Callable[[Iterator[Picture], Length], Result]


class _WrongTableError(Exception):
    """The decoder's frames do not match the packet table."""


class _NoKeyframeError(_WrongTableError):
    """A packet that is flagged as a keyframe only starts an intra refresh, which takes many frames to be whole."""


def read_frames(
    path: StrPath, count: int = 32, *, indices: Sequence[int] | None = None, span: float = 1.0, threads: int = 0
) -> Frames:
    """Read `count` evenly spaced frames, or those at `indices`, with the pixels that a full decode gives.

    A clip with fewer than `count` frames gives each once. `indices` may repeat and come in any order.
    A `span` under 1 spreads the frames over that first share of each keyframe interval alone, and decodes no more.
    `threads` is the number of cores to decode on: 0 uses them all, and 1 is best when reading many files at once.

    >>> facetell.read_frames("clip.mp4", count=8).pixels.shape
    (8, 1080, 1920, 3)
    """
    if not 0 <= span <= 1 or (span < 1 and indices is not None):
        raise ValueError("span runs from 0 to 1, and does not go with indices")
    if span < 1:
        return scan_frames(Path(path), Sampling(count, span), _stack, threads)
    if indices is None:
        return _read(Path(path), evenly(count), _stack, threads)
    asked = np.array([operator.index(index) for index in indices])
    if len(asked) == 0:
        raise ValueError("indices is empty")
    wanted, order = np.unique(asked, return_inverse=True)

    def choose(offered: np.ndarray) -> np.ndarray:
        if wanted[0] < 0 or wanted[-1] >= len(offered):
            outside = wanted[0] if wanted[0] < 0 else wanted[-1]
            raise IndexError(f"{path}: no frame {outside} among its {len(offered)} frames")
        return wanted

    frames = _read(Path(path), choose, _stack, threads)
    if np.array_equal(asked, wanted):
        return frames
    return Frames(frames.pixels[order], frames.indices[order], frames.times[order])


def scan_frames(path: Path, sampling: Sampling, collect: Collect[Result], threads: int = 0) -> Result:
    """Stream the frames that are cheapest to decode, unconverted, to `collect`. On a damaged file it may start over."""
    if sampling.frames < 1:
        raise ValueError(f"count must be at least 1, not {sampling.frames}")
    return _read(path, lambda offered: offered, collect, threads, lambda table: table.sampled(sampling))


def chosen_frames(path: Path, choose: Choose, threads: int) -> list[Picture]:
    """The caller's choice among all the frames, left unconverted."""
    return _read(path, choose, _listed, threads)


def evenly(count: int) -> Choose:
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    return lambda offered: offered[np.linspace(0, len(offered) - 1, min(count, len(offered))).astype(int)]


def _stack(frames: Iterator[Picture], length: Length) -> Frames:
    count = length.frames
    indices, times = np.empty(count, np.int64), np.empty(count)
    for row, frame in enumerate(frames):
        rgb = frame.rgb()
        if row == 0:
            pixels = np.empty((count, *rgb.shape), np.uint8)
        elif pixels.ndim > 1 and rgb.shape != pixels.shape[1:]:
            pixels = np.fromiter(pixels, object, count)
        pixels[row], indices[row], times[row] = rgb, frame.index, frame.time
    return Frames(pixels, indices, times)


def _listed(frames: Iterator[Picture], _: Length) -> list[Picture]:
    return list(frames)


def _read(
    path: Path,
    choose: Choose,
    collect: Collect[Result],
    threads: int,
    offer: Callable[[PacketTable], np.ndarray] = lambda table: np.arange(len(table.shown)),
) -> Result:
    if not is_animation(path):
        with open_video(path, threads) as (container, stream), suppress(_WrongTableError, av.FFmpegError):
            if table := scan(container, stream):
                wanted = choose(offer(table))
                length = Length(len(wanted), table.seconds)
                with suppress(_NoKeyframeError):
                    return collect(_decode_wanted(container, stream, table, wanted), length)
                from_start = replace(table, is_key=np.arange(len(table.is_key)) == 0)
                return collect(_decode_wanted(container, stream, from_start, wanted), length)
    # An animation, or a damaged or unusual file: only decoding all of it tells which frames it has.
    if not (times := [frame.time for frame in all_frames(path, threads)]):
        raise UnreadableError(path, "no frame of the video can be decoded")
    table = PacketTable.of_times(times)
    wanted = choose(offer(table))
    keep = set(wanted.tolist())
    frames = islice(all_frames(path, threads), max(keep, default=-1) + 1)
    return collect((frame for frame in frames if frame.index in keep), Length(len(wanted), table.seconds))


@contextmanager
def open_video(path: Path, threads: int = 1) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    require_content(path)
    try:
        # The whitelist keeps a playlist with a video's name from reaching the network.
        container = av.open(
            str(path.absolute()),
            format="mjpeg" if is_motion_jpeg(path) else None,
            container_options={"protocol_whitelist": "file"},
        )
    except av.InvalidDataError:
        raise UnreadableError(path, "not a video, or cut off before its index") from None
    except (av.FFmpegError, OSError) as error:
        raise UnreadableError(path, f"cannot open the video: {error.strerror}") from None
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            raise UnreadableError(path, "audio only, no video" if container.streams.audio else "no video stream")
        if container.format.name in ("image2", "tty") or container.format.name.endswith("_pipe"):
            raise UnreadableError(path, "a picture or text, not a video")
        if (codec := stream.codec_context) is None:
            raise UnreadableError(path, "no decoder for its video codec")
        if codec.width * codec.height > MAX_PIXELS:
            raise UnreadableError(path, f"{codec.width}×{codec.height} is over the limit of {MAX_PIXELS:,} pixels")
        for other in container.streams:
            if other is not stream:
                other.discard = Discard.all
        codec.thread_type = "AUTO"
        # A skipped frame occupies a thread without working, so keeping the cores busy takes more threads than cores.
        codec.thread_count = 1 if threads == 1 else min(4 * (threads or os.cpu_count() or 1), 16)
        yield container, stream


def _decode_wanted(
    container: InputContainer, stream: av.VideoStream, table: PacketTable, wanted: np.ndarray
) -> Iterator[Picture]:
    codec = stream.codec_context
    index_of = dict(zip(table.pts[table.shown[wanted]].tolist(), wanted.tolist(), strict=True))
    skips = can_skip_frames(stream)

    def decode_stretch(start: int, end: int) -> Iterator[av.VideoFrame]:
        key_pts = int(table.pts[start])
        container.seek(min(key_pts, int(table.dts[start])), stream=stream)
        packets = dropwhile(lambda packet: packet.pts != key_pts or not packet.is_keyframe, demux(container, stream))
        for packet in islice(packets, end - start + 1):
            if skips:
                codec.skip_frame = "DEFAULT" if packet.pts in index_of else "NONREF"
            yield from codec.decode(packet)
        yield from codec.decode(None)

    due, displays = iter(index_of), Displays(stream)
    for start, end in table.stretches(wanted):
        whole = start == 0 or codec.name not in ("h264", "hevc")
        for stored in decode_stretch(start, end):
            whole = whole or (stored.pts == table.pts[start] and stored.pict_type == PictureType.I)
            if stored.pts is None or stored.pts not in index_of:
                continue
            if not whole:
                raise _NoKeyframeError
            if stored.pts != next(due, None):
                raise _WrongTableError
            index = index_of[stored.pts]
            yield displays.frame(index, float(table.times[index]), stored)
    if next(due, None) is not None:
        raise _WrongTableError


def all_frames(path: Path, threads: int = 1) -> Iterator[Picture]:
    """Every frame that can be decoded, one at a time."""
    if is_animation(path):  # through Pillow, since FFmpeg cannot decode an animated WebP
        yield from _animation_frames(path)
        return
    with open_video(path, threads) as (container, stream):
        period, displays = 1 / float(stream.guessed_rate or 25), Displays(stream)
        time, origin = -period, 0.0
        for index, stored in enumerate(_decode_leniently(stream, demux(container, stream))):
            stamped = stored.time if stored.time is not None and container.format.name != "avi" else index * period
            if index == 0:
                origin = stamped
            time = stamped - origin if stamped - origin > time else time + period
            yield displays.frame(index, time, stored)


def frame_rate(path: Path) -> float:
    if is_animation(path):
        _, second = islice(_animation_frames(path), 2)
        return 1 / second.time
    with open_video(path) as (_, stream):
        return float(stream.guessed_rate or 30)


def _animation_frames(path: Path) -> Iterator[Photo]:
    with open_picture(path) as animation:
        time = 0.0
        for index, image in enumerate(ImageSequence.Iterator(animation)):
            yield Photo(to_rgb(image), index, time)
            time += (image.info.get("duration") or 100) / 1000  # browsers show a frame with no duration that long


def _decode_leniently(stream: av.VideoStream, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    # With frame threads an error surfaces late and takes good frames with it.
    stream.codec_context.thread_type = "SLICE"
    for packet in chain(packets, [None]):
        with suppress(av.FFmpegError):
            yield from stream.codec_context.decode(packet)
