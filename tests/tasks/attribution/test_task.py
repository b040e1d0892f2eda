import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from scipy.optimize import linear_sum_assignment

import facetell
from facetell import tasks
from facetell.engine.inference.predictor import Predictor
from facetell.engine.run import Run
from facetell.engine.training.batches import Samples
from facetell.tasks.attribution.balance import balance
from facetell.tasks.attribution.demo import make_data
from facetell.tasks.attribution.inference import view_picture
from facetell.tasks.attribution.pseudo_labels import Pool, _pseudo_labelled, aligned, unseen_pictures

TASK = tasks.recipe("attribution", "demo", {"classes": "a,b,c", "labels": "0,1,2"})


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generators")
    make_data(folder, train_scenes=12, test_scenes=3)
    return folder


@pytest.fixture(scope="module")
def staged(data, tmp_path_factory):
    """A run of two stages and two folds, and the rows that each of its models trained on."""
    seen = []

    def recording(task, rows, **options):
        seen.extend([rows] * options["augment"])
        return Samples(task, rows, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("facetell.engine.training.trainer.Samples", recording)
        patch.setitem(TASK.recipes, "wider", TASK.recipes["demo"] | {"size": 56})
        options = {
            "settings": {"folds": 2, "epochs": 8, "align": False},
            "unlabelled": data / "test.csv",
            "thresholds": [0.32],
            "final_recipe": "wider",
        }
        folder = tmp_path_factory.mktemp("staged")
        run = facetell.train("attribution", data, folder, recipe="demo", **options)
        assert facetell.train("attribution", data, folder, recipe="demo", **options) == run
    return run, seen


def test_each_student_learns_what_its_own_folds_teacher_was_sure_of(staged, data):
    run, seen = staged
    teacher = Run.open(run.folder / "stage1")
    assert [(each.recipe, each.task.size) for each in (teacher, run)] == [("demo", 48), ("wider", 56)]
    assert len(seen) == 4
    for member, labelled, both in zip(teacher.members, seen[:2], seen[2:], strict=True):
        alone = Predictor([replace(teacher, members=(member,))], "onnx", 1)
        answers = {str(path): alone.predict(path) for path in (data / "Data/Test").iterdir()}
        sure = {path: answer.index for path, answer in answers.items() if max(answer.probabilities.values()) >= 0.32}
        assert sure
        assert dict(both.loc[both["pseudo"], ["path", "target"]].to_numpy().tolist()) == sure
        assert both.loc[~both["pseudo"], "id"].tolist() == labelled["id"].tolist()
        assert len(pd.read_csv(run.folder / f"pseudo-labels-fold{member.fold}.csv")) == len(sure)


def test_aligning_undoes_a_lean_towards_one_class():
    true = np.tile(0.97 * np.eye(3) + 0.01, (20, 1))
    leaning = true * (1, 1, 5000)
    leaning /= leaning.sum(axis=1, keepdims=True)
    assert (leaning[:, 2] > 0.9).all()
    assert aligned(leaning, np.full(3, 1 / 3)) == pytest.approx(true, abs=0.02)


def test_a_teacher_that_sees_one_class_everywhere_passes_nothing_on(staged, data, tmp_path):
    teacher = Run.open(shutil.copytree(staged[0].folder / "stage1", tmp_path / "teacher"))
    sure = Path(staged[1][2].query("pseudo").nlargest(1, "probability")["path"].item())
    (tmp_path / "pool").mkdir()
    for number in range(4):
        shutil.copy(sure, tmp_path / f"pool/{number}.png")
    teachers = (replace(teacher, task=replace(teacher.task, align=align)) for align in (False, True))
    assert [len(_pseudo_labelled(each, Pool(tmp_path / "pool"), 0.32, tmp_path, 0)) for each in teachers] == [4, 0]


def test_a_pseudo_labelled_picture_is_not_augmented(staged):
    run, seen = staged
    rows = seen[2].groupby("pseudo").head(1)
    samples = Samples(replace(run.task, crops=0), rows, augment=True)
    kinds = [len({samples[row, epoch]["pixels"].tobytes() for epoch in range(8)}) for row in (0, 1)]
    assert kinds[0] > 2
    assert kinds[1] == 1


def test_a_submission_has_the_datas_labels_probabilities_and_a_fallback(staged, data, tmp_path):
    listing = pd.read_csv(data / "test.csv").assign(path=lambda rows: f"{data}/" + rows["path"])
    (tmp_path / "bad.png").write_text("not a picture")
    listing.loc[0, "path"] = "bad.png"
    listing.to_csv(tmp_path / "test.csv", index=False)
    options = {"sample": data / "sample_submission.csv", "balanced": True}
    summary = facetell.submit(tmp_path / "test.csv", staged[0], tmp_path / "out.csv", **options)
    submission, chances = (pd.read_csv(tmp_path / name) for name in ("out.csv", "out.probabilities.csv"))
    assert submission["ID"].tolist() == chances["id"].tolist() == listing["ID"].tolist()
    assert submission["TARGET"].value_counts().to_dict() == dict.fromkeys(range(4), 3)
    assert chances.iloc[0, 1:].tolist() == [0.25] * 4
    answer = facetell.load(staged[0]).predict(listing["path"][1])
    assert chances.loc[1, f"p_{answer.label}"] == pytest.approx(max(answer.probabilities.values()), abs=1e-5)
    assert all(text in summary.text() for text in ("not a picture", "striped", "can only choose among"))


@example(seed=0, each=400, extra=0)
@given(seed=st.integers(0, 1000), each=st.integers(1, 8), extra=st.integers(0, 2))
def test_a_balanced_assignment_is_even_and_the_likeliest(seed, each, extra):
    scores = np.random.default_rng(seed).normal(size=(3 * each + extra, 3)) + np.array([2, 0, 0])
    chosen = np.array([answer.index for answer in balance([TASK.answer(score) for score in scores])])
    assert np.ptp(np.bincount(chosen, minlength=3)) == bool(extra)
    if not extra:
        best = linear_sum_assignment(np.repeat(scores, each, axis=1), maximize=True)[1] // each
        assert chosen.tolist() == best.tolist()


@given(width=st.integers(1, 200), height=st.integers(1, 200), crops=st.integers(0, 10))
def test_any_picture_has_its_views_and_their_mirrors(width, height, crops):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    task = tasks.recipe("attribution", settings={"size": 32, "crops": crops})
    direct, mirrored = view_picture(task, rgb).pixels.reshape(2, 1 + crops, 32, 32, 3)
    assert np.array_equal(direct[:, :, ::-1], mirrored)
    if min(width, height) >= 32:
        assert all(crop[5].tobytes() in rgb.tobytes() for crop in direct[1:])


@pytest.mark.parametrize("alphas", [{"mixup": 0}, {"cutmix": 0}])
def test_mixing_moves_labels_with_pixels_and_spares_pseudo_labelled_pictures(alphas):
    """A network that reads each class's share off the colours is then as good as a network can be."""
    targets = torch.arange(6) % 3
    pixels = (255 * torch.eye(3, dtype=torch.uint8))[targets][:, None, None, None].repeat(1, 2, 32, 32, 1)
    batch, shares = {"pixels": pixels, "target": targets, "mixable": torch.arange(6) < 4}, []

    def network(views):
        shares.append(views.mean(dim=(1, 2)) / 255)
        return (shares[-1] + 1e-9).log()

    torch.manual_seed(1)
    loss = replace(TASK, mix=1, label_smoothing=0, **{"mixup": 5.0, "cutmix": 5.0} | alphas).loss(network, batch)[
        "loss"
    ]
    assert (shares[0][:8].max(dim=1).values < 1).sum() >= 6
    assert (shares[0][8:].max(dim=1).values == 1).all()
    assert loss.item() == pytest.approx(torch.special.entr(shares[0]).sum(dim=1).mean().item(), abs=1e-4)


def test_labelled_pictures_are_known_by_their_content(staged, data, tmp_path):
    labelled, copies = pd.read_csv(data / "training.csv"), tmp_path / "copies"
    for row in labelled.head(8).itertuples():
        (copies / str(row.y)).mkdir(parents=True, exist_ok=True)
        Image.open(data / row.path).resize((80, 80)).save(copies / f"{row.y}/{row.ID}.jpg", quality=80)
    task, table = tasks.recipe("attribution", "demo").training_data(data, tmp_path / "cache")
    assert len(unseen_pictures(task, copies, table, tmp_path / "cache").leaks) == 8

    run = shutil.copytree(staged[0].folder, tmp_path / "run")
    (run / "folds.csv").write_text((run / "folds.csv").read_text().replace(str(data), "/moved"))
    with pytest.raises(facetell.FacetellError, match=r"data leak: .* 8 of the 8 files"):
        facetell.validate(run, data=copies)


def test_a_picture_unlike_the_training_data_is_none_of_the_generators(data, tmp_path):
    run = facetell.train("attribution", data, tmp_path / "run", recipe="demo", settings={"folds": 2}, folds=[0])
    own = [Path(path) for path in pd.read_csv(run.folder / "folds.csv")["path"]]
    assert "uncalibrated" in facetell.load(run).predict(own[0]).reason
    facetell.validate(run, repeats=1, each_op=False, workers=1)
    model = facetell.load(run)
    assert np.mean([answer.verdict == answer.label for answer in map(model.predict, own)]) > 0.8
    stranger = model.predict(np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8))
    assert (stranger.verdict, stranger.reason[:24]) == ("inconclusive", "none of these generators")
    assert stranger.label in model.runs[0].task.classes
