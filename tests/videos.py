"""Small videos made on the spot, and what a plain full decode gives for them."""

import struct
from fractions import Fraction

import av
import numpy as np


def moving_pattern(count, width=96, height=64):
    texture = (
        np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )
    return [np.roll(texture, (index, 2 * index), (0, 1)) // 2 + np.uint8(index % 100) for index in range(count)]


def encode(path, pictures, codec="libx264", pix_fmt="yuv420p", options=None, muxer=None, times=None, setup=None):
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, {"g": "12", **(options or {})})
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt = pix_fmt
        if setup:
            setup(stream)
        for index, rgb in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
                format=pix_fmt,
                dst_colorspace="ITU709" if context.colorspace == 1 else "ITU601",
                dst_color_range="JPEG" if context.color_range == 2 else "MPEG",
            )
            frame.pts, frame.time_base = times[index] if times else index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def full_decode(path):
    frames = []
    with av.open(str(path)) as container:
        for stored in container.decode(video=0):
            graph = av.filter.Graph()
            source = graph.add_buffer(template=container.streams.video[0])
            graph.link_nodes(
                source, graph.add("scale", "flags=bicubic"), graph.add("format", "rgb24"), graph.add("buffersink")
            )
            graph.push(stored)
            frames.append(graph.pull().to_ndarray())
    return np.array(frames)


def write_audio(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    return path


def write_heic(path, rgb):
    """The least that a HEIC needs around one HEVC picture. pi-heif only reads."""

    def box(kind, *parts):
        return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)

    clip = encode(
        path.with_name(f".{path.name}.mp4"), [rgb], "libx265", options={"x265-params": "log-level=none:qp=10:bframes=0"}
    )
    with av.open(str(clip)) as container:
        header, picture = container.streams.video[0].codec_context.extradata, bytes(next(container.demux()))
    clip.unlink()
    start, full = box(b"ftyp", b"heic", bytes(4), b"mif1heic"), bytes(4)
    size = box(b"ispe", full, struct.pack(">II", *rgb.shape[1::-1]))
    description = box(
        b"meta",
        full,
        box(b"hdlr", full, bytes(4), b"pict", bytes(13)),
        box(b"pitm", full, b"\0\1"),
        box(b"iloc", full, b"\x44\0", struct.pack(">HHHHII", 1, 1, 0, 1, len(start) + 8, len(picture))),
        box(b"iinf", full, b"\0\1", box(b"infe", b"\2\0\0\0", b"\0\1\0\0hvc1\0")),
        box(b"iprp", box(b"ipco", box(b"hvcC", header), size), box(b"ipma", full, b"\0\0\0\1\0\1\2\x81\2")),
    )
    path.write_bytes(start + box(b"mdat", picture) + description)
