import struct

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from facetell import FacetellError
from facetell.media.pictures import windows
from facetell.media.pictures.formats import is_picture
from facetell.media.pictures.images import read_image, square_around
from facetell.media.pictures.photo import Photo
from tests.videos import write_heic

RAMP = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (12, 1))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("RGBA", "webp"), ("LA", "png"), ("CMYK", "jpg")]
)
def test_every_mode_reads_as_rgb(mode, suffix, tmp_path):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / f"a.{suffix}", quality=100)
    assert np.abs(read_image(tmp_path / f"a.{suffix}").astype(int) - RAMP[..., None]).max() <= 3


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(read_image(tmp_path / "deep.png")[..., 1], RAMP)


def test_a_phones_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "phone.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "phone.png")[..., 0], RAMP)


def test_a_damaged_picture_is_named(tmp_path):
    (tmp_path / "bad.jpg").write_text("not pixels")
    with pytest.raises(FacetellError, match=r"bad\.jpg: not a picture"):
        read_image(tmp_path / "bad.jpg")


def test_the_crop_is_the_box_times_one_plus_the_margin():
    assert square_around(np.array([110, 100, 190, 200]), 0.7) == (65, 65, 235, 235)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("side", [50, 200, 450, 1100])
def test_a_window_shows_the_same_place_however_coarsely_the_photo_was_decoded(name, side, tmp_path):
    rgb = cv2.circle(np.zeros((1301, 1403, 3), np.uint8), (700, 640), side // 6, (255, 0, 0), -1)
    Image.fromarray(rgb).save(tmp_path / name, quality=95)
    window = windows.window((700 - side / 7, 640 + side / 9), side, 0.3)
    moments = cv2.moments(Photo(tmp_path / name).look(window, (48, 48))[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert windows.mapped(window, (centre + 0.5) / 48 - 0.5) == pytest.approx((700, 640), abs=side / 800 + 0.1)


@pytest.mark.parametrize("format", ["JPEG", "MPO", "AVIF", "GIF", "TIFF", "HEIF"])
def test_a_picture_is_known_by_its_content(format, tmp_path):
    image, path = Image.fromarray(RAMP.repeat(4, 0).repeat(4, 1)).convert("RGB"), tmp_path / "photo.mp4"
    if format == "HEIF":
        write_heic(path, np.array(image))
    else:
        image.save(path, format, **({"save_all": True, "append_images": [image] * 3} if format == "MPO" else {}))
    assert is_picture(path)
    assert np.abs(read_image(path).astype(int) - np.array(image)).mean() < 3


@pytest.mark.parametrize("fault", ["odd exif", "garbled exif", "large text", "no end marker"])
def test_damaged_metadata_does_not_hide_sound_pixels(fault, tmp_path):
    image, path = Image.fromarray(RAMP).convert("RGB"), tmp_path / "picture"
    if fault == "odd exif":  # turned, with a resolution that is text
        tags = struct.pack("<IHHHII", 8, 2, 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
        image.transpose(Image.Transpose.ROTATE_90).save(path, "JPEG", exif=b"Exif\0\0II*\0" + tags + bytes(4))
    elif fault == "garbled exif":
        image.save(path, "PNG", exif=b"Exif\0\0" + bytes(20))
    elif fault == "large text":
        (text := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 1_500_000, zip=True)
        image.save(path, "PNG", pnginfo=text)
    else:
        image.save(path, "JPEG")
        path.write_bytes(path.read_bytes()[:-2])
    assert np.abs(read_image(path).astype(int) - RAMP[..., None]).max() <= 4
    assert Photo(path).size == (24, 12)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_damaged_pixels_are_refused(format, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(
        path := tmp_path / "a", format
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(FacetellError, match="cannot read the picture"):
        read_image(path)
