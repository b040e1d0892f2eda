import numpy as np
import pytest

from facetell.engine.calibration import Calibration
from facetell.engine.validation.thresholds import fit_calibration


def sample(seed, distance, count=4000):
    rng, targets = np.random.default_rng(seed), np.arange(count) % 2
    return (rng.normal(size=count) + distance * (targets - 0.5))[None, :, None], rng.normal(size=(1, count)), targets


@pytest.mark.parametrize("rate", [0.05, 0.15])
def test_thresholds_keep_their_rate_on_new_items(rate):
    calibration = fit_calibration(*sample(0, 1.5), np.arange(4000) // 10, rate)
    logits, novelty, targets = sample(1, 1.5, 40_000)
    verdicts = calibration.verdicts(logits[0, :, 0], novelty[0])
    for target, wrong, stated in (0, "fake", calibration.false_alarms), (1, "real", calibration.misses):
        assert [(verdicts[targets == target] == wrong).mean(), stated] == pytest.approx([rate] * 2, rel=0.4)
    assert calibration.verdicts(np.array([9, 9, np.nan]), np.array([0, 5, 0])).tolist() == [
        "fake",
        *["inconclusive"] * 2,
    ]


def test_a_verdict_never_contradicts_the_probability():
    calibration = fit_calibration(*sample(0, 9), np.arange(4000), 0.05)
    assert (calibration.real_below, calibration.fake_above) == (0, 0)


def test_an_ensemble_is_calibrated_only_if_all_its_runs_are():
    one, other = Calibration(10, 1.0, 0.05, -1, 1), Calibration(10, None, 0.05, -2, 4)
    assert Calibration.mean([one, other], [2, 1]).fake_above == 2
    assert Calibration.mean([one, other], [2, 1]).novelty_limit is None
    assert Calibration.mean([one, None], [1, 1]) is None
