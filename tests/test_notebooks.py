"""Execute every notebook as committed, and check what it wrote."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import facetell
from facetell.tasks.keypoints.annotations import read_listed

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("kernel/*.ipynb")])
EXECUTED = set()
# Python imports this at start-up, in the kernel and in each of its workers.
NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "127.0.0.1", "localhost"):
        raise SystemExit(f"looked up {arguments[0]}")

sys.addaudithook(refuse)
"""


def execute(notebook, folder, **environment):
    """The outputs of all its cells."""
    (folder / "sitecustomize.py").write_text(NO_NETWORK)
    EXECUTED.add(notebook.name)
    copy = shutil.copy(notebook, folder)
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "notebook", "--inplace", copy]
    subprocess.run(command, check=True, env=os.environ | environment | {"PYTHONPATH": str(folder)})
    return [output for cell in json.loads(Path(copy).read_text())["cells"] for output in cell.get("outputs", [])]


def pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    assert pictures(execute(ROOT / "notebooks/deepfake_train.ipynb", folder)) == 3
    return folder / "work/demo"


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_thin_and_clean(notebook):
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            tree = ast.parse("".join(line for line in cell["source"] if not line.startswith("%")))
            assert not any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in ast.walk(tree))


def run_kernel(work, folder):
    root = folder / "input"
    made = facetell.bundle(work / "run", root / "datasets/someone/bundle", pythons=())
    shutil.copytree(work / "data", root / "competitions/demo")
    outputs = execute(made.kernel_folder / "submission.ipynb", folder, FACETELL_INPUT_ROOT=str(root))
    assert "Traceback" not in json.dumps(outputs)
    return json.dumps(outputs), pd.read_csv(folder / "submission.csv")


def test_the_kernel_gives_the_checkouts_answers_and_the_demo_model_has_learned(work, tmp_path):
    data, (outputs, submission) = work / "data", run_kernel(work, tmp_path)
    assert "40 ok" in outputs
    assert submission["filename"].tolist() == pd.read_csv(data / "sample_submission.csv")["filename"].tolist()
    assert roc_auc_score(pd.read_csv(data / "test_labels.csv")["label"], submission["label"]) > 0.9
    model = facetell.load(work / "run")
    for row in range(-4, 0):  # by then the budget has measured the pace, and gives the most effort
        expected = model.predict(
            data / "test_videos" / submission["filename"].iloc[row], frames=2 * model.runs[0].task.frames
        )
        assert submission["label"].iloc[row] == pytest.approx(expected.probability, abs=1e-3)


def test_the_validation_notebook(work):
    assert pictures(execute(ROOT / "notebooks/deepfake_validate.ipynb", work.parents[1])) == 6
    scores = pd.read_csv(work / "run/validation/scores.csv", index_col="condition")
    assert {"clean", "mixed", "jpeg", "reencode", "4 frames"} <= set(scores.index)
    assert scores.loc["clean", "auc"] > scores.loc["mixed", "auc"]


def test_attribution_from_training_to_the_kernel(tmp_path):
    assert pictures(execute(ROOT / "notebooks/attribution_train.ipynb", tmp_path)) == 2
    assert pictures(execute(ROOT / "notebooks/attribution_validate.ipynb", tmp_path)) == 4
    work = tmp_path / "work/attribution-demo"
    outputs, submission = run_kernel(work, tmp_path)
    truth = pd.read_csv(work / "data/test_labels.csv")
    assert "60 ok" in outputs
    assert submission["ID"].tolist() == truth["ID"].tolist()
    assert (submission["TARGET"] == truth["y"]).mean() > 0.8


def test_keypoints_from_training_to_the_kernel(tmp_path):
    assert pictures(execute(ROOT / "notebooks/keypoints_train.ipynb", tmp_path)) == 4
    assert pictures(execute(ROOT / "notebooks/keypoints_validate.ipynb", tmp_path)) == 4
    work = tmp_path / "work/keypoints-demo"
    outputs, submission = run_kernel(work, tmp_path)
    truth = np.ravel([face.points for face in read_listed(work / "data/answers.xml")])
    assert "20 ok" in outputs
    assert submission["Id"].tolist() == list(range(len(truth)))
    assert np.abs(submission["Predicted"] - truth).mean() < 1.5


def test_a_competition_from_an_own_module_to_a_bundle(tmp_path):
    assert pictures(execute(ROOT / "notebooks/competition.ipynb", tmp_path)) == 1
    work = tmp_path / "work/competition-demo"
    scores = pd.read_csv(work / "blend/validation/scores.csv").query("condition == 'clean'").set_index("model")
    assert list(scores.index) == ["first", "own", "tuned", "ensemble", "blend"]
    summary = facetell.submit(work / "data/test.csv", work / "bundle", None)
    assert (summary.table()["TARGET"].astype(int) == pd.read_csv(work / "data/test_labels.csv")["y"]).mean() > 0.8


def test_a_training_kernels_output_serves_the_submission_kernel(tmp_path):
    root, working = tmp_path / "input", tmp_path / "working"
    made = facetell.training_bundle(
        "attribution", root / "datasets/someone/training", recipe="demo", settings={"epochs": 2}, pythons=()
    )
    working.mkdir()
    notebook = shutil.move(made.kernel_folder, tmp_path) / Path("training.ipynb")
    facetell.demo_data("attribution", out=root / "competitions/demo")
    execute(notebook, working, FACETELL_INPUT_ROOT=str(root), FACETELL_METRIC="accuracy")
    shutil.copytree(working, root / "notebooks/someone/training")
    outputs = execute(working / "bundle-kernel/submission.ipynb", tmp_path, FACETELL_INPUT_ROOT=str(root))
    assert "60 ok" in json.dumps(outputs)


def test_every_notebook_was_executed(request):
    if request.config.option.keyword or any("::" in argument for argument in request.config.args):
        pytest.skip("only some tests were chosen")
    assert {notebook.name for notebook in NOTEBOOKS} == EXECUTED
