"""Two ranks against one."""

import subprocess
import sys
from functools import partial
from zipfile import ZipFile

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import facetell
from facetell import ranks
from facetell.engine.parallel.launch import launch
from facetell.engine.run import Run
from tests import toy
from tests.conftest import TINY

# The second rank dies once, in the middle of training.
SCRIPT = """
import os, signal, sys
from itertools import count
from pathlib import Path

import facetell
from facetell import cli, ranks
from facetell.engine.training import loop, schedule
from tests import toy
from tests.conftest import TINY

folder, clips = map(Path, sys.argv[1:])
loop.CHECKPOINT_EVERY, calls, plain = 0, count(), schedule.advance

def mortal(*arguments):
    if ranks.rank() == 1 and next(calls) == 20 and not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return plain(*arguments)

schedule.advance = mortal
run = toy.train(folder, toy.FOR_RANKS, folds=[0])
facetell.submit(folder / "items", run, folder / "two.csv")
facetell.validate(run, out=folder / "two", ops=["brightness"], repeats=1, each_op=False, calibrate=False)
sys.argv[1:] = ["prepare", str(clips), f"--out={folder}/cache", "--recipe=demo"]
sys.argv += [f"--set={name}={value}" for name, value in TINY.items()]
cli.main()
"""


@pytest.fixture(scope="module")
def shared(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    toy.write_items(folder / "data", toy.LEVELS)
    toy.write_items(folder / "items", [10, 100, "words", 150, 250])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--max-restarts=1"]
    python = ["--no-python", sys.executable, "-c", SCRIPT]
    subprocess.run([*torchrun, *python, folder, clips], check=True, timeout=400)
    return folder


def test_training_survives_a_killed_rank_and_ends_on_the_same_weights(shared, tmp_path):
    assert (shared / "died").exists()
    alone = toy.train(tmp_path, toy.FOR_RANKS, folds=[0])
    one, two = (load_file(folder / "fold0-seed0.safetensors") for folder in (alone.folder, shared / "run"))
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)


def test_answers_and_scores_are_the_same_and_each_is_worked_out_once(shared):
    assert [len(path.read_text().split()) for path in (shared / "items").glob("*.reads")] == [1] * 5
    run = Run.open(shared / "run")
    assert facetell.submit(shared / "items", run, shared / "two.csv").reused == 4  # the unreadable one is tried again
    facetell.submit(shared / "items", run, shared / "one.csv")
    assert (shared / "one.csv").read_text() == (shared / "two.csv").read_text()
    facetell.validate(run, out=shared / "one", ops=["brightness"], repeats=1, each_op=False, calibrate=False)
    assert (shared / "one/predictions.csv").read_text() == (shared / "two/predictions.csv").read_text()


def test_the_cache_is_the_same(shared, trained):
    def contents(cache):
        entries = {path.name: ZipFile(path) for path in cache.rglob("*.zip")}
        return {(name, part): entry.read(part) for name, entry in entries.items() for part in entry.namelist()}

    assert len(contents(shared / "cache")) > 12 * TINY["cache_frames"]
    assert contents(shared / "cache") == contents(trained / "cache")
    pd.testing.assert_frame_equal(*(pd.read_json(folder / "cache/index.json") for folder in (shared, trained)))


def test_train_takes_several_processes_and_own_parts_from_python(tmp_path):
    data = facetell.demo_data("attribution", out=tmp_path / "data")
    options = {"recipe": "demo", "settings": {"epochs": 1, "batch_size": 3}, "folds": [0], "processes": 2}
    with pytest.raises(facetell.FacetellError, match="2 ranks share each batch"):
        facetell.train("attribution", data, tmp_path / "run", **options)

    def network(outputs):
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, outputs))

    def loss(outputs, targets):
        (tmp_path / f"loss{ranks.rank()}").touch()
        return nn.functional.cross_entropy(outputs, targets)

    options |= {"settings": {"epochs": 3}, "network": network, "loss": loss, "callbacks": [lambda *_: True]}
    run = facetell.train("attribution", data, tmp_path / "run", **options)
    assert (len(list(tmp_path.glob("loss?"))), len(pd.read_csv(run.folder / "log.csv"))) == (2, 1)
    assert facetell.load(run).predict(next(data.glob("Data/Test/*"))).label in run.task.classes


def test_ranks_started_from_python_meet_and_one_error_stops_them_all():
    def work(failing):
        from facetell import FacetellError, ranks

        everyone = ranks.gathered(ranks.rank())
        if ranks.rank() == failing:
            raise FacetellError("its own trouble")
        return ranks.gathered(everyone)

    assert launch(partial(work, None), 2) == [[0, 1], [0, 1]]
    with pytest.raises(facetell.FacetellError, match=r"its own trouble|rank 0"):
        launch(partial(work, 1), 2)
