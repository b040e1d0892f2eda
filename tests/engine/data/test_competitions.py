"""Layouts imitated from public competitions, from the download to the submission."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import facetell
from facetell import FacetellError, tasks
from facetell.engine.data.form import choose_form
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import find_items
from facetell.engine.metric import METRICS, decided

TRAIN, TEST = 24, 6


def write(root, train, test, tables, classes=2):
    """`train` and `test` give each number's file. A picture's colour tells its class, its number's remainder."""
    for name, count, first in (train, TRAIN, 0), (test, TEST, 100):
        for number in range(count):
            rgb = np.random.default_rng(first + number).integers(120, size=(6, 6, 3), dtype=np.uint8)
            rgb[..., number % classes] += 100
            (path := root / name(number)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rgb).resize((48, 48)).save(path)
    for name, (header, row, count) in tables.items():
        (root / name).write_text("\n".join([header, *map(row, range(count)), ""]))
    return root


NAMES = ("pug", "akita", "collie")
LAYOUTS = {
    "same ids in both folders, and folds": (
        "train_images/{}.jpg".format,
        "test_images/{}.jpg".format,
        {
            "train.csv": ("image_id,label,fold", lambda n: f"{n},{n % 2},{n // 2 % 3 + 1}", TRAIN),
            "test.csv": ("image_id", str, TEST),
            "sample_submission.csv": ("image_id,ai_probability", "{},0.5".format, TEST),
        },
    ),
    "an index column, and paths": (
        "train_data/a{}.jpg".format,
        "test_data_v2/b{}.jpg".format,
        {
            "train.csv": (",file_name,label", lambda n: f"{n},train_data/a{n}.jpg,{n % 2}", TRAIN),
            "test.csv": ("id", "test_data_v2/b{}.jpg".format, TEST),
            "sample_submission.csv": ("id,label", "test_data_v2/b{}.jpg,0".format, TEST),
        },
    ),
    "a column for each breed": (
        "train/{}.jpg".format,
        "test/{}.jpg".format,
        {
            "labels.csv": ("id,breed", lambda n: f"{n},{NAMES[n % 3]}", TRAIN),
            "sample_submission.csv": ("id,pug,akita,collie", "{},0.33,0.33,0.33".format, TEST),
        },
        3,
    ),
    "one-hot labels, and one folder": (
        "images/Train_{}.jpg".format,
        "images/Test_{}.jpg".format,
        {
            "train.csv": (
                "image_id,pug,akita,collie",
                lambda n: f"Train_{n}," + ["1,0,0", "0,1,0", "0,0,1"][n % 3],
                TRAIN,
            ),
            "test.csv": ("image_id", "Test_{}".format, TEST),
            "sample_submission.csv": ("image_id,pug,akita,collie", "Test_{},0.25,0.25,0.25".format, TEST),
        },
        3,
    ),
    "metadata beside the target": (
        "jpeg/train/ISIC_{}.jpg".format,
        "jpeg/test/ISIC_9{}0.jpg".format,
        {
            "train.csv": ("image_name,patient_id,sex,diagnosis,target", lambda n: f"ISIC_{n},IP_{n},,x,{n % 2}", TRAIN),
            "test.csv": ("image_name,patient_id,sex", "ISIC_9{}0,IP_0,male".format, TEST),
            "sample_submission.csv": ("image_name,target", "ISIC_9{}0,0".format, TEST),
        },
    ),
    "a list of drivers": (
        lambda n: f"imgs/train/c{n % 3}/img_{n}.jpg",
        "imgs/test/img_9{}0.jpg".format,
        {
            "driver_imgs_list.csv": ("subject,classname,img", lambda n: f"p{n // 4},c{n % 3},img_{n}.jpg", TRAIN),
            "sample_submission.csv": ("img,c0,c1,c2", "img_9{}0.jpg,0.1,0.1,0.1".format, TEST),
        },
        3,
    ),
    "class folders, and names to submit": (
        lambda n: f"train/{NAMES[n % 3]}/{n}.png",
        "test/t{}.png".format,
        {"sample_submission.csv": ("file,species", "t{}.png,pug".format, TEST)},
        3,
    ),
    "numbered files, and labels to submit": (
        "train/train/{}.png".format,
        "test/test/{}.png".format,
        {
            "trainLabels.csv": ("id,label", lambda n: f"{n},{NAMES[n % 3]}", TRAIN),
            "sampleSubmission.csv": ("id,label", "{},pug".format, TEST),
        },
        3,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_labels_and_its_test_rows(layout, tmp_path):
    train, test, _, *classes = LAYOUTS[layout]
    task, table = tasks.recipe("attribution", "demo", {"metric": "f1" if "submit" in layout else "auc"}).training_data(
        write(tmp_path / "data", *LAYOUTS[layout]), tmp_path / "cache"
    )
    targets = table.set_index("path")["target"][[str(tmp_path / "data" / train(n)) for n in range(TRAIN)]]
    assert len(table) == TRAIN
    assert targets.tolist() == targets.tolist()[: max(classes, default=2)] * (TRAIN // len(task.classes))
    inputs, sample = facetell.find_test_data(tmp_path)
    items = find_items([inputs], task.accepts, task.listed, LeftOut())
    rows = task.submission_rows(items, sample, LeftOut())
    assert [item.path for _, item in rows.items] == [tmp_path / "data" / test(n) for n in range(TEST)]
    assert len(rows.cells(task.answer(np.zeros(len(task.classes))))) == len(rows.columns) - 1


@pytest.mark.parametrize(("number", "metric"), [(0, "auc"), (1, "f1"), (2, "log_loss")])
def test_a_submission_holds_what_the_metric_scores(number, metric, tmp_path):
    layout = list(LAYOUTS.values())[number]
    data = write(tmp_path / "input/data", *layout)
    run = facetell.train(
        "attribution", data, tmp_path / "run", recipe="demo", folds=[0], metric=metric, settings={"epochs": 8}
    )
    assert f"held_out_{metric}" in pd.read_csv(run.folder / "log.csv")
    validation = facetell.validate(run, repeats=1, each_op=False, workers=1)
    assert validation.scores.columns[0] == metric
    assert (run.reopened().calibration.label_threshold is not None) == (metric == "f1")
    inputs, sample = facetell.find_test_data(tmp_path / "input")
    facetell.submit(
        inputs, facetell.bundle(run, tmp_path / "bundle", pythons=()).folder, tmp_path / "out.csv", sample=sample
    )
    written, model = pd.read_csv(tmp_path / "out.csv"), facetell.load(run)
    answers = [model.predict(data / layout[1](n)) for n in range(TEST)]
    assert list(written) == list(pd.read_csv(sample))
    expected = [
        [
            [own.probabilities["1"]]
            if number == 0
            else [int(own.label)]
            if number == 1
            else [own.probabilities[name] for name in NAMES]
        ]
        for own in answers
    ]
    assert written.iloc[:, 1:].to_numpy() == pytest.approx(np.array(expected)[:, 0], abs=1e-5)
    if number == 0:
        assert pd.read_csv(run.folder / "folds.csv").sort_values("id")["fold"].tolist() == [
            n // 2 % 3 for n in range(TRAIN)
        ]
    if number == 1:
        described = json.loads((run.folder / "run.json").read_text())
        described["settings"] |= {"metric": None, "submits": None}
        (run.folder / "run.json").write_text(json.dumps(described))
        with pytest.raises(FacetellError, match="cannot tell whether label is to hold labels or probabilities"):
            facetell.bundle(run, tmp_path / "bundle", pythons=())


@pytest.mark.parametrize(
    ("classes", "metric", "sample", "expected"),
    [
        ("0,1", None, {"p": {"0.5"}}, [1]),
        ("0,1", "auc", {"p": {"0"}}, [1]),
        ("0,1", "accuracy", {"p": {"0"}}, []),
        ("0,1", "accuracy", {"p": {"0.5"}}, "holds probabilities"),
        ("cat,dog", "auc", {"p": {"cat"}}, "holds labels"),
        ("cat,dog", "auc", {"p": {"0"}}, "that of cat or of dog"),
        ("cat,dog", "auc", {"is_cat": {"0"}}, [0]),
        ("FAKE,REAL", "log_loss", None, [0]),
        ("0,1,2", None, {"class_2": {"0"}, "class_0": {"0"}, "class_1": {"0"}}, [2, 0, 1]),
        ("0,1,2", "auc", {"p": {"0.5"}}, "has 3 classes"),
        ("a,b,c", None, {"a": {"0"}, "b": {"0"}}, "not the run's classes"),
    ],
)
def test_the_sample_and_the_metric_decide_the_form(classes, metric, sample, expected):
    task = tasks.recipe("attribution", "demo", {"classes": classes, "metric": metric})
    if isinstance(expected, str):
        with pytest.raises(FacetellError, match=expected):
            choose_form(task, sample, "sample.csv")
    else:
        assert list(choose_form(task, sample, "sample.csv").classes) == expected


def test_a_doubtful_table_asks_for_the_option_that_settles_it(tmp_path):
    tables = {"train.csv": ("name;colour;size", lambda n: f"{n};{n % 2};big", TRAIN)}
    data = write(tmp_path / "data", "train/{}.png".format, "test/{}.png".format, tables)
    with pytest.raises(FacetellError, match=r"which of colour, size holds the labels.*--set label_column"):
        tasks.recipe("attribution", "demo").training_data(data, tmp_path / "cache")
    task, _ = tasks.recipe("attribution", "demo", {"label_column": "Colour"}).training_data(data, tmp_path / "cache")
    assert task.classes == ("0", "1")


@given(seed=st.integers(0, 999), classes=st.integers(2, 4))
def test_the_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    targets, weights = np.arange(40) % classes, rng.integers(1, 4, 40).astype(float)
    chances = rng.integers(1, 5, (40, classes))  # with ties
    chances = chances / chances.sum(axis=1, keepdims=True)
    labels, average = decided(chances, None), "binary" if classes == 2 else "macro"
    truth, ranked = (targets, chances[:, 1]) if classes == 2 else (np.eye(classes)[targets], chances)
    expected = {
        "log_loss": metrics.log_loss(targets, chances, sample_weight=weights),
        "auc": metrics.roc_auc_score(truth, ranked, sample_weight=weights),
        "average_precision": metrics.average_precision_score(truth, ranked, sample_weight=weights),
        "accuracy": metrics.accuracy_score(targets, labels, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, labels, sample_weight=weights),
        "f1": metrics.f1_score(targets, labels, sample_weight=weights, average=average),
    }
    assert {name: own.weighted(targets, chances, labels)(weights) for name, own in METRICS.items()} == pytest.approx(
        expected
    )
    own = facetell.Metric("own", metrics.accuracy_score, "labels")
    assert own.weighted(targets, chances, labels)(weights) == pytest.approx(expected["accuracy"])
