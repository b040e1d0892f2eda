"""Execute every notebook as committed, and check what it wrote."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import facetell

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("kernel/*.ipynb")])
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
def test_notebooks_are_thin_clean_and_executed_here(notebook):
    assert notebook.name in Path(__file__).read_text()
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            tree = ast.parse("".join(line for line in cell["source"] if not line.startswith("%")))
            assert not any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in ast.walk(tree))


def test_the_kernel_gives_the_checkouts_answers_and_the_demo_model_has_learned(work, tmp_path):
    root, data = tmp_path / "input", work / "data"
    made = facetell.bundle(work / "run", root / "datasets/someone/bundle", pythons=())
    shutil.copytree(data, root / "competitions/dfdc")
    outputs = execute(made.kernel_folder / "submission.ipynb", tmp_path, FACETELL_INPUT_ROOT=str(root))
    assert "40 ok" in json.dumps(outputs)
    submission = pd.read_csv(tmp_path / "submission.csv")
    assert submission["filename"].tolist() == pd.read_csv(data / "sample_submission.csv")["filename"].tolist()
    assert roc_auc_score(pd.read_csv(data / "test_labels.csv")["label"], submission["label"]) > 0.9
    model, frames = facetell.load(work / "run"), pd.read_csv(tmp_path / "submission.report.csv")["frames"]
    for row in range(4):
        expected = model.predict(data / "test_videos" / submission["filename"][row], frames=int(frames[row]))
        assert submission["label"][row] == pytest.approx(expected.probability, abs=1e-3)


def test_the_validation_notebook(work):
    assert pictures(execute(ROOT / "notebooks/deepfake_validate.ipynb", work.parents[1])) == 5
    scores = pd.read_csv(work / "run/validation/scores.csv", index_col="condition")
    assert {"clean", "mixed", "jpeg", "reencode", "4 frames"} <= set(scores.index)
    assert scores.loc["clean", "log_loss"] < scores.loc["mixed", "log_loss"]
