import json
import subprocess
import sys

import pytest

import facetell
from facetell.machine import gpu_count
from tests.conftest import TINY

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpu_count(), reason="no GPU")]


def test_the_check_passes_on_cuda():
    report = facetell.check()
    assert report.passed, report
    assert {"train on cuda", "predict in cuda"} <= {outcome.name for outcome in report.outcomes}


def test_the_model_process_gives_the_cpus_answers(trained, clips, tmp_path):
    answers = []
    for runtime in ("onnx", "cuda"):
        arguments = [clips / "test_videos", "--run", trained, "--runtime", runtime, "--out", tmp_path / "out.json"]
        done = subprocess.run([sys.executable, "-m", "facetell", "predict", *arguments], capture_output=True, text=True)
        assert done.returncode == 0 and "FALLS BACK" not in done.stderr, done.stderr
        answers.append([row["probability"] for row in json.loads((tmp_path / "out.json").read_text())])
    assert answers[1] == pytest.approx(answers[0], abs=0.02)


def test_training_gives_the_memory_back(trained, tmp_path):
    import torch

    settings = TINY | {"encoder": "resnet18", "epochs": 1}
    facetell.train("deepfake", trained / "cache", tmp_path, recipe="demo", settings=settings, folds=[0], processes=1)
    assert torch.cuda.memory_allocated() < torch.cuda.max_memory_allocated() / 2
