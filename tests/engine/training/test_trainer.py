import json
import math
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from accelerate.state import AcceleratorState, PartialState
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from facetell import FacetellError, Op
from facetell.engine.data.folds import assign_folds
from facetell.engine.inference.runtime import load_network
from facetell.engine.run import Run
from facetell.engine.settings import Training
from facetell.engine.training import loop as fit
from facetell.engine.training.folder import owning
from facetell.engine.training.schedule import advance, learning_rate
from tests import toy


def test_a_run_describes_itself_and_learns(toy_run):
    assert Run.open(toy_run.folder) == toy_run
    log = pd.read_csv(toy_run.folder / "log.csv")
    assert log.groupby("model")["epoch"].max().tolist() == [12, 12]
    assert log.groupby("model")["held_out_loss"].last().max() < 0.1
    assert {path.suffix for path in toy_run.folder.glob("[!.]*")} == {".json", ".csv", ".onnx", ".safetensors"}


def test_no_model_trains_on_a_group_of_its_fold(toy_run):
    table = pd.read_csv(toy_run.folder / "folds.csv")
    for member in toy_run.members:
        assert set(member.groups) == set(table["group"]) - set(table.loc[table["fold"] == member.fold, "group"])


@given(groups=st.lists(st.integers(0, 30), min_size=30, max_size=200).filter(lambda groups: len(set(groups)) >= 5))
def test_no_group_crosses_folds(groups):
    table = pd.DataFrame({"group": groups, "target": np.arange(len(groups)) % 2})
    assert table.assign(fold=assign_folds(table, Training())).groupby("group")["fold"].nunique().max() == 1


def test_folds_share_a_rare_class_evenly():
    table = pd.DataFrame({"group": range(100), "target": [1] * 10 + [0] * 90})
    assert table.groupby(assign_folds(table, Training()))["target"].sum().tolist() == [2] * 5


@pytest.mark.parametrize(
    "settings", [{"ema": 0.9}, {"optimizer": "muon"}, {"optimizer": "radam", "schedule": "plateau", "accumulate": 4}]
)
def test_a_killed_training_resumes_to_the_same_weights(settings, tmp_path, monkeypatch):
    task = toy.Toy().with_settings({"epochs": 3, **settings})
    whole = toy.train(tmp_path / "whole", task, folds=[0])
    calls, loss = count(), toy.Toy.loss

    def interrupted(self, training_model, batch):
        if training_model.training and next(calls) == 10:
            raise KeyboardInterrupt
        return loss(self, training_model, batch)

    monkeypatch.setattr(fit, "CHECKPOINT_EVERY", 0)
    monkeypatch.setattr(toy.Toy, "loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path / "killed", task, folds=[0])
    resumed = toy.train(tmp_path / "killed", task, folds=[0])
    assert next(calls) == 3 * 6 + 1
    expected, actual = (load_file(run.folder / run.members[0].weights) for run in (whole, resumed))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_single_fold_holds_out_its_share_of_whole_groups():
    table = pd.DataFrame({"group": np.arange(200) // 2, "target": 0})
    folds = table.assign(fold=assign_folds(table, Training(folds=1, held_out=0.3))).groupby("group")["fold"]
    assert (folds.nunique().max(), (folds.first() == 0).sum()) == (1, 30)


def test_the_moving_average_is_what_is_kept(toy_run, tmp_path):
    averaged = toy.train(tmp_path, toy.Toy().with_settings({"ema": 0.99}), folds=[0])
    last, kept = (load_file(run.folder / run.members[0].weights) for run in (toy_run, averaged))
    assert all(
        not torch.equal(kept[name], last[name]) and torch.allclose(kept[name], last[name], 0.2, 0.1) for name in last
    )


def test_seeds_are_added_to_a_run_but_other_settings_or_data_are_refused(toy_run, tmp_path):
    folder = shutil.copytree(toy_run.folder.parent, tmp_path / "copy")
    run = toy.train(folder, folds=[0], seeds=[0, 1])
    assert [(member.fold, member.seed) for member in run.members] == [(0, 0), (1, 0), (0, 1)]
    assert run.members[0].reference != run.members[2].reference
    with pytest.raises(FacetellError, match="epochs was 12 and is now 2"):
        toy.train(folder, toy.Toy().with_settings({"epochs": 2}))
    (folder / "data/000.txt").unlink()
    with pytest.raises(FacetellError, match="other data"):
        toy.train(folder)


def test_folds_that_train_side_by_side_both_stay_in_the_run(tmp_path, monkeypatch):
    task = toy.Toy().with_settings({"epochs": 1})

    def fit_after_the_other_fold(*arguments, **options):
        monkeypatch.undo()
        toy.train(tmp_path, task, folds=[1])
        fit.fit(*arguments, **options)

    monkeypatch.setattr("facetell.engine.training.trainer.fit", fit_after_the_other_fold)
    toy.train(tmp_path, task, folds=[0])
    assert [member.fold for member in Run.open(tmp_path / "run").members] == [1, 0]


def test_a_spent_budget_still_leaves_a_model(tmp_path, caplog):
    run = toy.train(tmp_path, folds=[0], deadline=0)
    assert len(run.members) == 1
    assert pd.read_csv(run.folder / "log.csv")["epoch"].max() < 1
    assert "too short" in caplog.text


@pytest.mark.parametrize(("seconds", "steps"), [(math.inf, 100), (500, 100), (40, 40)])
def test_the_schedule_ends_with_the_steps_or_the_time(seconds, steps):
    path = [0.0]
    while path[-1] < 1:
        path.append(advance(path[-1], 100 - len(path), 1.0, seconds - len(path) + 1e-9))
    assert path == pytest.approx(np.linspace(0, 1, steps + 1))


def test_a_plateau_cuts_the_rate_to_three_tenths():
    training = Training(schedule="plateau", learning_rate=1)
    losses = [0.5, 0.4, 0.41, 0.42, 0.39, 0.4, 0.4]
    assert [learning_rate(training, 0.5, losses[:epoch]) for epoch in (3, 4, 6, 7)] == pytest.approx(
        [1, 0.3, 0.3, 0.09]
    )


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_changed_numbers_are_caught_at_load(toy_run, runtime):
    member = toy_run.members[0]
    load_network(toy_run, member, runtime, 1)
    with pytest.raises(FacetellError, match="changed the numbers"):
        load_network(toy_run, replace(member, reference=[member.reference[0] + 0.1]), runtime, 1)


def test_running_out_of_gpu_memory_halves_the_batch(toy_run):
    network = load_network(toy_run, toy_run.members[0], "torch", 1)
    pixels = np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8)
    expected, module = network(pixels), network.module

    def cramped(batch):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return module(batch)

    network.module = cramped
    assert network(pixels) == pytest.approx(expected, abs=1e-5)
    assert network.batch_size == 1


def test_a_run_from_a_newer_release_is_refused(toy_run, tmp_path):
    (tmp_path / "run.json").write_text(
        json.dumps(json.loads((toy_run.folder / "run.json").read_text()) | {"format": 2})
    )
    with pytest.raises(FacetellError, match="needs a newer facetell"):
        Run.open(tmp_path)


def test_a_second_training_with_other_settings_is_refused_while_the_first_runs(tmp_path):
    with owning(tmp_path, toy.Toy()):
        with owning(tmp_path, toy.Toy()):  # another fold of the same training
            pass
        with pytest.raises(FacetellError, match="being trained with other"), owning(tmp_path, toy.Toy(size=9)):
            pass
    with owning(tmp_path, toy.Toy(size=9)):
        assert len(list(tmp_path.glob(".training-*"))) == 1


def test_an_op_that_was_edited_under_its_name_is_other_settings(tmp_path):
    def op(source):
        return [Op("mine", eval(source, {"LEVELS": 32}))]

    task = toy.Toy().with_settings({"epochs": 1})
    run = toy.train(tmp_path, task, folds=[0], ops=op("lambda rgb, rng: rgb // LEVELS"))
    assert toy.train(tmp_path, task, folds=[0], ops=op("\nlambda rgb, rng: rgb//LEVELS")) == run
    with pytest.raises(FacetellError, match=r"other settings .the op mine was edited"):
        toy.train(tmp_path, task, folds=[0], ops=op("lambda rgb, rng: rgb // LEVELS * 2"))


def test_a_stored_run_keeps_its_folds_when_groups_are_inferred_otherwise(toy_run, tmp_path, monkeypatch):
    folder, labelled = shutil.copytree(toy_run.folder.parent, tmp_path / "copy"), toy.Toy.list_items
    monkeypatch.setattr(toy.Toy, "list_items", lambda *arguments: labelled(*arguments).assign(group=range(48)))
    assert toy.train(folder, folds=[0], seeds=[1]).members[2].groups == toy_run.members[0].groups


def test_training_never_takes_apples_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(PartialState, "default_device", torch.device("mps"))
    AcceleratorState._reset_state(reset_partial_state=True)
    assert PartialState().device.type == "mps"
    AcceleratorState._reset_state(reset_partial_state=True)
    assert fit._accelerator((), tmp_path / "checkpoint").device.type == "cpu"


@pytest.mark.parametrize(("deadline", "changed", "epochs"), [(math.inf, {}, 3), (1e9, {}, 7), (1e9, {"samples": 1}, 3)])
def test_a_budget_is_filled_up_to_the_most_epochs(deadline, changed, epochs, tmp_path):
    task = toy.Toy().with_settings({"epochs": None, "samples": 1, "most_epochs": 7})
    run = toy.train(tmp_path, task, folds=[0], deadline=deadline, settings=changed)
    assert pd.read_csv(run.folder / "log.csv")["epoch"].max() == epochs


def test_bfloat16_lasts_through_a_resume_and_stores_full_precision(tmp_path, monkeypatch):
    seen, loss = [], toy.Toy.loss

    def interrupted(self, model, batch):
        seen.append(torch.is_autocast_enabled("cpu"))
        if len(seen) == 5:
            raise KeyboardInterrupt
        return loss(self, model, batch)

    monkeypatch.setattr(fit, "CHECKPOINT_EVERY", 0)
    monkeypatch.setattr(toy.Toy, "loss", interrupted)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "bfloat16_is_faster", lambda *_: True)
        toy.train(tmp_path, folds=[0])
    run = toy.train(tmp_path, folds=[0])
    assert all(seen)
    assert {tensor.dtype for tensor in load_file(run.folder / run.members[0].weights).values()} == {torch.float32}


def test_a_model_that_cannot_start_on_cuda_falls_back_to_onnx(toy_run, monkeypatch, caplog):
    monkeypatch.setattr("facetell.engine.inference.torch_network.TorchNetwork", None)
    network = load_network(toy_run, toy_run.members[0], "cuda", 1)
    assert network(np.full((1, 8, 8, 3), 250, np.uint8)).item() > 0
    assert "FALLS BACK" in caplog.text


def test_an_overflow_in_half_precision_is_trained_again_in_single(toy_run, tmp_path, monkeypatch, caplog):
    calls, loss = count(), toy.Toy.loss

    def overflowing(self, model, batch):
        overflows = torch.is_autocast_enabled("cpu") and next(calls) >= 7
        return {"loss": loss(self, model, batch)["loss"] * (math.inf if overflows else 1)}

    monkeypatch.setattr(fit, "training_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(toy.Toy, "loss", overflowing)
    run = toy.train(tmp_path, folds=[0])
    assert "Going on in single precision" in caplog.text
    torch.testing.assert_close(*(load_file(own.folder / "fold0-seed0.safetensors") for own in (run, toy_run)))


def test_a_picture_that_overflows_half_precision_is_answered_in_single(toy_run):
    network = load_network(toy_run, toy_run.members[0], "torch", 1)
    network.module[0].weight.data *= 1e5
    pixels = np.full((2, 8, 8, 3), 128, np.uint8)
    pixels[1] = 255
    expected, network.half = network(pixels), True
    assert network(pixels)[1] == pytest.approx(expected[1])
