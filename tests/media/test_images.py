import numpy as np
import pytest
from PIL import Image

from facetell import FacetellError
from facetell.media.images import read_image, square_around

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
