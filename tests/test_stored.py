"""Runs, face caches and bundles from earlier releases open, and give the answers that they gave.

Each archive in stored/ was made by the release that it is named after, from a few of the demos' files, in /tmp/stored.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import facetell

INPUTS = {"deepfake": "test_videos", "attribution": "test.csv", "keypoints": "test.xml"}


@pytest.fixture(scope="module", params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    for file in [*folder.glob("*/run/folds.csv"), *folder.glob("*/run/cache/*.json")]:
        file.write_text(file.read_text().replace("\\/", "/").replace("/tmp/stored", str(folder)))
    return folder


@pytest.mark.parametrize("task", INPUTS)
def test_a_run_and_its_bundle_answer_as_they_did(stored, task, tmp_path):
    folder = stored / task
    facetell.submit(folder / "data" / INPUTS[task], folder / "bundle", tmp_path / "submission.csv", workers=1)
    for file in set(folder.glob("submission*.csv")) - {folder / "submission.report.csv"}:
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / file.name), pd.read_csv(file), atol=0.011 if task == "keypoints" else 1e-4
        )
    run, bundled = (facetell.load(folder / name, runtime="torch").runs[0] for name in ("run", "bundle"))
    assert (run.task, run.members[0].reference) == (bundled.task, bundled.members[0].reference)


def test_a_run_is_validated_on_its_own_folds(stored):
    validation = facetell.validate(stored / "attribution/run", ops=["jpeg"], repeats=1, each_op=False, workers=1)
    folds = pd.read_csv(stored / "attribution/run/folds.csv")
    assert set(validation.predictions["id"]) == set(folds.loc[folds["fold"] == 0, "id"])


def test_a_face_cache_gives_the_folds_that_it_gave(stored, tmp_path):
    cache = shutil.copytree(stored / "deepfake/run/cache", tmp_path / "cache")
    settings = {"encoder": "test_resnet", "folds": 2, "epochs": 1}
    run = facetell.train("deepfake", cache, tmp_path / "run", recipe="demo", settings=settings, folds=[0])
    then = json.loads((stored / "deepfake/run/run.json").read_text())
    assert (run.data, run.members[0].groups) == (then["data"], then["models"][0]["groups"])
