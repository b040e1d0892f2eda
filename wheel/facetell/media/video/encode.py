"""Write pictures as an H.264 video."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from facetell.files import atomic


def write_video(
    path: Path,
    pictures: Iterable[np.ndarray],
    *,
    rate: float = 30,
    crf: int = 23,
    preset: str = "medium",
    threads: int = 1,
) -> None:
    """Encode RGB pictures at the size of the first. H.264 needs even sides, so an odd row or column is dropped."""
    with atomic(path) as scratch, av.open(str(scratch.absolute()), "w") as container:
        options = {"crf": str(crf), "preset": preset}
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.thread_count = threads  # x264's output depends on it
        for index, rgb in enumerate(pictures):
            if index == 0:
                height, width, _ = rgb.shape
                codec.height, codec.width = height // 2 * 2, width // 2 * 2
            if rgb.shape[:2] != (height, width):  # with black bars, as a player would show it
                rgb = np.asarray(ImageOps.pad(Image.fromarray(rgb), (width, height)))
            even = np.ascontiguousarray(rgb[: codec.height, : codec.width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        container.mux(stream.encode())
