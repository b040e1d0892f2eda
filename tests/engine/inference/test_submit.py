import csv
import math
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import facetell
from facetell import FacetellError
from facetell.engine.inference.submit import submit
from facetell.engine.parallel import workers
from facetell.engine.run import Run
from facetell.engine.task import Effort
from tests import toy

FEWER = Effort(5, 1.0, 2)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def reads(folder):
    return [len(path.read_text().split()) for path in sorted(folder.glob("*.reads"))]


def test_a_bad_file_costs_that_file_alone(toy_run, tmp_path):
    good = [10, 100, 150, 250]
    submit([toy_run], [toy.write_items(tmp_path / "good", good)], out=tmp_path / "good.csv")
    items = toy.write_items(tmp_path / "mixed", ["hang", 10, "SIGSEGV", 100, "SIGKILL", "memory", 150, "words", 250])
    table = submit([toy_run], [items], out=tmp_path / "mixed.csv", timeout=3).table()
    answered = table["status"] == "ok"
    assert table.loc[answered, "light"].tolist() == [float(row[1]) for row in rows(tmp_path / "good.csv")[1:]]
    assert table.loc[~answered, ["light", "status", "reason"]].to_numpy().tolist() == [
        [0.5, "timeout", "no answer within 3 s"],
        [0.5, "crashed", "the worker died of SIGSEGV"],
        [0.5, "crashed", "the worker died of SIGKILL"],
        [0.5, "crashed", "MemoryError"],
        [0.5, "unreadable", "not a number"],
    ]
    assert [row[1] for row in rows(tmp_path / "mixed.report.csv")[1:]] == table["status"].tolist()


def test_a_killed_submission_is_valid_and_resumes(toy_run, tmp_path):
    items, out = toy.write_items(tmp_path / "items", [10, 20, 30, "hang", 250]), tmp_path / "out.csv"
    code = (
        "import sys; from pathlib import Path; from tests import toy\n"
        "from facetell.engine.inference.submit import Run, submit\n"
        "run, items, out = map(Path, sys.argv[1:]); submit([Run.open(run)], [items], out=out, workers=1)"
    )
    process = subprocess.Popen([sys.executable, "-c", code, toy_run.folder, items, out])
    while not (items / "003.reads").exists() or not (items / "003.reads").read_text():
        assert process.poll() is None
        time.sleep(0.05)
    worker = psutil.Process(int((items / "003.reads").read_text()))
    process.kill()
    process.wait()
    assert [len(row) for row in rows(out)] == [2] * 6
    with suppress(psutil.NoSuchProcess):
        for _ in range(200):
            if worker.status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.05)
        else:
            pytest.fail("the worker outlived its parent")

    (items / "003.txt").write_text("40")
    summary = submit([toy_run], [items], out=out)
    assert (summary.reused, reads(items)) == (3, [1, 1, 1, 2, 1])
    assert set(summary.table()["status"]) == {"ok"}


def test_answers_are_not_reused_after_a_change(toy_run, tmp_path):
    items, out = toy.write_items(tmp_path / "items", [10, 250]), tmp_path / "out.csv"
    assert submit([toy_run], [items], out=out).reused == 0
    with (tmp_path / ".out.csv.journal").open("a") as journal:
        journal.write('["torn", {"sta')
    assert submit([toy_run], [items], out=out).reused == 2
    (items / "000.txt").write_text("240")
    assert submit([toy_run], [items], out=out).reused == 1
    assert float(rows(out)[1][1]) > 0.9
    assert submit([toy_run], [items], out=out, effort=FEWER).reused == 0
    assert submit([toy_run.calibrated(0.5)], [items], out=out, effort=FEWER).reused == 0
    other_weights = toy.train(tmp_path / "other", folds=[0], seeds=[7]).calibrated(0.5)
    assert submit([other_weights], [items], out=out, effort=FEWER).reused == 0


def test_spare_time_buys_more_frames_but_is_not_reused_without_a_budget(toy_run, tmp_path):
    items, out = toy.write_items(tmp_path / "items", range(0, 250, 50)), tmp_path / "out.csv"
    table = submit([toy_run], [items], out=out, deadline=time.monotonic() + 3600).table()
    assert table[["frames", "models"]].drop_duplicates().to_numpy().tolist() == [[60, 2]]
    assert set(submit([toy_run], [items], out=out).table()["frames"]) == {30}


def test_a_budget_that_is_gone_leaves_a_valid_file_and_an_error(toy_run, tmp_path):
    with pytest.raises(FacetellError, match="the budget ran out"):
        submit([toy_run], [toy.write_items(tmp_path / "items", [10])], out=tmp_path / "out.csv", deadline=0)
    assert rows(tmp_path / "out.csv") == [["id", "light"], ["000.txt", "0.5"]]


def test_a_broken_set_up_is_loud(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", ["words"])
    with pytest.raises(FacetellError, match=r"no file got an answer\. 000\.txt: not a number"):
        submit([toy_run], [items])
    (tmp_path / "none").mkdir()
    with pytest.raises(FacetellError, match="no input file"):
        submit([toy_run], [tmp_path / "none"])
    run = Run.open(shutil.copytree(toy_run.folder, tmp_path / "run"))
    run.members[0].reference[0] += 1
    with pytest.raises(FacetellError, match="changed the numbers"):
        submit([run], [items])
    weights = run.folder / run.members[1].weights
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(FacetellError, match=r"fold1-seed0\.safetensors: damaged"):
        submit([run], [items], out=tmp_path / "out.csv")
    weights.unlink()
    with pytest.raises(FacetellError, match="missing"):
        submit([run], [items], out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_the_sample_sets_rows_order_and_columns(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", [10, 250, 100])
    (items / "=sum(1).txt").write_text("250")
    (tmp_path / "sample.csv").write_text("Score,Name\n0,001\n0,absent\n0,000.TXT\n0,=sum(1).txt\n")
    submit([toy_run], [items], out=tmp_path / "out.csv", sample=tmp_path / "sample.csv")
    header, *written = rows(tmp_path / "out.csv")
    assert header == ["Score", "Name"]
    assert [(round(float(score), 1), name) for score, name in written] == [
        (1, "001"),
        (0.5, "absent"),
        (0, "000.TXT"),
        (1, "=sum(1).txt"),
    ]
    report = rows(tmp_path / "out.report.csv")
    assert (report[2][1], report[4][0]) == ("missing", "'=sum(1).txt")
    with pytest.raises(FacetellError, match="a file of its own"):
        submit([toy_run], [items], out=tmp_path / "sample.csv", sample=tmp_path / "sample.csv")


def test_workers_are_recycled(toy_run, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "RECYCLE_AFTER", 2)
    items = toy.write_items(tmp_path / "items", [10] * 5)
    submit([toy_run], [items], workers=1)
    assert len({path.read_text() for path in items.glob("*.reads")}) == 3


def test_workers_are_spread_over_every_gpu(monkeypatch):
    def start(threads):
        import os

        return lambda job: os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setattr(workers, "gpu_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with workers.Workers(start, jobs=2, count=2, gpus=True) as pool:
        while pool.idle < 2:
            pool.collect()
        assert {outcome.value for outcome in pool.map([1, 2], math.inf)} == {"3", "5"}


def test_a_command_that_fails_leaves_the_earlier_answers(toy_run, tmp_path):
    items, listing, out = toy.write_items(tmp_path / "items", [10, 250]), tmp_path / "test.csv", tmp_path / "out.csv"
    listing.write_text("path\nitems/000.txt\nitems/001.txt\n")
    submit([toy_run], [listing], out=out)
    before = rows(out), rows(tmp_path / "out.report.csv")
    for options in ({"workers": 0}, {"deadline": 0, "effort": FEWER}):
        with pytest.raises(FacetellError):
            submit([toy_run], [listing], out=out, **options)
    items.rename(tmp_path / ".away")
    with pytest.raises(FacetellError, match="no file got an answer"):
        submit([toy_run], [listing], out=out)
    assert (rows(out), rows(tmp_path / "out.report.csv")) == before
    (tmp_path / ".away").rename(items)
    assert submit([toy_run], [listing], out=out).reused == 2


def test_a_file_that_could_not_be_read_is_tried_again(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", [10, "words"])
    for _ in range(2):
        submit([toy_run], [items], out=tmp_path / "out.csv")
    assert reads(items) == [1, 2]


def test_a_budget_counts_from_the_call(toy_run, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 0.0)
    summary = facetell.submit(toy.write_items(tmp_path / "items", [10]), toy_run, None, budget="30m")
    assert summary.table()["status"].tolist() == ["ok"]


def test_an_unforeseen_error_shows_its_traceback_once(toy_run, tmp_path, caplog):
    submit([toy_run], [toy.write_items(tmp_path / "items", ["memory", "memory", 10])])
    assert caplog.text.count("raise MemoryError") == 1


def test_torch_answers_in_a_forked_pool(toy_run, tmp_path):
    script = """
import multiprocessing, sys, torch, facetell
from pathlib import Path
from facetell.engine.run import Run
from tests import toy

torch.set_num_threads(2)
model, work = facetell.load(Run.open(Path(sys.argv[1])), runtime="torch"), torch.ones(2000, 2000)

def answer(path):
    work.sin()
    return model.predict(path).cells()

expected = answer(sys.argv[2])
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(answer, sys.argv[2:]).get(30) == [expected]
"""
    item = toy.write_items(tmp_path, [10]) / "000.txt"
    subprocess.run([sys.executable, "-c", script, toy_run.folder, item], check=True)


def test_a_file_that_makes_progress_outlasts_the_timeout(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", ["slow", "hang"])
    assert facetell.submit(items, toy_run, None, timeout=2).table()["status"].tolist() == ["ok", "timeout"]
