import shutil

import pandas as pd
import pytest
from PIL import Image

import facetell
from facetell.engine.training.batches import Samples
from facetell.media.pictures.portrait import portrait
from facetell.tasks.attribution.demo import make_data
from tests.conftest import TINY


@pytest.fixture
def trained_on(monkeypatch):
    """Each model's training rows, and its samples."""
    seen = []

    def recording(task, rows, **options):
        samples = Samples(task, rows, **options)
        seen.extend([(rows, samples)] * options["augment"])
        return samples

    monkeypatch.setattr("facetell.engine.training.trainer.Samples", recording)
    return seen


def test_extra_photos_leave_the_folds_alone_and_come_with_their_self_blends(trained, trained_on, tmp_path):
    (photos := tmp_path / "photos/real").mkdir(parents=True)
    for angle in (0, 8):
        Image.fromarray(portrait()).rotate(angle).save(photos / f"{angle}.jpg")
    settings = TINY | {"epochs": 1, "pairs": True, "patch": 0.75}
    arguments = {"recipe": "demo", "settings": settings, "folds": [0], "extra": photos.parent}
    run = facetell.train("deepfake", trained / "cache", tmp_path / "run", **arguments)
    assert (run.folder / "folds.csv").read_text() == (trained / "folds.csv").read_text()
    [(rows, samples)] = trained_on
    assert rows["id"].tolist()[-2:] == ["extra1/real/0.jpg", "extra1/real/8.jpg"]
    last = samples[len(samples) - 1, 0]
    assert (last["target"].tolist(), last["pixels"].shape, last["mask"][1].any()) == ([0, 1], (2, 48, 48, 3), True)
    with pytest.raises(facetell.FacetellError, match="data leak"):
        facetell.validate(run, data=photos.parent)
    with pytest.raises(facetell.FacetellError, match="other data"):
        facetell.train("deepfake", trained / "cache", tmp_path / "run", **arguments | {"extra": ()})


@pytest.mark.parametrize("task", ["attribution", "keypoints"])
def test_copies_of_held_out_items_are_left_out_of_extra_data(task, points_run, trained_on, tmp_path):
    data = points_run.folder.parent / "data"
    if task == "attribution":
        make_data(data := tmp_path / "data", train_scenes=6, test_scenes=1)
    extra = shutil.copytree(data, tmp_path / "copy")
    settings = {"folds": 2, "epochs": 1}
    run = facetell.train(task, data, tmp_path / "run", recipe="demo", settings=settings, folds=[0], extra=[extra])
    [(rows, _)], folds = trained_on, pd.read_csv(run.folder / "folds.csv", dtype={"id": str})
    added = {name.removeprefix("extra1/") for name in rows.loc[rows["data_set"] == 1, "id"]}
    assert added
    assert added <= set(folds.loc[folds["fold"] == 1, "id"])


@pytest.mark.parametrize("task", ["attribution", "deepfake", "keypoints"])
def test_several_data_sets_share_the_folds_and_copies_stay_together(task, clips, points_run, tmp_path):
    data = clips if task == "deepfake" else points_run.folder.parent / "data"
    if task == "attribution":
        make_data(data := tmp_path / "data", train_scenes=6, test_scenes=1)
    sets, settings = [data, shutil.copytree(data, tmp_path / "copy")], {"folds": 2, "epochs": 1}
    settings = TINY | settings | {"cache_frames": 1} if task == "deepfake" else settings
    run = facetell.train(task, sets, tmp_path / "run", recipe="demo", settings=settings, folds=[0])
    folds = pd.read_csv(run.folder / "folds.csv", dtype={"id": str})
    pairs = folds.groupby(folds["id"].str.removeprefix("data2/"))["fold"]
    assert (set(pairs.size()), set(pairs.nunique()), set(folds["fold"])) == ({2}, {1}, {0, 1})
    if task == "attribution":
        with pytest.raises(facetell.FacetellError, match="in an earlier data set too"):
            facetell.train(task, [data, data], tmp_path / "twice", recipe="demo")
