"""Reading labelled pictures, and what the audit says of them."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facetell import FacetellError, tasks
from facetell.media.pictures.images import resize
from facetell.tasks.attribution.data import other_pictures, training_pictures


def picture(path, seed=0, side=64, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rgb = resize(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8), (side, side))
    Image.fromarray(rgb).save(path, **options)


def gather(data):
    return tasks.recipe("attribution", "demo").training_data(data, data / ".cache")


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    folder = tmp_path_factory.mktemp("competition")
    for number in range(3):
        picture(folder / f"Data/Data/Training/{number}.png", number)
    return folder


@given(
    separator=st.sampled_from(",;\t"),
    header=st.sampled_from([("ID", "path", "y"), ("id", "PATH", "Label"), ("Id", "filename", "target")]),
    title=st.sampled_from(["", "\ufeff", "Training set\n\n"]),
    slash=st.sampled_from("/\\"),
    decimals=st.sampled_from(["", ".0"]),
    names=st.sampled_from(["a\nb\nc\n", "0: a\n1: b\n2: c", "id,name\n2,c\n1,b\n0,a\n\n", "\ufeff0 a\r\n1 b\r\n2 c"]),
)
def test_the_competitions_layout_however_it_was_saved(competition, separator, header, title, slash, decimals, names):
    rows = [header, *((f"00{n}", slash.join(["Data", "Training", f"{n}.png"]), f"{2 - n}{decimals}") for n in range(3))]
    (competition / "training.csv").write_text(title + "\n\n".join(map(separator.join, rows)), "utf-8")
    (competition / "sources.txt").write_text(names, "utf-8")
    table, classes, labels = training_pictures(competition, ())
    assert (classes, labels, table["target"].tolist()) == (("a", "b", "c"), ("0", "1", "2"), [2, 1, 0])
    assert table["path"].tolist() == [str(competition / f"Data/Data/Training/{n}.png") for n in range(3)]


def test_labels_that_differ_only_in_typing_are_one_class(tmp_path):
    (tmp_path / "a.csv").write_text("path,label\n1.png,SDXL\n2.png,sdxl\n3.png,flux\n4.png,sdxl.\n5.png,sdxl\n")
    table, classes, _ = training_pictures(tmp_path / "a.csv", ())
    assert (classes, table["target"].tolist()) == (("flux", "sdxl"), [1, 1, 0, 1, 1])


def test_folders_keep_a_prompt_together_and_their_test_split_apart(tmp_path):
    for name in ("train/10/cat.png", "train/9/cat.JPG", "train/9/dog.webp", "train/9/._dog.png", "test/10/fox.png"):
        picture(tmp_path / name)
    table, classes, labels = training_pictures(tmp_path, ())
    assert classes == labels == ("9", "10")
    assert table[["target", "name_group"]].to_numpy().tolist() == [[1, "cat"], [0, "cat"], [0, "dog"]]
    assert other_pictures(tmp_path, classes, labels)[["id", "target"]].to_numpy().tolist() == [["10/fox.png", 1]]
    with pytest.raises(FacetellError, match="does not know the class '10'"):
        other_pictures(tmp_path / "train", ("9", "8"), ("9", "8"))


def test_clean_data_draws_no_warning(tmp_path, caplog):
    for number in range(60):
        picture(tmp_path / "ab"[number % 2] / f"{number}.jpg", number, 64 + number % 3 * 8, quality=70 + number % 5)
    assert gather(tmp_path)[1]["group"].nunique() == 60
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("trait", "suffix", "options"),
    [("size", "jpg", {"side": 80}), ("file format", "png", {}), ("JPEG quality", "jpg", {"quality": 50})],
)
def test_a_shortcut_is_named(trait, suffix, options, tmp_path, caplog):
    for number in range(20):
        picture(tmp_path / f"a/{number}.jpg", number)
        picture(tmp_path / f"b/{number}.{suffix}", 100 + number, **options)
    gather(tmp_path)
    assert f"The {trait} alone tells the class 100%" in caplog.text


def test_bad_blank_and_duplicate_pictures_are_named_and_duplicates_share_a_group(tmp_path, caplog):
    for number in range(8):
        picture(tmp_path / "ab"[number % 2] / f"{number}.png", number, 128)
    picture(tmp_path / "b/copy.jpg", 0, 192, quality=85)
    Image.new("L", (64, 64)).save(tmp_path / "a/black.png")
    shutil.copy(tmp_path / "a/black.png", tmp_path / "b/dark.png")
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/0.png").read_bytes()[:500])
    groups = gather(tmp_path)[1].set_index("id")["group"]
    assert groups["b/copy.jpg"] == groups["a/0.png"]
    assert (len(groups), groups.nunique()) == (11, 10)
    assert all(text in caplog.text for text in ("a/cut.png (cannot read", "a/black.png, b/dark.png"))
    picture(tmp_path / "a/cut.png", 50)
    assert len(gather(tmp_path)[1]) == 12


@pytest.mark.parametrize("labels", ["0 0 1 1 about", "a a b b #N/A", "a a b b NaN"])
def test_a_gap_or_a_stray_word_does_not_become_a_class(labels, tmp_path):
    rows = [f"{number}.png,{label}" for number, label in enumerate(labels.split())]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    with pytest.raises(FacetellError, match=r"line 6: .* is not a class"):
        training_pictures(tmp_path / "labels.csv", ())


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        ("Training/gen0 Training/gen1 Testing/gen0 Testing/gen1", {"gen0": 1, "gen1": 1}),
        ("gen0/0_real gen0/1_fake gen1/0_real gen1/1_fake", {"gen0": 1, "gen1": 1, "real": 2}),
        ("sd/train/ai sd/train/nature sd/val/ai adm/train/ai", {"adm": 1, "real": 1, "sd": 1}),
    ],
)
def test_splits_are_no_classes_and_real_photos_are_one(folders, counts, tmp_path):
    for folder in folders.split():
        picture(tmp_path / folder / "0.png")
    table, classes, _ = training_pictures(tmp_path, ())
    assert dict(zip(classes, np.bincount(table["target"]), strict=True)) == counts
