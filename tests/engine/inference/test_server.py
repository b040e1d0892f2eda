"""The model process, with torch on the CPU in place of a GPU."""

import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pytest

from facetell.engine.inference import server
from facetell.engine.inference.submit import submit
from facetell.engine.task import Views
from tests import toy

LEVELS = [10, 60, 200, 250]
TROUBLE = 60


def troubled(run, faults, marks):
    """A run whose torch network fails on one gray level, with one fault after another. With none, it cannot start."""

    def check(_, inputs):
        import torch

        if (inputs[0] == TROUBLE).all(dim=(1, 2, 3)).any() and (turn := len(list(marks.iterdir()))) < len(faults):
            fault = faults[turn]
            (marks / str(os.getpid())).touch()
            time.sleep(1000 * (fault == "hang"))
            if fault == "memory":
                raise torch.OutOfMemoryError("out of memory")
            os.kill(os.getpid(), signal.SIGKILL)

    @dataclass(frozen=True, kw_only=True)
    class Troubled(toy.Toy):
        def network(self, *, fresh):
            if not faults:
                raise RuntimeError("no such encoder")
            network = toy.Toy.network(self, fresh=fresh)
            network.register_forward_pre_hook(check)
            return network

        def viewer(self, folder):
            plain = toy.Toy.viewer(self, Path(folder))
            return lambda item: Views(plain(item).pixels, {"has_torch": "torch" in sys.modules})

    marks.mkdir()
    return replace(run, task=Troubled())


@pytest.mark.parametrize(
    ("faults", "said"),
    [(["killed"], "starts again"), (["hang", "memory", "killed"], "EVERY MODEL"), ([], "FALLS BACK")],
)
def test_every_file_is_answered_whatever_befalls_it(faults, said, toy_run, tmp_path, monkeypatch, caplog, capfd):
    monkeypatch.setattr(server, "HANG", 4)
    items, run = toy.write_items(tmp_path / "items", LEVELS), troubled(toy_run, faults, tmp_path / "marks")
    table, expected = submit([run], [items], runtime="torch", timeout=3).table(), submit([toy_run], [items]).table()
    assert table["light"].tolist() == pytest.approx(expected["light"].tolist(), abs=1e-5)
    assert not table["has_torch"].any()
    assert len(list((tmp_path / "marks").iterdir())) == len(faults)
    assert said in caplog.text + capfd.readouterr().err


def test_requests_that_wait_together_are_taken_together_and_a_dead_worker_is_dropped():
    theirs, ours = zip(*(Pipe() for _ in range(3)), strict=True)
    for worker in theirs[:2]:
        worker.send(("model", np.zeros(2)))
    theirs[2].close()
    connections = list(ours)
    assert {asker for asker, _ in server._requests(connections)["model"]} == set(connections) == set(ours[:2])
