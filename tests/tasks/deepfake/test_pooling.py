import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell.tasks.deepfake.pooling import Series, most_suspect

SPREAD = 1.5


def series(logits):
    return Series(np.array(logits, float), np.ones(len(logits)), np.full(len(logits), 1 / 3), SPREAD)


def real(seconds, seed=0):
    """Noise that stays alike for about two seconds."""
    noise = np.random.default_rng(seed).normal(size=3 * seconds + 5)
    return -3 + np.convolve(noise, np.ones(6) / 6**0.5, "valid")


@given(level=st.floats(-6, 6), count=st.integers(1, 300), seed=st.integers(0, 99))
def test_frames_that_agree_give_their_mean(level, count, seed):
    logits = level + np.random.default_rng(seed).uniform(-0.1, 0.1, count)
    assert series(logits).score == pytest.approx(logits.mean(), abs=0.03)


def test_one_odd_frame_counts_only_in_the_mean():
    logits = np.full(90, -3.0)
    logits[40] = 9
    assert series(logits).score == pytest.approx(logits.mean())


def test_length_alone_does_not_raise_a_real_score():
    short, long = (np.mean([series(real(seconds, seed)).score for seed in range(20)]) for seconds in (10, 3600))
    assert long < short + 0.3


@pytest.mark.parametrize(("seconds", "fake"), [(20, 2), (300, 8), (600, 3)])
def test_a_fake_stretch_is_found_with_its_ends(seconds, fake):
    logits = real(seconds)
    logits[30 : 30 + 3 * fake] = 4
    assert series(logits).score > 1
    [(first, stop, mean)] = series(logits).suspect_stretches()
    assert (first, stop, mean) == (30, 30 + 3 * fake, 4)


def test_a_crowd_does_not_raise_a_real_score_and_does_not_hide_fakes():
    rng = np.random.default_rng(0)
    assert np.mean([most_suspect(rng.normal(-3, SPREAD, 60), SPREAD) for _ in range(50)]) < -2.5
    assert most_suspect(np.array([2.0]), SPREAD) == 2
    assert most_suspect(np.array([-3.0, 3]), SPREAD) > 2
    assert most_suspect(np.full(100, 3.0), SPREAD) == pytest.approx(3)
