"""What every task must be able to do, the one that docs/architecture.md writes among them."""

import json
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from PIL import Image

import facetell
from facetell import tasks
from facetell.tasks.attribution.demo import make_data
from tests.conftest import TINY


def documented_task():
    """As a notebook would define it: in a module that workers cannot import."""
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "class " in block]
    sys.modules["notebook"] = module = ModuleType("notebook")
    exec(code, vars(module))
    del sys.modules["notebook"]
    return module.Upright(encoder="test_resnet", pretrained=False, size=48)


@pytest.mark.parametrize("name", ["deepfake", "attribution", "keypoints", "documented"])
def test_a_task_trains_validates_predicts_and_bundles(name, clips, points_run, tmp_path):
    make_data(pictures := tmp_path / "pictures", train_scenes=6, test_scenes=1)
    faces = points_run.folder.parent / "data"
    task, data, inputs = {
        "deepfake": lambda: (tasks.recipe(name, "demo", TINY), clips, clips / "test_videos"),
        "attribution": lambda: (tasks.recipe(name, "demo"), pictures, pictures / "Data/Test"),
        "keypoints": lambda: (tasks.recipe(name, "demo"), faces, faces / "photos/face060.png"),
        "documented": lambda: (documented_task(), faces / "photos", faces / "photos/face060.png"),
    }[name]()
    settings = {"epochs": 12 if name == "documented" else 3, "folds": 2, "batch_size": 4}
    run = facetell.train(task, data, tmp_path / "run", settings=settings, folds=[0])
    assert run == run.reopened()

    scores = facetell.validate(run.folder, ops=["jpeg"], repeats=1, each_op=False, limit=6, workers=1).scores
    assert scores.loc[("run", "clean"), "fallbacks"] == 0
    assert name != "documented" or scores.loc[("run", "clean"), "accuracy"] > 0.8

    made = facetell.bundle(run.folder, tmp_path / "bundle", pythons=())
    summary, model = facetell.submit(inputs, made.folder, tmp_path / "out.csv", workers=1), facetell.load(run)
    assert set(summary.table()["status"]) == {"ok"}
    for row in summary.results:
        expected = model.predict(row.item.path).cells()
        assert row.answer.cells() == expected or np.allclose(row.answer.cells(), expected, atol=2e-3)

    facetell.submit(row.item.path, run, tmp_path / "out.json", workers=1)
    [record] = json.loads((tmp_path / "out.json").read_text())
    assert list(record)[:3] == ["id", "status", "reason"]
    answer = facetell.explain(row.item.path, made.folder, tmp_path / "page.html")
    assert all(hasattr(answer, field) for field in record)
    assert answer.headline() in (tmp_path / "page.html").read_text()

    sources = [row.item.path.read_bytes()]
    if name == "deepfake":
        sources.append(facetell.read_frames(row.item.path, 1000))
    else:
        sources += [image := Image.open(row.item.path), np.array(image)]
    for source in sources:
        cells = model.predict(source).cells()
        assert cells == expected or np.allclose(cells, expected, atol=0.05 if name == "deepfake" else 2e-3)


def test_a_subclass_needs_a_name_of_its_own_and_an_option_must_be_its_tasks(clips, tmp_path):
    with pytest.raises(facetell.FacetellError, match="Mine needs a `name` of its own"):
        facetell.train(type("Mine", (tasks.Deepfake,), {})(), clips, tmp_path)
    with pytest.raises(facetell.FacetellError, match="the deepfake task takes no unlabelled"):
        facetell.train("deepfake", clips, tmp_path, unlabelled=clips)
