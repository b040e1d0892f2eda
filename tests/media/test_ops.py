import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell import FacetellError, read_frames
from facetell.media.augment import augment
from facetell.media.ops import OPS, Damage, Op, mixed
from facetell.media.pictures.portrait import portrait
from tests.videos import encode, moving_pattern

PICTURE_OPS = [op for op in OPS.values() if not op.rewrite]
seeds = st.integers(0, 2**32)


@given(seed=seeds, width=st.integers(24, 400), height=st.integers(24, 400))
def test_rotation_leaves_no_black_corner_and_keeps_the_shape(seed, width, height):
    turned = Damage((OPS["rotate"],), seed)(np.full((height, width, 3), 255, np.uint8))
    assert turned.min() == 255
    assert abs(turned.shape[1] / width - turned.shape[0] / height) <= 1 / min(width, height)


@pytest.mark.parametrize("op", PICTURE_OPS, ids=lambda op: op.name)
def test_each_op_changes_the_picture_and_repeats_with_its_seed(op):
    photo = portrait()[100:300, 150:400]
    once, again = (Damage((op,), 1)(photo) for _ in range(2))
    assert np.array_equal(once, again)
    assert not np.array_equal(once, photo)
    assert np.array_equal(photo, portrait()[100:300, 150:400])


def test_a_mix_is_one_to_three_different_ops_in_any_order():
    mixes = [[op.name for op in mixed(PICTURE_OPS, np.random.default_rng(seed)).ops] for seed in range(400)]
    assert {len(names) for names in mixes} == {1, 2, 3}
    assert all(len(set(names)) == len(names) for names in mixes)
    assert {names[0] for names in mixes} == {names[-1] for names in mixes} == {op.name for op in PICTURE_OPS}


@given(seed=seeds)
def test_masks_follow_the_geometry(seed):
    mask = np.zeros((120, 120), np.uint8)
    mask[35:70, 30:65] = 1
    rgb, rng = np.dstack([mask * 120 + 60] * 3), np.random.default_rng(seed)
    damage = mixed(PICTURE_OPS, rng)
    for pixels, moved in ((damage(rgb), damage(mask, mask=True)), augment(rgb, mask, 80, rng, "heavy")):
        gray = pixels.mean(axis=2)
        bright = gray > (np.median(gray[moved > 0]) + np.median(gray[moved == 0])) / 2
        assert (bright & (moved > 0)).sum() / (bright | (moved > 0)).sum() > 0.75


def test_reencoding_lowers_resolution_and_sometimes_the_frame_rate(tmp_path):
    source = encode(tmp_path / "clip.mp4", moving_pattern(20, 256, 128))
    shapes = []
    for seed in range(8):
        with Damage((OPS["reencode"],), seed).rewritten(source) as path:
            shapes.append(read_frames(path).pixels.shape)
    assert {shape[0] for shape in shapes} == {10, 20}
    assert 64 <= min(shape[2] for shape in shapes) < 160


def test_an_own_op_that_returns_the_wrong_thing_is_named():
    with pytest.raises(FacetellError, match="the op halve gave float64"):
        Damage((Op("halve", lambda rgb, rng: rgb / 2),), 0)(portrait())
