import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facetell import FacetellError, tasks
from facetell.engine.data.folds import assign_folds
from facetell.engine.kaggle.conventions import find_in_mount
from facetell.engine.training.batches import Samples
from facetell.tasks.keypoints.data import list_faces, listed_items, points_of
from facetell.tasks.keypoints.demo import face
from facetell.tasks.keypoints.layouts import LAYOUTS, mirror_by_names

POINTS = [[9.5, 19.5], [29.5, 4.5]]
PTS = "version: 1\nn_points:  2\n{\n10.5 20.5\n30.5 5.5\n}\n"
ASF = "# comment\n\n2\n#\n0 \t4 \t0.25 \t0.4 \t0 \t0 \t1\n0 4 0.75 0.1 1 0 1\n\n# host image\na.png\n"
XML = """<dataset><images>
<image file='a.png'><box top='1' left='2' width='30' height='40'>
<part name='10' x='29.5' y='4.5'/>
<part name='9' x='9.5' y='19.5'/>
</box></image></images></dataset>"""


def listed(folder, name, text):
    Image.new("RGB", (40, 50)).save(folder / "a.png")
    (folder / name).write_bytes(text.encode())
    return list_faces(folder, test=False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pts", PTS),
        ("a.PTS", "\ufeff" + PTS.replace("\n", "\r\n\r\n")),
        ("a.asf", ASF),
        ("labels.xml", XML),
        ("labels.csv", "path,x0,y0,x1,y1\na.png,9.5,19.5,29.5,4.5"),
        ("labels.csv", "Faces\n\nImage;X_2;X_10;Y_2;Y_10\nA.PNG;9,5;29,5;19,5;4,5"),
        ("labels.csv", "file,nose_x,nose_y,chin_x,chin_y\na.png,9.5,19.5,29.5,4.5"),
    ],
)
def test_every_format_gives_pixels_that_count_from_zero(name, text, tmp_path):
    table = listed(tmp_path, name, text)
    assert (points_of(table).tolist(), table["path"].tolist()) == ([POINTS], [str(tmp_path / "a.png")])
    assert table["box"][0] == ("2 1 32 41" if name == "labels.xml" else "")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.pts", PTS.replace("5.5", "five"), "line 5: expected two numbers"),
        ("a.pts", PTS.replace("5.5", "nan"), "line 5: expected two numbers"),
        ("a.pts", PTS.replace(" 2\n", " 3\n"), "line 2: announces '3' points, and 2 follow"),
        ("a.pts", "", "line 1: expected a header"),
        ("a.asf", ASF.replace("0.75 0.1 1 0 1", ""), "line 6: expected two numbers"),
        ("a.xml", XML.replace("y='19.5'", ""), "line 4: expected two numbers"),
        ("a.xml", XML.replace("width='30'", "width='0'"), "line 2: the box .* has no area"),
        ("a.xml", XML.replace("</box>", ""), "line 5: not XML"),
        ("a.csv", "path,x0,y0\na.png,1,2\na.png,1,\n", "line 3: expected two numbers"),
        ("a.csv", 'path,x0,y0\na.png,"1,029",2\n', "line 2: expected two numbers, not '1,029"),
        ("a.csv", "path,x0,y0,x1\na.png,1,2,3\n", "has x1 but no y1"),
    ],
)
def test_a_malformed_annotation_names_its_file_and_line(name, text, cause, tmp_path):
    with pytest.raises(FacetellError, match=f"{name}.*{cause}"):
        listed(tmp_path, name, text)


@given(cut=st.integers(0, len(XML) - 1), kind=st.sampled_from([("a.pts", PTS), ("a.asf", ASF), ("a.xml", XML)]))
def test_a_cut_file_never_gives_a_traceback_or_fewer_points(cut, kind, tmp_path_factory):
    try:
        assert points_of(listed(tmp_path_factory.mktemp("cut"), kind[0], kind[1][:cut])).shape == (1, 2, 2)
    except FacetellError as error:
        assert kind[0] in str(error)


def test_a_mirror_a_photo_and_a_person_each_stay_in_one_group(tmp_path):
    together = [
        ["lfpw/image_0001.png", "lfpw/image_0001_mirror.jpg"],
        ["lfpw/image_0002.png"],
        ["helen/100032540_1.jpg", "helen/100032540_2_mirror.jpg"],
        ["07-1m.jpg", "07-6m.jpg"],
    ]
    rows = "".join(f"{name},1,2\n" for names in together for name in names)
    table = listed(tmp_path, "a.csv", "path,x0,y0\n" + rows)
    assert sorted(table.groupby("name_group")["id"].agg(list)) == sorted(together)


def test_imm_validates_on_its_last_persons(tmp_path):
    for person in range(1, 41):
        Image.new("RGB", (40, 50)).save(tmp_path / f"{person:02}-1m.jpg")
        (tmp_path / f"{person:02}-1m.asf").write_text(ASF)
    for settings in ({}, {"folds": 5}):
        task, table = tasks.recipe("keypoints", "small", settings).training_data(tmp_path, tmp_path / ".cache")
        assert table.loc[assign_folds(table, task.training, stratified=False) == 0, "group"].tolist() == [
            str(person) for person in range(33, 41)
        ]


def test_the_68_points_mirror_onto_their_other_side():
    points = face(0)[1]
    mirrored = (points * (-1, 1))[list(LAYOUTS[68].mirror)]
    one, other = ((shape - shape.mean(axis=0)) @ (1, 1j) for shape in (points, mirrored))
    assert np.abs(other * np.vdot(other, one) / np.vdot(other, other) - one).max() < 0.09 * np.ptp(one.real)


@pytest.mark.parametrize(
    "columns",
    [
        "x0,y0,x1,y1 2,1,32,41",
        "x1,y1,x2,y2 2,1,32,41",
        "xmin,ymin,xmax,ymax 2,1,32,41",
        "bbox_x,bbox_y,bbox_w,bbox_h 2,1,30,40",
    ],
)
def test_a_test_listings_boxes_are_used_however_they_are_headed(columns, tmp_path):
    (tmp_path / "test.csv").write_text("path,{}\na.png,{}".format(*columns.split()))
    [(_, item)] = listed_items(tmp_path / "test.csv", 68)
    assert item.box == (2, 1, 32, 41)


def test_named_points_are_matched_by_name(tmp_path):
    listed(tmp_path, "a.csv", "file,nose_x,nose_y,chin_x,chin_y\na.png,9.5,19.5,29.5,4.5")
    task, _ = tasks.recipe("keypoints", "small", {"held_out": 0}).training_data(tmp_path / "a.csv", tmp_path / "cache")
    (tmp_path / "b.csv").write_text("file,Chin_x,chin_y,nose_x,nose_y\na.png,29.5,4.5,9.5,19.5")
    assert points_of(task.list_items(tmp_path / "b.csv", None, test=True)).tolist() == [POINTS]
    (tmp_path / "b.csv").write_text("file,ear_x,ear_y,nose_x,nose_y\na.png,29.5,4.5,9.5,19.5")
    with pytest.raises(FacetellError, match="its points are ear, nose"):
        task.list_items(tmp_path / "b.csv", None, test=True)


@pytest.mark.parametrize("model", ["heatmap", "regression"])
@pytest.mark.parametrize("unlabelled", ["0,0", "-1,-1", ","])
def test_a_point_that_is_not_labelled_is_not_trained_on(unlabelled, model, tmp_path):
    listed(tmp_path, "a.csv", f"path,x0,y0,x1,y1\na.png,9,19,{unlabelled}\na.png,9,19,29,4")
    settings = {"frame": "picture", "model": model, "mean": "0.1,0.1,0.1"}
    task, table = tasks.recipe("keypoints", "demo", settings).training_data(tmp_path / "a.csv", tmp_path / "cache")
    batch = torch.utils.data.default_collate([Samples(task, table, augment=True)[0, 0]] * 2)
    network = task.network(fresh=True)
    assert network.mean.tolist() == pytest.approx([25.5] * 3)
    task.loss(task.training_model(network), batch)["loss"].backward()
    gradient = list(network.parameters())[-1].grad
    of_first, of_second = gradient.view(3, 2).T if model == "heatmap" else gradient.view(2, 2)
    assert of_first.abs().sum() > 0 == of_second.abs().sum()


def test_pixels_that_make_no_picture_get_one_short_line(tmp_path):
    with pytest.raises(FacetellError, match="line 2: expected a square picture") as caught:
        listed(tmp_path, "a.csv", "nose_x,nose_y,Image\n1,2," + "238 " * 9215)
    assert len(str(caught.value)) < 300


def test_coco_wflw_and_tables_of_pixels_give_the_same_points(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rng = np.random.default_rng(0)
    gray, points = rng.integers(256, size=(32, 32), dtype=np.uint8), rng.integers(1, 31, (98, 2)).astype(float)
    gappy = np.vstack([points[:-1], [np.nan] * 2])
    cells, names = [f"{value:g}" for value in gappy.flat], [f"p{point}_{axis}" for point in range(98) for axis in "xy"]
    triples = np.c_[points, [2] * 97 + [0]].ravel().tolist()
    coco = {"images": [{"id": 7, "file_name": "a b.png"}], "annotations": [{"image_id": 7, "keypoints": triples}]}
    files = {
        "annotations/face_train.json": json.dumps(coco),
        "WFLW_annotations/lists/list_98pt_rect_attr_train.txt": " ".join(
            map(str, [*gappy.flat, 0, 0, 31, 31, *[0] * 6, "a b.png"])
        ),
        "training.csv": f"{','.join(names)},Image\n{','.join(cells[:-2])},,,{' '.join(map(str, gray.flat))}",
        "points.csv": f"image_name,{','.join(map(str, range(196)))}\na b.png,{','.join(cells)}",
    }
    for number, (name, text) in enumerate(files.items()):
        root = tmp_path / str(number)
        for folder in ((root / name).parent, root / "images"):
            folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(gray).save(root / "images/a b.png")
        (root / name).write_text(text)
        for source in (root, root / name):
            table = list_faces(source, test=False)
            np.testing.assert_array_equal(points_of(table), [gappy])
            assert np.array_equal(Image.open(table["path"].item()), gray)


def test_a_lookup_table_picks_the_rows_and_keeps_them_in_the_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "test.csv").write_text(f"ImageId,Image\n1,{'9 ' * 400}\n2,{'7 ' * 400}\n")
    (tmp_path / "SampleSubmission.csv").write_text("RowId,Location\n1,0\n2,0\n3,0\n")
    rows = "RowId,ImageId,FeatureName,Location\n2,1,left_eye_y\n1,2,right_eye_x\n3,2,right_eye_y\n"
    (tmp_path / "IdLookupTable.csv").write_text(rows)
    task = tasks.recipe("keypoints", settings={"annotated": 2, "point_names": "left_eye,right_eye"})
    listing, sample = find_in_mount(tmp_path)
    arguments = task.listed(listing), sample, None
    lines = task.submission_rows(*arguments).lines([[1, 2, 3, 4], [5, 6, 7, 28]])
    assert list(lines) == [["1", 7], ["2", 2], ["3", 20]]
    (tmp_path / "IdLookupTable.csv").write_text(rows.replace("left_eye", "chin"))
    with pytest.raises(FacetellError, match="line 2: the run knows no chin_y"):
        task.submission_rows(*arguments)


@pytest.mark.parametrize(
    ("names", "mirror"),
    [("left_eye nose eye_right eye_left right_eye", (4, 1, 3, 2, 0)), ("left_eye nose", ()), ("a b", ())],
)
def test_names_give_the_mirror_only_if_every_side_has_its_twin(names, mirror):
    assert mirror_by_names(names.split()) == mirror
