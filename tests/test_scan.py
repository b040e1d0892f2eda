import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import facetell
from facetell.engine.data.items import Item
from facetell.engine.inference.budget import Job
from facetell.engine.inference.predictor import default_effort
from facetell.engine.reports import triage
from facetell.media.pictures.portrait import portrait
from facetell.tasks.deepfake import footage

HOSTILE = "<script>alert(1)<!-- '\" &amp;.png"


@pytest.fixture
def folder(clips, tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name in ("test00.mp4", "test01.mp4"):
        shutil.copy(clips / "test_videos" / name, folder)
    Image.fromarray(portrait()).save(folder / HOSTILE)
    Image.fromarray(np.full((90, 90, 3), 99, np.uint8)).save(folder / "wall.png")
    (folder / "broken.mp4").write_bytes(b"\0" * 99)
    (folder / "archive.bin").write_bytes(b"\0" * 99)
    return folder


def listed(out):
    return json.loads(re.search(r"const rows = (.*), models = ", (out / "index.html").read_text())[1])


def test_every_file_is_accounted_for_ranked_and_not_answered_twice(folder, trained, points_run):
    out, runs = folder / "scan", [trained, points_run]
    facetell.scan(folder, out, runs=runs)
    results = {row["id"]: row for row in json.loads((out / "results.json").read_text())}
    alone = facetell.load(trained).predict(folder / "test01.mp4")
    assert results["test01.mp4"]["probability"] == pytest.approx(alone.probability, abs=1e-5)
    assert [list(results[name]["models"]) for name in ("test01.mp4", HOSTILE)] == [["run"], ["run", "run 2"]]

    rows = listed(out)
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "unreadable", "no_face", "skipped"]
    assert [row["probability"] for row in rows[:3]] == sorted((row["probability"] for row in rows[:3]), reverse=True)
    assert all(Image.open(out / row["thumbnail"]).width <= 192 for row in rows[:3])
    assert HOSTILE in [row["id"] for row in rows]
    assert not any("<script>alert" in page.read_text() for page in out.rglob("*.html"))

    (out / results["test00.mp4"]["page"]).unlink()
    (folder / "test01.mp4").unlink()
    assert facetell.scan(folder, out, runs=runs).reused == 2
    assert {f"pages/{page.name}" for page in out.glob("pages/*.html")} == {row["page"] for row in listed(out)[:2]}


def test_a_file_is_decoded_once_for_all_the_models(folder, trained, points_run, tmp_path, monkeypatch):
    predictors, calls = [facetell.load(run) for run in (trained, trained, points_run)], []
    for module, name in (footage, "scan_frames"), (footage, "read_image"), (triage, "read_image"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path, *rest, real=real: calls.append(path.name) or real(path, *rest))
    examiner = triage.Examiner("abc", tmp_path, "", *predictors)
    for name, models in ("test00.mp4", "ab"), (HOSTILE, "abc"):
        found = examiner(Job(Item(folder / name), default_effort(predictors[0].runs))).evidence["models"]
        assert [own["status"] for own in found.values()] == ["ok"] * len(models)
    assert calls == ["test00.mp4", HOSTILE]


def test_a_spent_budget_leaves_an_index_and_a_foreign_folder_is_refused(folder, trained, tmp_path):
    facetell.scan(folder, tmp_path / "scan", runs=trained, budget=0.01)
    assert {row["status"] for row in listed(tmp_path / "scan")} == {"out_of_time", "skipped"}
    with pytest.raises(facetell.FacetellError, match="no part of a scan"):
        facetell.scan(folder, folder, runs=trained)
