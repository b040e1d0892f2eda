"""What a video's packets show without decoding: its frames, and the keyframe that each depends on."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np
from av.container import InputContainer

from facetell.errors import UnreadableError

MAX_FRAMES = 5_000_000  # 23 hours at 60 frames a second
MAX_HOURS = 24
_QUICKLY_COUNTED = 50e6  # bytes


class Sampling(NamedTuple):
    """Which of a video's frames to decode."""

    frames: int
    span: float = 1.0  # the share of each keyframe interval that they may come from
    rate: float = 0.0  # frames a second, where that makes more than `frames`


@dataclass(frozen=True)
class PacketTable:
    """One entry per packet, in decoding order."""

    pts: np.ndarray
    dts: np.ndarray
    is_key: np.ndarray
    shown: np.ndarray  # the packet of each frame, in display order
    tick: float  # the unit of `pts`, in seconds

    @classmethod
    def of_times(cls, times: Sequence[float] | np.ndarray) -> Self:
        """For frames at these seconds that all cost the same."""
        pts = np.round(np.multiply(times, 1e6)).astype(np.int64)
        return cls(pts, pts, np.ones(len(pts), bool), np.arange(len(pts)), 1e-6)

    @cached_property
    def times(self) -> np.ndarray:
        """Of each frame, in seconds after the first."""
        return (self.pts[self.shown] - self.pts[self.shown[0]]) * self.tick

    @property
    def seconds(self) -> float:
        """The last frame is taken to last as long as the others do."""
        return float(self.times[-1] + np.median(np.diff(self.times))) if len(self.shown) > 1 else 0.0

    @cached_property
    def starts(self) -> np.ndarray:
        """For each frame, the keyframe that decoding must start from."""
        keys = np.flatnonzero(self.is_key)
        # Judged by time, not by position: an open group's leading frames follow a keyframe but need the one before.
        return keys[np.maximum(np.searchsorted(self.pts[keys], self.pts[self.shown], side="right") - 1, 0)]

    def early_frames(self, span: float) -> np.ndarray:
        """The frames in the first `span` of each keyframe interval, which are the cheap ones to reach."""
        _, first, interval, length = np.unique(self.starts, return_index=True, return_inverse=True, return_counts=True)
        position = np.arange(len(self.shown)) - first[interval]
        return np.flatnonzero(position <= span * length[interval])

    def cheap_frames(self, count: int, span: float) -> np.ndarray:
        """From each of `count` equal parts of the early frames, the one that adds least to the decoding.

        That is a keyframe, or else the first that is not a B-frame, since later frames need it anyway.
        """
        offered = self.early_frames(span)
        held_back = self.pts < np.maximum.accumulate(self.pts)
        costs = np.where(self.is_key, 0, 1 + held_back)[self.shown[offered]]
        edges = np.linspace(0, len(offered), min(count, len(offered)) + 1).round().astype(int)
        return offered[[first + costs[first:last].argmin() for first, last in pairwise(edges)]]

    def sampled(self, sampling: Sampling) -> np.ndarray:
        """The frames to decode."""
        by_length = round(min(self.seconds * sampling.rate, len(self.shown)))
        chosen = self.cheap_frames(max(sampling.frames, by_length), sampling.span)
        if not sampling.rate:
            return chosen
        # Where the frame rate varies, equal parts leave long gaps. Every second that has a frame gives one.
        seconds, first = np.unique(self.times.astype(int), return_index=True)
        return np.union1d(chosen, first[~np.isin(seconds, self.times[chosen].astype(int))])

    def stretches(self, indices: np.ndarray) -> list[tuple[int, int]]:
        """The first and last packet of each unbroken stretch that these frames need."""
        merged: list[tuple[int, int]] = []
        for start, end in sorted(zip(self.starts[indices].tolist(), self.shown[indices].tolist(), strict=True)):
            if merged and start <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(merged[-1][1], end))
            else:
                merged.append((start, end))
        return merged


def demux(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """The stream's packets, up to the point where a damaged file ends."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def scan(container: InputContainer, stream: av.VideoStream) -> PacketTable | None:
    """List the packets, since headers lie about frame counts. None if they do not map one to one to frames."""
    _refuse_by_header(container, stream)
    codec = stream.codec_context
    # AVI keeps no display times, so those of reordered frames are guesses.
    reliable = not (container.format.name == "avi" and codec.has_b_frames)
    hides_frames = codec.name == "vp8"
    entries = array("q")
    for count, packet in enumerate(demux(container, stream)):
        if count == MAX_FRAMES:
            raise UnreadableError(container.name, f"over the limit of {MAX_FRAMES:,} frames")
        if packet.pts is None or packet.is_corrupt:
            reliable = False
            continue
        hidden = packet.is_discard or (hides_frames and not memoryview(packet)[0] & 0x10)  # VP8's show_frame bit
        entries.extend((packet.pts, packet.pts if packet.dts is None else packet.dts, packet.is_keyframe, hidden))
    pts, dts, is_key, is_hidden = np.array(entries).reshape(-1, 4).T
    shown = np.flatnonzero(is_hidden == 0)
    shown = shown[np.argsort(pts[shown])]
    reliable = (
        reliable
        and len(shown) > 0
        and is_key[0]
        and pts[shown[0]] >= pts[0]
        and (np.diff(pts[shown]) > 0).all()
        and (np.diff(pts[is_key == 1]) > 0).all()
    )
    return PacketTable(pts, dts, is_key == 1, shown, float(stream.time_base or 0)) if reliable else None


def _refuse_by_header(container: InputContainer, stream: av.VideoStream) -> None:
    """Counting days of video would take minutes. A small file is counted whatever its header says."""
    hours = (container.duration or 0) / av.time_base / 3600
    if (stream.frames > MAX_FRAMES or hours > MAX_HOURS) and Path(container.name).stat().st_size > _QUICKLY_COUNTED:
        limit = f"{MAX_HOURS} hours or {MAX_FRAMES:,} frames"
        raise UnreadableError(container.name, f"{hours:.0f} hours long by its header, and over the limit of {limit}")


def can_skip_frames(stream: av.VideoStream) -> bool:
    """Whether the decoder can drop non-reference frames, packet by packet, with no effect on the others."""
    codec = stream.codec_context
    if codec.name == "hevc":
        # With several temporal layers, a higher layer may refer to a frame that is marked as non-reference.
        header = codec.extradata or b""
        return len(header) > 21 and header[0] == 1 and (header[21] >> 3) & 7 == 1
    return codec.name in ("h264", "mpeg2video", "mpeg4")
