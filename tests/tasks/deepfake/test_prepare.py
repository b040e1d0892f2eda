import json
import os
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import facetell
from facetell import tasks
from facetell.engine.training.batches import Samples
from facetell.media.pictures.images import cut, square_around
from facetell.media.pictures.portrait import portrait
from facetell.media.video.encode import write_video
from facetell.tasks.deepfake.demo import clip
from facetell.tasks.deepfake.entry import Entry

SETTINGS = {"detector": "mtcnn", "cache_frames": 6}
TAKE = list(clip(3, swap=0))
FAKES = {
    "same": TAKE,
    "cut_short": TAKE[:15],
    "starts_late": TAKE[5:],
    "lags": TAKE[:1] * 2 + TAKE[:-2],
    "half_rate": TAKE[::2],
    "trimmed": [(rgb[:-4, :-6], mask[:-4, :-6]) for rgb, mask in TAKE],
    "rescaled": [(cv2.resize(rgb, (262, 198)), cv2.resize(mask, (262, 198))) for rgb, mask in TAKE],
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    takes = FAKES | {"orphan": TAKE, "unrelated": list(clip(9, swap=0)), "real": list(clip(3))}
    for name, take in takes.items():
        write_video(data / f"{name}.mp4", (rgb for rgb, _ in take))
    write_video(data / "faceless.mp4", [np.full((96, 96, 3), 99, np.uint8)] * 3)
    (data / "=broken.mp4").write_text("no video")
    metadata = {f"{name}.mp4": {"label": "FAKE", "original": "real.mp4"} for name in (*takes, "=broken", "absent")}
    metadata["orphan.mp4"]["original"] = "lost.mp4"
    metadata |= {"real.mp4": {"label": "REAL"}, "faceless.mp4": {"label": "REAL"}}
    (data / "metadata.json").write_text(json.dumps(metadata))
    return facetell.prepare(data, tmp_path_factory.mktemp("cache"), settings=SETTINGS)


def faces_of(cache, name):
    with Entry(Path(cache.index().set_index("id")["entry"][f"{name}.mp4"])) as entry:
        [faces] = entry.faces()
    return faces


@pytest.mark.parametrize("name", FAKES)
def test_masks_match_the_faked_region(cache, name):
    overlaps = []
    for face in faces_of(cache, name):
        truth = cut(FAKES[name][face.frame][1], face.rect)
        overlaps.append((face.mask & truth).sum() / (face.mask | truth).sum())
    assert len(overlaps) >= 3
    assert np.median(overlaps) > 0.7


def test_a_fake_reuses_its_originals_frames_and_boxes(cache):
    real, fake = ([(face.frame, face.rect) for face in faces_of(cache, name)] for name in ("real", "same"))
    assert real == fake
    assert [frame for frame, _ in real] == [0, 4, 9, 13, 18, 23]


@pytest.mark.parametrize("name", ["orphan", "unrelated"])
def test_a_fake_with_no_matching_original_gets_its_own_boxes_and_no_mask(cache, name):
    faces = faces_of(cache, name)
    assert len(faces) == 6
    assert all(face.mask is None for face in faces)


@pytest.mark.parametrize("name", ["real", "same", "rescaled"])
def test_the_cache_holds_the_videos_own_pixels(cache, name):
    face = faces_of(cache, name)[2]
    [frame] = facetell.read_frames(cache.index().set_index("id")["path"][f"{name}.mp4"], indices=[face.frame]).pixels
    assert np.array_equal(face.pixels, cut(frame, face.rect))


def test_failures_are_listed_with_their_reasons(cache):
    failures = pd.read_csv(cache.folder / "failures.csv")
    assert failures[["id", "status"]].to_numpy().tolist() == [
        ["'=broken.mp4", "unreadable"],
        ["absent.mp4", "missing"],
        ["faceless.mp4", "no_face"],
    ]


def test_preparing_again_does_only_what_is_missing_or_changed(cache):
    entries = cache.index().set_index("id")["entry"].map(Path)
    data = Path(cache.index()["path"][0]).parent
    written = entries.map(lambda path: path.stat().st_mtime_ns)
    entries["same.mp4"].unlink()
    write_video(data / "orphan.mp4", (rgb for rgb, _ in clip(4, swap=1)))
    again = facetell.prepare(data, cache.folder, settings={"cache_frames": 6})
    rewritten = again.index().set_index("id")["entry"].map(lambda path: Path(path).stat().st_mtime_ns) != written
    assert rewritten[rewritten].index.tolist() == ["orphan.mp4", "same.mp4"]
    assert again.detector == "mtcnn"


def test_fakes_are_done_again_with_an_original_that_was_lost(cache):
    entries = cache.index().set_index("id")["entry"].map(Path)
    entries["real.mp4"].unlink()
    shutil.copy(entries["orphan.mp4"], entries["same.mp4"])  # as it would be with no original: no masks
    facetell.prepare(Path(cache.index()["path"][0]).parent, cache.folder, settings=SETTINGS)
    assert all(face.mask is not None for face in faces_of(cache, "same"))


def test_a_cache_is_not_trained_on_with_another_detector(cache, tmp_path):
    with pytest.raises(facetell.FacetellError, match="prepared with mtcnn, and this recipe asks for retinaface"):
        facetell.train("deepfake", cache.folder, tmp_path, recipe="dfdc-b4")


@pytest.mark.parametrize(("margin", "pictures"), [(0.4, "crops"), (-0.1, "crops"), (3, "photos")])
def test_ready_made_crops_are_told_from_photos_and_set_the_margin(margin, pictures, tmp_path):
    [box] = facetell.FaceDetector("mtcnn").detect(portrait()).boxes
    for name in ("a.png", "b.jpg", "c.png"):
        Image.fromarray(cut(portrait(), square_around(box, margin, (0, 0.1)))).save(tmp_path / name)
    (tmp_path / "c.jpg").write_text("the fake's original, damaged")
    (tmp_path / "labels.csv").write_text("path,label,original\na.png,0,\nb.jpg,0,\nc.jpg,0,\nc.png,1,c.jpg")
    task, table = tasks.recipe("deepfake", "demo").training_data(tmp_path / "labels.csv", tmp_path / "cache")
    assert (task.pictures, len(table), task.mask_weight) == (pictures, 3, 0)
    assert task.margin == pytest.approx(margin if pictures == "crops" else 0.7, abs=0.1)
    assert task.offset == pytest.approx((0, 0.1 * (pictures == "crops")), abs=0.06)


def test_a_cache_is_not_trained_on_once_its_source_or_a_setting_has_changed(tmp_path, caplog):
    data, labels = tmp_path / "data", "path,label\na.png,real\nb.png,fake\nc.png,{}\n"
    data.mkdir()
    for name in "abc":
        Image.fromarray(portrait()).save(data / f"{name}.png")
    (data / "labels.csv").write_text(labels.format("real"))
    cache = facetell.prepare(data / "labels.csv", tmp_path / "cache", recipe="demo", settings={"pictures": "photos"})
    gather = partial(tasks.recipe("deepfake", "demo").training_data, cache.folder, tmp_path)
    with pytest.raises(facetell.FacetellError, match=r"has cache_margin=1\.0, not 2"):
        facetell.train("deepfake", cache.folder, tmp_path / "run", recipe="demo", settings={"cache_margin": 2})
    (data / "labels.csv").write_text("path,label,group\na.png,real,x\nb.png,fake,x\nc.png,real,y\nd.png,real,z")
    assert gather()[1]["stated_group"].tolist() == ["x", "x", "y"]
    assert "lacks 1 newer file(s). To use them, prepare it again: d.png" in caplog.text
    os.utime(data / "a.png", (0, 0))  # as a copy would be
    (data / "b.png").unlink()
    assert len(gather()[1]) == 3
    (data / "labels.csv").write_text(labels.format("fake"))
    with pytest.raises(facetell.FacetellError, match=r"the label of c\.png has changed"):
        gather()
    Image.fromarray(portrait()[::-1]).save(data / "a.png")
    with pytest.raises(facetell.FacetellError, match=r"a\.png has changed"):
        gather()


def test_a_cache_stored_by_the_first_release_opens(cache, tmp_path):
    old = shutil.copytree(cache.folder, tmp_path / "old")
    (old / "cache.json").write_text(
        '{"format": 1, "detector": "mtcnn", "frames": 6, "margin": 1.0, "crop_margin": null}'
    )
    pd.read_json(old / "index.json").drop(columns=["stamp", "sketch"]).to_json(old / "index.json", orient="records")
    task, table = tasks.recipe("deepfake", "demo").training_data(old, tmp_path)
    assert len(table) == len(cache.index())
    assert Samples(task, table, augment=False)[0, 0]["pixels"].any()


def test_a_fakes_original_is_found_under_any_name_even_one_in_latin_1(tmp_path):
    names = {os.fsdecode(b"real/caf\xe9.mp4"): clip(3), "real/b.mp4": clip(4), "fake/b.mp4": TAKE}
    for name, take in names.items():
        write_video(tmp_path / "data" / name, (rgb for rgb, _ in take))
    index = facetell.prepare(tmp_path / "data", tmp_path / "cache", settings=SETTINGS).index().set_index("id")
    assert index.loc["fake/b.mp4", ["original", "masked"]].tolist() == [next(iter(names)), True]
    assert index["group"].nunique() == 2


def test_pictures_without_faces_name_the_task_that_fits(tmp_path):
    for number, name in enumerate(["real/a.png", "real/b.png", "fake/c.png", "fake/d.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(portrait() if number == 3 else portrait()[450:] // (number + 1)).save(tmp_path / name)
    with pytest.raises(facetell.FacetellError, match=r"show no face.*facetell train attribution"):
        facetell.train("deepfake", tmp_path, tmp_path / "run", recipe="demo")


def test_data_without_fakes_is_refused_unless_self_blending_is_asked_for(tmp_path):
    write_video(tmp_path / "data/real/a.mp4", (rgb for rgb, _ in clip(3)))
    with pytest.raises(facetell.FacetellError, match="no usable fake item"):
        facetell.train("deepfake", tmp_path / "data", tmp_path / "run", settings=SETTINGS)
