import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import facetell
import facetell.tasks
from facetell.engine.data.items import Item
from facetell.engine.inference.predictor import Predictor, default_effort
from facetell.engine.run import Run
from facetell.engine.validation.class_findings import UNSHRUNK
from facetell.engine.validation.findings import OPTIMISTIC
from facetell.engine.validation.metrics import (
    cross_fitted,
    fit_shift,
    fit_shrink,
    metric_names,
    resampled,
    with_intervals,
)
from tests import toy


def scramble(rgb, rng):
    return 255 - rgb if rng.random() < 0.3 else rgb


SCRAMBLE = facetell.Op("<scramble>", scramble)


@pytest.fixture
def own_run(toy_run, tmp_path):
    return Run.open(shutil.copytree(toy_run.folder, tmp_path / "run"))


@given(seed=st.integers(0, 1000), classes=st.integers(2, 4))
def test_metrics_agree_with_scikit_learn(seed, classes):
    rng, targets = np.random.default_rng(seed), np.arange(60) % (classes + 1) % classes
    probabilities = rng.integers(1, 5, (60, classes)).astype(float)  # with ties
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    scores = with_intervals(resampled(probabilities, targets, np.zeros(60), np.arange(60) // 3), metric_names(None))
    balanced = 1 / np.bincount(targets)[targets]
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(targets, probabilities))
    assert scores["balanced_log_loss"] == pytest.approx(
        metrics.log_loss(targets, probabilities, sample_weight=balanced)
    )
    ranked = probabilities[:, 1] if classes == 2 else probabilities
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(targets, ranked, multi_class="ovr"))


def test_copies_within_a_group_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    targets, probabilities = np.arange(40) % 2, toy.Toy().probabilities(rng.normal(size=(40, 1)))
    rows = np.repeat(np.arange(40), 25)
    once = resampled(probabilities, targets, np.zeros(40), np.arange(40))
    assert resampled(probabilities[rows], targets[rows], np.zeros(1000), rows) == pytest.approx(once)
    assert np.ptp(once[:, 0]) > 0.1


def test_the_shrink_factor_undoes_overconfidence_and_is_cross_fitted():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (1, 4000, 1))
    targets, groups = (rng.random(4000) < 1 / (1 + np.exp(-logits.ravel()))).astype(int), np.arange(4000) // 100
    assert fit_shrink(toy.Toy(), 2.5 * logits, targets) == pytest.approx(0.4, abs=0.04)
    flipped = np.where(groups == 0, 1 - targets, targets)
    before, after = (cross_fitted(toy.Toy(), 2.5 * logits, labels, groups)[0] for labels in (targets, flipped))
    assert after[0] == before[0]
    assert after.min() < before.min()


def test_the_shift_undoes_a_lean_whatever_the_share_of_fakes():
    rng = np.random.default_rng(0)
    targets = (rng.random(4000) < 0.85).astype(int)
    logits = rng.normal(4 * targets - 2 + 1.5, 2)[None, :, None]
    logits[0, :20] = np.nan
    assert fit_shift(facetell.tasks.Deepfake(), logits, targets) == pytest.approx(-1.5, abs=0.15)


def test_validation_out_of_fold(own_run, monkeypatch):
    monkeypatch.setattr(
        "facetell.engine.validation.validate.OPS", {}
    )  # so that the one op below makes a full validation
    validation = facetell.validate(own_run, ops=[SCRAMBLE], repeats=5)
    scores = validation.scores.loc["run"]
    assert scores.loc["clean", "accuracy"] == 1
    assert scores.loc["mixed", "accuracy"] == pytest.approx(0.7, abs=0.1)
    assert scores.loc[OPTIMISTIC, "log_loss"] < scores.loc["mixed", "log_loss"] < scores.loc[UNSHRUNK, "log_loss"]

    assert scores.loc["clean", "auc"] == 1

    saved = pd.read_csv(validation.folder / "predictions.csv")
    repeats = saved[saved["condition"] == "mixed"].groupby("repeat")
    losses = [metrics.log_loss(rows["target"], rows["p_light"]) for _, rows in repeats]
    assert len(set(losses)) == 5
    assert np.mean(losses) == pytest.approx(scores.loc["mixed", "log_loss"], abs=1e-4)

    stored = Run.open(own_run.folder)
    assert stored.task.shrink < 0.5
    report = (validation.folder / "report.html").read_text()
    assert report.count("data:image/png") == 6
    assert "&lt;scramble&gt;" in report
    assert "<scramble>" not in report

    pd.testing.assert_frame_equal(facetell.validate(stored, ops=[SCRAMBLE], repeats=5).scores, validation.scores)


def test_only_the_model_that_held_an_item_out_answers_it(own_run):
    evaluation = facetell.validate(
        own_run, ops=["brightness"], repeats=1, each_op=False, calibrate=False
    ).findings.evaluation
    for member in own_run.members:
        alone = Predictor([replace(own_run, members=(member,))], "onnx", 1)
        row = evaluation.table.index[evaluation.table["fold"] == member.fold][0]
        expected = alone.score(Item(Path(evaluation.table["path"][row])), default_effort([own_run])).score
        assert evaluation.scores[0, 0, row] == pytest.approx(expected)
    assert Run.open(own_run.folder).task.shrink == 1


def test_a_model_that_trained_on_a_held_out_group_is_refused(own_run, toy_run):
    first, second = own_run.members
    leaky = replace(own_run, members=(replace(first, groups=[*first.groups, second.groups[0]]), second))
    leaky.save()
    with pytest.raises(facetell.FacetellError, match=f"trained on the held-out group '{second.groups[0]}'"):
        facetell.validate(leaky)
    with pytest.raises(facetell.FacetellError, match=r"trained on .*000\.txt"):
        facetell.validate(own_run, data=toy_run.folder.parent / "data")


def test_a_trained_file_is_recognised_among_others_of_its_name(own_run, tmp_path):
    table = pd.read_csv(own_run.folder / "folds.csv")
    table.loc[[0, 1], "path"] = [str(toy.write_items(tmp_path / str(level), [level]) / "000.txt") for level in (11, 22)]
    table.to_csv(own_run.folder / "folds.csv", index=False)
    with pytest.raises(facetell.FacetellError, match=r"trained on .*000\.txt"):
        facetell.validate(own_run, data=toy.write_items(tmp_path / "test", [11]))


def test_other_data_is_scored_with_an_ensemble_and_fits_nothing(own_run, toy_run, tmp_path):
    data = toy.write_items(tmp_path / "test", [5, 251, 60, 191, 127, 129])
    alone = facetell.validate(own_run, data=data, ops=[SCRAMBLE], repeats=1).findings.outputs["run"]
    fewer = Run.open(shutil.copytree(toy_run.folder, tmp_path / "fewer/run"))
    fewer.update(lambda run: replace(run, members=run.members[:1]).calibrated(0.5))
    validation = facetell.validate([own_run, fewer], data=data, ops=[SCRAMBLE], repeats=1)
    logits = validation.findings.outputs
    assert list(logits) == ["run (1)", "run (2)", "ensemble"]
    assert logits["ensemble"] == pytest.approx((2 * alone + logits["run (2)"]) / 3)
    assert np.array_equal(logits["run (1)"], alone)
    assert logits["run (2)"] == pytest.approx(0.5 * validation.findings.evaluation.scores[1])
    assert Run.open(own_run.folder).task.shrink == 1


@pytest.mark.parametrize("options", [{"limit": 4}, {"ops": ["blur"]}])
def test_a_partial_validation_keeps_the_stored_shrink_factor(own_run, options):
    own_run.update(lambda run: run.calibrated(0.123))
    validation = facetell.validate(own_run, repeats=1, each_op=False, **options)
    assert Run.open(own_run.folder).task.shrink == 0.123
    assert "Calibration needs a full validation" in str(validation)


def test_a_bundle_has_the_factor_that_was_fitted_after_its_run_was_opened(own_run, tmp_path):
    stale = own_run.update(lambda run: run.calibrated(0.123))
    facetell.validate(stale, repeats=1, each_op=False)
    facetell.bundle(stale, tmp_path / "bundle", pythons=())
    assert Run.open(tmp_path / "bundle/run0.json").task.shrink == stale.reopened().task.shrink != 0.123
