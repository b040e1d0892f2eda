import cv2
import numpy as np
import pytest
from PIL import Image

from facetell import FacetellError
from facetell.media import windows
from facetell.media.images import read_image, square_around
from facetell.media.photo import Photo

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
