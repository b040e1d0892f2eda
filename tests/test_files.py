import os
import resource
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell import FacetellError
from facetell.engine.inference.submit import submit
from facetell.engine.validation.holdout import out_of_fold
from facetell.files import as_text, atomic, from_text, write_json
from tests import toy


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_or_ctrl_c_leaves_the_earlier_file_and_no_scratch(tmp_path):
    write_json(path := tmp_path / "a.json", 1)
    with pytest.raises(FacetellError, match=r"a\.json: .* Make room"), room_for(100):
        write_json(path, list(range(100)))
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("2")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.json": "1\n"}


def test_a_submission_resumes_after_a_full_disk(toy_run, tmp_path):
    items, out = toy.write_items(tmp_path / "items", range(40)), tmp_path / "out.csv"
    with pytest.raises(FacetellError, match="Make room"), room_for(3000):
        submit([toy_run], [items], out=out, workers=1)
    assert len(out.read_text().splitlines()) == 41
    summary = submit([toy_run], [items], out=out, workers=1)
    assert 0 < summary.reused < 40
    assert summary.results.statuses() == {"ok": 40}


@given(name=st.text("'=+-@\t\ra1", max_size=4))
def test_no_name_is_a_formula_and_every_name_comes_back(name):
    assert not as_text(name).startswith(tuple("=+-@\t\r"))
    assert from_text(as_text(name)) == name


def test_a_runs_list_of_files_holds_no_formula_and_any_name(tmp_path):
    data = toy.write_items(tmp_path / "data", toy.LEVELS)
    (data / "000.txt").rename(data / "=1+1.txt")
    (data / "001.txt").rename(data / os.fsdecode(b"caf\xe9.txt"))
    run = toy.train(tmp_path)
    assert "\n'=1+1.txt," in (run.folder / "folds.csv").read_text(errors="replace")
    assert {"=1+1.txt", os.fsdecode(b"caf\xe9.txt")} <= set(out_of_fold([run])["id"])
