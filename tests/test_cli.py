"""Every command's success, from the command line."""

import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

from facetell.cli import app
from tests.conftest import TINY


@pytest.fixture
def facetell(tmp_path, monkeypatch):
    def run(arguments):
        result = CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    return run


def test_the_demo_learns_and_can_be_validated_and_bundled(facetell, tmp_path):
    assert "60 ok" in facetell("demo attribution --out demo")
    submission, truth = (pd.read_csv(tmp_path / "demo" / name) for name in ("submission.csv", "data/test_labels.csv"))
    assert (submission["TARGET"] == truth["y"]).mean() > 0.8
    assert "60 from an earlier attempt" in facetell("demo attribution --out demo")
    assert "6 items" in facetell("validate demo/run --limit 6 --op jpeg --repeats 1 --no-each-op --out scores")
    printed = facetell("bundle --run demo/run --out bundle --python '' --time-on demo/data/Data/Test --project 10")
    assert "kaggle kernels push" in printed
    assert "Projected for 10 such files" in printed
    facetell("predict demo/data/test.csv --run bundle --out even.csv --balanced --budget 1h")
    assert set(pd.read_csv(tmp_path / "even.csv")["TARGET"].value_counts()) == {15}


def test_prepare_train_and_explain(facetell, clips, tmp_path):
    settings = "--recipe demo " + " ".join(f"--set {name}={value}" for name, value in TINY.items())
    facetell(f"prepare {clips} --out cache --workers 1 {settings}")
    assert "holds 1 model(s)" in facetell(f"train deepfake cache --out run --fold 1 --seed 3 {settings}")
    assert (tmp_path / "run/fold1-seed3.onnx").exists()
    assert "% likely to be fake" in facetell(f"explain {clips}/test_videos/test00.mp4 --run run")
    assert "Person 1" in (tmp_path / "report.html").read_text()


def test_morph(facetell, points_run, tmp_path):
    photos = points_run.folder.parent / "data/photos"
    facetell(f"morph {photos}/face000.png {photos}/face001.png --run {points_run.folder} --size 64 --seconds 0.2")
    assert (tmp_path / "morph.mp4").stat().st_size > 1000


def test_check_tries_every_runtime_and_a_failure_is_a_finding(monkeypatch):
    monkeypatch.setattr("facetell.checks.FACE", 0)
    result = CliRunner().invoke(app, ["check"])
    marks = {line[7:27].strip(): line.split()[0] for line in result.stdout.partition("\n\n")[2].splitlines()}
    assert (result.exit_code, marks.pop("find faces"), set(marks.values())) == (1, "FAILED", {"ok"})
    assert {"read video", "train on cpu", "predict in onnx", "predict in torch"} <= marks.keys()
