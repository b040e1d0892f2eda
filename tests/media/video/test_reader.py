import subprocess
import sys
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from av.video.frame import PictureType
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facetell import FacetellError, read_frames
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import cut, resize
from facetell.media.video import packets
from facetell.media.video import reader as video
from facetell.media.video.packets import Sampling, scan
from tests.videos import encode, full_decode, moving_pattern, write_audio

LOSSLESS = {"qp": "0"}  # two lossy encodings of one input may differ
QUIET = "log-level=none"
KINDS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.flv": {},
    "h264_open_gop.mp4": {"options": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0:keyint=10"}},
    "h264_10bit.mp4": {"pix_fmt": "yuv420p10le"},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "variable_rate.mp4": {"times": [index + index**2 // 20 for index in range(50)]},
    "edit_list.mp4": {"times": list(range(-5, 45))},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": QUIET}},
    "hevc_layers.mp4": {"codec": "libx265", "options": {"x265-params": f"{QUIET}:temporal-layers=2:keyint=24"}},
    "vp8.webm": {"codec": "libvpx"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "live.webm": {"codec": "libvpx-vp9", "muxer": {"live": "1"}},
    "av1.mkv": {"codec": "libsvtav1"},
    "mpeg4.mp4": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mpeg4.avi": {"codec": "mpeg4"},
}
NEED_A_FULL_DECODE = {
    "h264.avi": {},
    "raw.h264": {},
    "mpeg4_b_frames.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = encode(tmp_path_factory.mktemp("video") / "clip.mp4", moving_pattern(60), **KINDS["h264_open_gop.mp4"])
    return path, full_decode(path)


@pytest.mark.parametrize("name", [*KINDS, *NEED_A_FULL_DECODE])
def test_frames_are_those_of_a_full_decode(name, tmp_path, monkeypatch):
    path = encode(tmp_path / name, moving_pattern(50), **(KINDS | NEED_A_FULL_DECODE)[name])
    expected = full_decode(path)
    if name in KINDS:
        monkeypatch.delattr(video, "all_frames")  # the slow path would hide a fault in the fast one
    for count, threads in ((1, 1), (3, 2), (7, 1), (16, 0), (99, 2)):
        frames = read_frames(path, count, threads=threads)
        assert (
            frames.indices.tolist() == np.linspace(0, len(expected) - 1, min(count, len(expected))).astype(int).tolist()
        )
        assert np.array_equal(frames.pixels, expected[frames.indices])
        assert frames.times[0] == 0
        assert (np.diff(frames.times) > 0).all()


@given(indices=st.lists(st.integers(0, 59), min_size=1, max_size=8))
def test_any_indices_in_any_order(clip, indices):
    frames = read_frames(clip[0], indices=indices)
    assert frames.indices.tolist() == indices
    assert np.array_equal(frames.pixels, clip[1][indices])
    assert frames.times == pytest.approx(np.array(indices) / 25)


def test_bad_requests(clip):
    with pytest.raises(IndexError, match="no frame 60 among its 60"):
        read_frames(clip[0], indices=[3, 60])
    with pytest.raises(ValueError, match="at least 1"):
        read_frames(clip[0], 0)


def test_unused_keyframe_intervals_are_left_alone(tmp_path):
    path = encode(tmp_path / "clip.mp4", moving_pattern(48), options={"bf": "0", "sc_threshold": "0"})
    with video.open_video(path) as opened:
        table = scan(*opened)
    assert table.stretches(np.array([1, 2, 38])) == [(0, 2), (36, 38)]
    assert table.early_frames(0.1).tolist() == [0, 1, 12, 13, 24, 25, 36, 37]


@given(count=st.integers(1, 70))
def test_sampling_takes_an_exact_frame_from_each_part_and_a_keyframe_where_there_is_one(clip, count):
    frames = sample_frames(clip[0], count, threads=1)
    edges = np.linspace(0, 60, min(count, 60) + 1).round().astype(int)
    for frame, (first, last) in zip(frames, pairwise(edges), strict=True):
        assert first <= frame.index < last
        assert frame.stored.key_frame == any(index % 10 == 0 for index in range(first, last))
        assert np.array_equal(frame.rgb(), clip[1][frame.index])


def test_sampling_passes_over_b_frames_and_a_span_keeps_near_keyframes(clip):
    assert PictureType.B not in {frame.stored.pict_type for frame in sample_frames(clip[0], 12)}
    frames = read_frames(clip[0], 12, span=0.3)
    assert len(frames) == 12
    assert (frames.indices % 10 <= 3).all()
    assert np.array_equal(frames.pixels, clip[1][frames.indices])


def test_a_small_copy_shows_the_whole_frame(clip):
    [frame] = sample_frames(clip[0], 1)
    assert np.abs((frame.rgb(24).astype(int) - resize(clip[1][0], (24, 16))) @ (0.299, 0.587, 0.114)).mean() < 2


def test_days_of_video_are_refused_by_the_header_unless_counting_is_quick(tmp_path, monkeypatch):
    path = encode(tmp_path / "days.mkv", moving_pattern(2), times=[0, 25 * 3600 * 30])
    assert len(read_frames(path)) == 2
    monkeypatch.setattr(packets, "_QUICKLY_COUNTED", 100)
    with pytest.raises(FacetellError, match=r"days\.mkv: 30 hours long .* over the limit"):
        read_frames(path)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirror_flags(turns, mirrored, tmp_path):
    pictures = moving_pattern(3)
    plain = read_frames(encode(tmp_path / "plain.mp4", pictures, options=LOSSLESS)).pixels
    path = encode(
        tmp_path / "turned.mp4",
        pictures,
        options=LOSSLESS,
        setup=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    expected = np.rot90(plain, turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.array_equal(read_frames(path).pixels, expected)
    frame = sample_frames(path, 1)[0]
    assert np.array_equal(frame.crop((19, 21, 50, 55)), expected[0, 21:55, 19:50])


@given(x=st.integers(-40, 110), y=st.integers(-40, 80), side=st.integers(1, 120))
def test_a_crop_has_the_whole_frames_pixels(clip, x, y, side):
    [frame] = sample_frames(clip[0], 1)
    rect = (x, y, x + side, y + side)
    assert np.array_equal(frame.crop(rect), cut(clip[1][0], rect))


def test_wide_pixels_are_made_square(tmp_path):
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert read_frames(encode(tmp_path / "wide.mp4", moving_pattern(2), setup=anamorphic)).pixels.shape == (
        2,
        64,
        128,
        3,
    )


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_colour_matrix_and_range(codec, colorspace, color_range, tmp_path):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range

    colour = np.full((64, 64, 3), (220, 60, 30), np.uint8)
    [frame] = sample_frames(encode(tmp_path / "flat.mp4", [colour], codec, setup=tag), 1)
    for pixels in (frame.rgb(), frame.rgb(32), frame.crop((16, 16, 32, 32))):
        assert np.abs(pixels.astype(int) - colour[0, 0]).max() <= 4


@pytest.mark.parametrize(
    ("name", "muxer"), [("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", None), ("cut.ts", None)]
)
def test_a_truncated_file_gives_the_frames_that_it_has(name, muxer, tmp_path):
    path = encode(tmp_path / name, moving_pattern(60), muxer=muxer)
    whole = full_decode(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames = read_frames(path, 99)
    assert 20 < len(frames) < 50
    assert np.array_equal(frames.pixels[:20], whole[:20])


def test_what_is_not_a_video_gets_one_clear_error(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "noise.mp4").write_bytes(np.random.default_rng(0).bytes(20_000))
    (tmp_path / "notes.txt").write_text("some words\n" * 500)
    Image.new("RGB", (32, 32)).save(tmp_path / "photo.png")
    write_audio(tmp_path / "sound.mp4")
    causes = {"empty.mp4": "empty", "noise.mp4": "not a video", "notes.txt": "not a video", "photo.png": "not a video"}
    for name, cause in (causes | {"sound.mp4": "audio only", "absent.mp4": "no such file"}).items():
        with pytest.raises(FacetellError, match=f"{name}: .*{cause}"):
            read_frames(tmp_path / name)


def test_an_oversized_video_is_refused(clip, monkeypatch):
    monkeypatch.setattr(video, "MAX_PIXELS", 1000)
    with pytest.raises(FacetellError, match="96×64 is over the limit"):
        read_frames(clip[0])


def test_reading_does_not_import_torch(clip):
    code = "import sys, facetell; facetell.read_frames(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, clip[0]]).returncode == 0


@pytest.mark.parametrize(
    ("codec", "tags"),
    [
        ("libvpx-vp9", (1, 1, 3)),
        *(("libx264", tags) for tags in [(2, 9, 1), (3, 3, 6), (1, 1, 8), (9, 14, 10), (9, 16, 14)]),
    ],
)
def test_odd_colour_tags_are_read_as_the_nearest_known_matrix(codec, tags, tmp_path):
    def tagged(name, primaries, transfer, matrix):
        def tag(stream):
            context = stream.codec_context
            context.color_primaries, context.color_trc, context.colorspace = primaries, transfer, matrix

        return encode(
            tmp_path / name, moving_pattern(2), codec, options=LOSSLESS if codec == "libx264" else {}, setup=tag
        )

    path, known = tagged("odd.mkv", *tags), tagged("known.mkv", 2, 2, {1: 1, 10: 9}.get(tags[2], 6))
    assert np.array_equal(read_frames(path).pixels, read_frames(known).pixels)
    assert np.array_equal(sample_frames(path, 1)[0].crop((0, 0, 32, 32)), read_frames(known).pixels[0, :32, :32])


def test_each_frame_has_its_own_size(tmp_path):
    parts = [encode(tmp_path / f"{width}.h264", moving_pattern(4, width, 160 - width)) for width in (96, 64)]
    (tmp_path / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    expected = [rgb for part in parts for rgb in full_decode(part)]
    frames = read_frames(tmp_path / "both.h264", indices=[7, 0, 4])
    assert all(np.array_equal(rgb, expected[index]) for rgb, index in zip(frames.pixels, frames.indices, strict=True))


def test_an_intra_refresh_gives_the_frames_of_a_full_decode(tmp_path):
    options = {"x264-params": "intra-refresh=1:keyint=12:scenecut=0:ref=1"}
    path = encode(tmp_path / "refresh.mp4", moving_pattern(40, 320, 64), options=options)
    expected = full_decode(path)
    for index in range(0, 40, 3):
        assert np.array_equal(read_frames(path, indices=[index]).pixels[0], expected[index])


@pytest.mark.parametrize("format", ["WEBP", "PNG", "GIF", "AVIF", "JPEG"])
def test_an_animation_is_a_clip_whatever_its_name(format, tmp_path):
    first, *rest = pictures = [Image.new("RGB", (48, 32), (level,) * 3) for level in (0, 80, 160, 240)]
    with (path := tmp_path / "clip.jpg").open("wb") as file:
        for picture in pictures if format == "JPEG" else ():
            picture.save(file, format)
    if format != "JPEG":
        first.save(path, format, save_all=True, append_images=rest, duration=40)
    frames = read_frames(path)
    assert not is_picture(path)
    assert frames.pixels.mean(axis=(1, 2, 3)) == pytest.approx([0, 80, 160, 240], abs=3)
    assert frames.times == pytest.approx(np.arange(4) / video.frame_rate(path))
    assert video.frame_rate(path) == pytest.approx(25)


def sample_frames(path, count, rate=0, threads=0):
    return video.scan_frames(path, Sampling(count, 1, rate), lambda frames, _: list(frames), threads)


def test_frames_follow_the_length_even_where_the_frame_rate_varies(tmp_path):
    times = [*range(200), *range(200, 700, 25)]  # 8 s at 25 frames a second, and 20 s at one
    frames = sample_frames(encode(tmp_path / "slow.mkv", moving_pattern(len(times)), times=times), 4, rate=3)
    assert np.diff([frame.time for frame in frames]).max() <= 1
    assert len(frames) < 110
