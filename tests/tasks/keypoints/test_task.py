import pickle
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import facetell
from facetell import FacetellError, tasks
from facetell.engine.training.batches import Samples
from facetell.media.ops import OPS, Op
from facetell.media.pictures.mesh import Mesh
from facetell.tasks.deepfake.outliner import Outliner
from facetell.tasks.keypoints.data import extent
from facetell.tasks.keypoints.demo import face
from facetell.tasks.keypoints.training import contour_tangents


@pytest.fixture(scope="module")
def data(points_run):
    return points_run.folder.parent / "data"


def save(rgb, path):
    Image.fromarray(rgb).save(path)
    return path


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    """A red and a green dot, which are each other's mirror, and 18 more points around them."""
    folder, rgb = tmp_path_factory.mktemp("dots"), np.zeros((450, 700, 3), np.uint8)
    points = [(310, 210), (370, 230), *[(250, 150), (430, 300)] * 9]
    for centre, colour in zip(points, ((255, 0, 0), (0, 255, 0)), strict=False):
        cv2.circle(rgb, centre, 12, colour, -1)
    save(rgb, folder / "a.png")
    header = ",".join(f"x{point},y{point}" for point in range(20))
    (folder / "a.csv").write_text(f"path,{header}\na.png,{','.join(map(str, np.ravel(points)))}")
    return folder


@given(
    seed=st.integers(0, 1000), frame=st.sampled_from([{"size": 96}, {"frame": "picture", "size": 160, "height": 90}])
)
def test_points_stay_on_their_pixels_and_swap_in_a_mirror(dots, seed, frame):
    settings = {"mirror": [1, 0, *range(2, 20)], "occlusion": 0, "test_ops": 0.5, **frame}
    task, table = tasks.recipe("keypoints", "demo", settings).training_data(dots, dots / f".{len(frame)}")
    geometric = replace(task, held_out_ops=[name for name, op in OPS.items() if not op.moves_pixels])
    sample = Samples(geometric, table, augment=True, seed=seed)[0, 0]
    moments = [cv2.moments((sample["pixels"][..., channel] - 30.0).clip(0)) for channel in (0, 1)]
    found = sorted((moment["m10"] / moment["m00"], moment["m01"] / moment["m00"]) for moment in moments)
    assert (sample["points"][:2] + 0.5) * task.shape - 0.5 == pytest.approx(np.array(found), abs=0.35)


def test_every_face_is_found_and_a_box_is_used_instead(points_run, tmp_path):
    (left, left_points), (right, right_points) = face(500), face(501)
    photo = save(cv2.resize(np.hstack([left, right]), None, fx=3, fy=3), tmp_path / "two.png")
    truth = np.array([left_points, right_points + np.array([200, 0])]) * 3 + 1
    model = facetell.load(points_run)
    assert np.abs(model.predict(photo).points - truth).mean() < 6
    assert np.abs(model.predict(photo, box=extent(truth[1])).points - truth[1:]).mean() < 6
    assert model.predict(photo).points == pytest.approx(
        facetell.load(points_run, runtime="torch").predict(photo).points, abs=0.01
    )
    for box, cause in (((9, 9, 3, 3), "no area"), ((1, 2), "four numbers"), ((5000, 0, 5100, 90), "outside")):
        with pytest.raises(FacetellError, match=cause):
            model.predict(photo, box=box)


def test_a_submission_keeps_its_rows_when_a_picture_is_lost(points_run, data, tmp_path):
    listing = (data / "test.xml").read_text().replace("photos/", f"{data}/photos/").replace("face061", "absent")
    (tmp_path / "test.xml").write_text(listing)
    summary = facetell.submit(
        tmp_path / "test.xml", points_run, tmp_path / "out.csv", sample=data / "sample_submission.csv"
    )
    assert summary.table()["status"].tolist() == ["ok", "missing", "ok", "ok"]
    answers = pd.read_csv(tmp_path / "out.csv")["Predicted"].to_numpy().reshape(4, 68, 2)
    assert np.abs(answers - [face(number)[1] for number in range(60, 64)]).mean(axis=(1, 2)) == pytest.approx(
        [0, 6, 0, 0], abs=2.5
    )
    assert pd.read_csv(tmp_path / "out.points.csv")[["x", "y"]].to_numpy() == pytest.approx(
        answers.reshape(-1, 2), abs=0.01
    )
    with pytest.raises(FacetellError, match="has 544 rows, but 64 faces"):
        facetell.submit(data / "photos", points_run, tmp_path / "out.csv", sample=data / "sample_submission.csv")


def test_validation_scores_in_the_original_pixels_under_geometric_ops(points_run):
    pad = Op("pad", lambda rgb, rng: np.pad(rgb, ((40, 0), (70, 0), (0, 0)), "edge"), moves_pixels=True)
    validation = facetell.validate(points_run, ops=["resize", "rotate", pad], repeats=1)
    scores = validation.scores.loc[points_run.folder.name]
    assert scores["nme"].max() < 1.5 * scores.loc["clean", "nme"]
    assert scores.loc["clean", "nme"] < 0.7 * validation.scores.loc[("mean shape", "clean"), "nme"]
    row = validation.predictions.iloc[0]
    truth, found = face(int(row["id"][-7:-4]))[1], row["x0":].to_numpy(float).reshape(68, 2)
    assert row["mae"] == pytest.approx(np.abs(found - truth).mean(), abs=0.01)
    between_eyes = np.linalg.norm(truth[45] - truth[36])
    assert row["nme"] == pytest.approx(100 * np.linalg.norm(found - truth, axis=1).mean() / between_eyes, abs=0.02)


def test_a_morph_runs_from_face_to_face(points_run, tmp_path):
    tinted = [
        (face(600 + channel)[0] * np.where(np.arange(3) == channel, 1, 0.8)).astype(np.uint8) for channel in range(3)
    ]
    photos = [save(cv2.resize(rgb, None, fx=n + 1, fy=n + 1), tmp_path / f"{n}.png") for n, rgb in enumerate(tinted)]
    video = facetell.read_frames(facetell.morph(photos, points_run, tmp_path / "m.mp4", size=96, seconds=0.4), 1000)
    assert video.pixels.shape == (3 * 8 + 2 * 9, 96, 96, 3)
    colours = video.pixels.mean(axis=(1, 2))
    assert colours[4] != pytest.approx(colours[21], abs=3)
    assert colours[12] == pytest.approx((colours[4] + colours[21]) / 2, abs=6)
    with Image.open(facetell.morph(photos[:2], points_run, tmp_path / "m.GIF", size=64, seconds=0.4)) as gif:
        assert gif.n_frames == 11  # a held face is one long frame
    wall = save(np.full((90, 90, 3), 128, np.uint8), tmp_path / "wall.png")
    with pytest.raises(FacetellError, match=r"wall\.png: mtcnn found no face"):
        facetell.morph([photos[0], wall], points_run, tmp_path / "m.mp4")
    assert len(facetell.read_frames(tmp_path / "m.mp4", 1000)) == len(video)


@given(one=st.integers(0, 50), other=st.integers(0, 50))
def test_a_warp_carries_points_to_their_places_and_leaves_no_hole(one, other):
    start, end = face(one)[1], face(other)[1]
    places = np.mgrid[:200, :200][::-1].transpose(1, 2, 0).astype(np.float32) + 1
    mesh = Mesh((start + end) / 2, 200)
    assert np.abs(mesh.warp([(places, start)], start)[0] - places).max() < 2.5
    [warped] = mesh.warp([(places, start)], end)
    assert warped.min() >= 1
    x, y = end.round().astype(int).T
    assert np.median(np.abs(warped[y, x] - 1 - start)) < 0.6


def test_self_blending_follows_a_keypoint_runs_outline(points_run, trained, tmp_path):
    task, table = tasks.recipe("deepfake", "demo", {"self_blend": 0.999, "size": 128}).training_data(
        trained / "cache", trained
    )
    real, outliner = table[table["target"] == 0], Outliner(task, points_run)
    drawn = {name: faces[0] for name, faces in Samples(task, outliner.added_to(real), augment=True)[0, 0].items()}
    points = pickle.loads(pickle.dumps(outliner))(drawn["pixels"], np.array([32, 26, 96, 102]))
    hull = cv2.fillConvexPoly(np.zeros((128, 128), np.uint8), cv2.convexHull(points.astype(np.int32)), 1)
    assert (hull & drawn["mask"]).sum() / (hull | drawn["mask"]).sum() > 0.88
    with pytest.raises(FacetellError, match="need a keypoint run"):
        facetell.train("deepfake", ".", tmp_path, settings={"self_blend": 0.5}, outlines=trained)


def test_a_photo_on_its_side_gets_the_same_points(points_run):
    rgb, model = cv2.resize(face(500)[0], None, fx=2, fy=2), facetell.load(points_run)
    x, y = model.predict(np.rot90(rgb)).points[0].T
    assert np.c_[rgb.shape[1] - 1 - y, x] == pytest.approx(model.predict(rgb).points[0], abs=4)


def test_only_points_inside_a_smooth_line_have_a_tangent():
    points = torch.tensor([[[0.0, 0], [1, 0], [2, 0], [2, 1], [2, 2], [2, 9], [np.nan, np.nan]]])
    assert contour_tangents(points)[0].tolist() == [[0, 0], [1, 0], [0, 0], [0, 1], [0, 0], [0, 0], [0, 0]]
