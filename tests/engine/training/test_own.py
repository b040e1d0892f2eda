"""A user's own parts, starting weights, and blends."""

import json
import shutil

import albumentations as A
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from accelerate.tracking import GeneralTracker
from safetensors.torch import load_file, save_file
from torch import nn

import facetell
from facetell import FacetellError, tasks
from facetell.engine.validation.blend import fit_weights
from facetell.tasks.attribution.demo import make_data
from tests.conftest import TINY

SETTINGS = {"folds": 2, "epochs": 3, "batch_size": 4}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    make_data(folder := tmp_path_factory.mktemp("pictures"), train_scenes=8, test_scenes=1)
    return folder


def train(data, out, settings=(), **options):
    return facetell.train(
        "attribution", data, out, recipe="demo", settings=SETTINGS | dict(settings), **{"folds": [0]} | options
    )


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("first") / "first")


def small(outputs):
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs))


class Tracker(GeneralTracker):
    name, requires_logging_directory, tracker = "list", False, None

    def __init__(self):
        self.rows = []

    def log(self, values, step=None):
        self.rows.append(values)


@pytest.mark.parametrize("task", ["attribution", "deepfake", "keypoints"])
def test_own_parts_are_used_recorded_and_not_needed_again(task, data, trained, points_run, tmp_path, caplog):
    faces = points_run.folder.parent / "data"
    source = {"attribution": data, "deepfake": trained / "cache", "keypoints": faces}[task]
    settings, tracker, pictures = (TINY if task == "deepfake" else SETTINGS) | {"epochs": 9}, Tracker(), []

    def loss(outputs, targets):
        assert outputs.shape == targets.shape
        return 1000 + (outputs - targets).square()

    def network(outputs):
        (module := small(outputs)).register_forward_pre_hook(
            lambda own, given: pictures.extend(given[0][:1].detach()) if own.training else None
        )
        return module

    parts = {
        "network": network,
        "loss": loss,
        "augment": A.Compose([A.RandomBrightnessContrast((-1, -1), (0, 0), p=1)]),
    }
    options = {
        "recipe": "demo",
        "settings": settings,
        "folds": [0],
        "callbacks": [lambda row, model: row["epoch"] == 2],
    }
    run = facetell.train(task, source, tmp_path / "run", trackers=[tracker], **parts, **options)
    assert [(row["epoch"], row["loss"] > 1000) for row in tracker.rows] == [(1, True), (2, True)]
    assert all(picture[0].std() < 1e-4 for picture in pictures)
    assert set(json.loads((run.folder / "run.json").read_text())["own"]) == set(parts)
    with pytest.raises(FacetellError, match="its loss differs"):
        facetell.train(task, source, tmp_path / "run", **parts | {"loss": nn.MSELoss()}, **options)

    photo, bundle = faces / "photos/face060.png", facetell.bundle(run, tmp_path / "bundle", pythons=()).folder
    expected = facetell.explain(photo, run, tmp_path / "page.html").cells()
    cells = facetell.load(bundle, runtime="torch").predict(photo).cells()
    assert cells == expected or np.allclose(cells, expected, atol=2e-3)
    assert "FALLS BACK" not in caplog.text


def test_a_tracker_that_is_not_there_is_refused(data, tmp_path):
    with pytest.raises(FacetellError, match="'tensorbored' is not installed"):
        train(data, tmp_path, trackers=["tensorbored"])


def weights_of(run):
    return {
        name.removeprefix("classifier."): own for name, own in load_file(run.folder / run.members[0].weights).items()
    }


def test_a_run_starts_from_another_with_a_new_head_for_other_classes(first, data, tmp_path):
    frozen = {"learning_rate": 1e-12, "epochs": 1}
    before, same = weights_of(first), weights_of(train(data, tmp_path / "same", frozen, init=first))
    fewer = frozen | {"folds": 1, "classes": first.task.classes[:2]}
    other = weights_of(train(data, tmp_path / "other", fewer, init=first.folder))
    for name in ("encoder.conv1.0.weight", "encoder.fc.weight"):
        torch.testing.assert_close(same[name], before[name])
    torch.testing.assert_close(other["encoder.conv1.0.weight"], before["encoder.conv1.0.weight"])
    assert len(other["encoder.fc.weight"]) == 2
    with pytest.raises(FacetellError, match="data leak: every model of"):
        train(data, tmp_path / "leak", init=first, folds=[1])


def test_an_encoder_comes_from_a_weights_file_or_a_folder(data, tmp_path):
    model, frozen = timm.create_model("test_resnet"), {"learning_rate": 1e-12, "epochs": 1}
    torch.save({"state_dict": model.state_dict()}, tmp_path / "weights.pth")
    (folder := tmp_path / "encoder").mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": model.pretrained_cfg})
    )
    runs = [
        train(data, tmp_path / "a", frozen, init=tmp_path / "weights.pth"),
        train(data, tmp_path / "b", frozen | {"encoder": f"local-dir:{folder}", "pretrained": True}),
    ]
    shutil.rmtree(folder)
    for run in runs:
        torch.testing.assert_close(weights_of(run)["encoder.conv1.0.weight"], model.conv1[0].weight)
        assert facetell.load(run, runtime="torch").predict(np.zeros((48, 48, 3), np.uint8)).label
    with pytest.raises(FacetellError, match=r"weights\.pth: is for another network"):
        train(data, tmp_path / "c", {"encoder": "resnet10t"}, init=tmp_path / "weights.pth")


def test_a_blend_predicts_and_bundles_with_its_weights(first, data, tmp_path):
    second = train(data, tmp_path / "second", {"epochs": 12}, seeds=[1])
    report = facetell.blend([first, second], tmp_path / "blend", metric="accuracy", repeats=1, workers=1)
    assert {"blend less ensemble", "blend less first"} <= set(report.findings.differences.index.get_level_values(0))
    oof = pd.read_csv(tmp_path / "blend/validation/oof.csv")
    assert len(oof) == oof["id"].nunique() == (pd.read_csv(first.folder / "folds.csv")["fold"] == 0).sum()

    photo, blended = next((data / "Data/Test").glob("*")), facetell.load(tmp_path / "blend")
    own = {run.folder.name[2:]: run for run in blended.runs}
    logits = sum(
        own[run.folder.name].share
        * own[run.folder.name].task.shrink
        / run.task.shrink
        * np.log(facetell.load(run).predict(photo).chances)
        for run in (first, second)
        if run.folder.name in own
    )
    shutil.rmtree(second.folder)
    bundle = facetell.bundle(tmp_path / "blend", tmp_path / "bundle", pythons=()).folder
    assert facetell.load(bundle).predict(photo).chances == pytest.approx(
        np.exp(logits) / np.exp(logits).sum(), abs=1e-4
    )
    facetell.validate(tmp_path / "blend", repeats=1, each_op=False, workers=1)
    assert facetell.load(tmp_path / "blend").runs == blended.runs


def test_weights_go_to_the_runs_that_know_something():
    rng, targets = np.random.default_rng(0), np.arange(2000) % 2
    scores = np.array([signal * (2 * targets - 1) + rng.normal(0, 1.4, 2000) for signal in (1, 1, 0)])[:, None, :, None]
    good, also, useless = fit_weights(tasks.recipe("deepfake"), scores, targets)
    assert (good, also) == pytest.approx((1, 1), abs=0.25)
    assert useless < 0.05
