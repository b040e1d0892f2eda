import json

import numpy as np
import pytest

from facetell import FacetellError
from facetell.engine.data.folds import assign_folds
from facetell.engine.data.inventory import LeftOut
from facetell.engine.settings import Training
from facetell.tasks.deepfake.data import fold_groups, list_items, with_groups


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def dfdc(root, parts):
    for part in range(parts):
        entries = {f"r{part}_{number}.mp4": {"label": "REAL", "original": None} for number in range(6)}
        entries |= {
            f"f{part}_{number}.mp4": {"label": "FAKE", "original": f"r{part}_{number % 7}.mp4"} for number in range(14)
        }
        if part == 1:
            entries["stray.mp4"] = {"label": "fake", "original": "r0_0.mp4"}
        (root / f"dfdc_train_part_{part}").mkdir()
        (root / f"dfdc_train_part_{part}/metadata.json").write_text(json.dumps(entries))
    return list_items(root)


@pytest.mark.parametrize(("parts", "groups"), [(1, 7), (3, 21), (8, 7)])
def test_folds_keep_families_whole_and_go_by_part_where_there_are_enough(parts, groups, tmp_path):
    table = dfdc(tmp_path, parts)
    table = fold_groups(with_groups(table.assign(thumbnails=[np.zeros((2, 16, 16, 3))] * len(table))), 5)
    table["fold"] = assign_folds(table, Training())
    assert table["group"].nunique() == groups
    assert table.groupby(table["original"].where(table["target"] == 1, table["id"]))["fold"].nunique().max() == 1
    if parts == 8:
        assert table.groupby("part")["fold"].nunique().max() == 1


def test_folders_in_any_case(tmp_path):
    table = list_items(touch(tmp_path, ["Real/000.MP4", "FAKE/m/000_003.mp4", "FAKE/zzz.mov", "FAKE/._a.mp4"]))
    assert table[["id", "target"]].to_numpy().tolist() == [
        ["FAKE/m/000_003.mp4", 1],
        ["FAKE/zzz.mov", 1],
        ["Real/000.MP4", 0],
    ]


def test_a_validation_split_is_not_trained_on(tmp_path):
    left_out = LeftOut()
    table = list_items(touch(tmp_path, ["train/real/a.jpg", "train/fake/b.jpg", "Validation/real/c.jpg"]), left_out)
    assert table["id"].tolist() == ["train/fake/b.jpg", "train/real/a.jpg"]
    assert left_out.reasons == {f"{tmp_path}/Validation/real/c.jpg": ("skipped", "in a test folder")}
    assert list_items(tmp_path, test=True)["id"].tolist() == ["Validation/real/c.jpg"]


def test_dfdcs_layout_under_a_test_folder_is_not_trained_on(tmp_path):
    for split in ("train", "test"):
        (touch(tmp_path, [f"{split}/{split}.mp4"]) / split / "metadata.json").write_text(
            json.dumps({f"{split}.mp4": {"label": "REAL"}})
        )
    assert [list_items(tmp_path, test=test)["id"].tolist() for test in (False, True)] == [["train.mp4"], ["test.mp4"]]


def test_a_csv_as_a_spreadsheet_saves_it(tmp_path):
    lines = [
        "\ufeffMy labels;;;",
        "",
        "Label;Path;Original;GROUP",
        "REAL; v\\007.mp4;;01",
        ";;;",
        "Fake;v/8.mp4;v/007.mp4;1",
        "1;9.mp4;;001",
    ]
    (tmp_path / "labels.csv").write_bytes("\r\n".join(lines).encode())
    table = list_items(tmp_path / "labels.csv")
    assert table[["id", "target", "group"]].to_numpy().tolist() == [
        ["9.mp4", 1, "001"],
        ["v/007.mp4", 0, "01"],
        ["v/8.mp4", 1, "1"],
    ]
    assert table["path"][1] == str(tmp_path / "v/007.mp4")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels.csv", "path,label\na.mp4,real\nb.mp4,maybe", "line 3: the label 'maybe'"),
        ("labels.csv", "path,label\na.mp4,real\na.mp4,fake", "line 3: a.mp4 is already on line 2"),
        ("labels.csv", "name,kind\na.mp4,real", "a column of files"),
        ("labels.csv", "path,label\na.mp4,1\nTotal,1", "line 3: a row of totals"),
        ("labels.csv", "path,label,original\na/x.mp4,0\nb/x.mp4,0\ny.mp4,1,x.mp4", "line 4: the original x.mp4 may be"),
        ("metadata.json", "[1, 2", "not DFDC metadata"),
        ("metadata.json", '{"a.mp4": {"label": "REAL"}, "a.mp4": {"label": "FAKE"}}', "a.mp4 is listed twice"),
        ("labels.csv", "path,label\nreal/a.mp4,1\nfake/b.mp4,0", "line 2: real/a.mp4 is labelled 1, against"),
        ("clip.mp4", "", "no labelled media"),
    ],
)
def test_bad_labels_name_their_fault(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(FacetellError, match=cause):
        list_items(tmp_path / name if name.endswith("csv") else tmp_path)


@pytest.mark.parametrize("original", ["v/É 007.mp4", "é 007.MP4", "É 007", "v\\E\u0301\u00a0007.mp4"])
def test_files_and_originals_are_found_however_a_table_spells_them(original, tmp_path):
    touch(tmp_path, ["v/É 007.MP4", "v/b.mp4", "v/._b.mp4"])
    (tmp_path / "labels.csv").write_text(f"path,label,original\nv/É 007.mp4,0.0,\nv/b,1.00E+00,{original}", "utf-8")
    table = list_items(tmp_path / "labels.csv")
    assert table[["path", "target", "original"]].to_numpy().tolist() == [
        [str(tmp_path / "v/b.mp4"), 1, "v/É 007.mp4"],
        [str(tmp_path / "v/É 007.MP4"), 0, ""],
    ]


def test_metadata_in_another_letter_case(tmp_path):
    (touch(tmp_path, ["a.MP4"]) / "Metadata.JSON").write_text('{"a.mp4": {"Label": "Fake", "ORIGINAL": "b.mp4"}}')
    assert list_items(tmp_path)[["path", "target", "original"]].to_numpy().tolist() == [
        [f"{tmp_path}/a.MP4", 1, "b.mp4"]
    ]
