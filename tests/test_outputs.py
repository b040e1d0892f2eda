"""No command changes a file that facetell did not make."""

import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facetell
from facetell import FacetellError
from facetell.engine.run import Run
from tests import toy
from tests.conftest import TINY

NAMES = """
    .git/HEAD .env .journal notes.txt run.json folds.csv log.csv cache.json index.json failures.csv page.html morph.gif
    report.html scores.csv predictions.csv submission.csv submission.report.csv submission.skipped.csv
    data/train_sample_videos/metadata.json data/train.xml run/folds.csv dataset-metadata.json facetell-bundle.json
    cache/index.json ../out-kernel/kernel-metadata.json ../out-kernel/submission.ipynb
""".split()  # noqa: SIM905


class Reached(Exception):
    """A command was allowed to start its long part."""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def commands(toy_run, trained, points_run, clips, tmp_path_factory):
    items, video = toy.write_items(tmp_path_factory.mktemp("items"), [10]), clips / "test_videos/test00.mp4"
    photos = sorted(points_run.folder.glob("cache/faces/*"))[:2]
    return {
        "predict": lambda out: facetell.submit(items, toy_run, out / "submission.csv"),
        "validate": lambda out: facetell.validate(toy_run, out=out, limit=4, repeats=1, each_op=False),
        "bundle": lambda out: facetell.bundle(toy_run, out, pythons=()),
        "explain": lambda out: facetell.explain(video, trained, out / "page.html"),
        "morph": lambda out: facetell.morph(photos, points_run, out / "morph.gif", size=32, seconds=0.1),
        "prepare": lambda out: facetell.prepare(clips, out, recipe="demo", settings=TINY),
        "train": lambda out: facetell.train("keypoints", points_run.folder.parent / "data", out, recipe="demo"),
        "demo": lambda out: facetell.demo("keypoints", out=out),
    }


@pytest.mark.parametrize("command", ["predict", "validate", "bundle", "explain", "morph", "prepare", "train", "demo"])
@settings(max_examples=6)
@given(files=st.dictionaries(st.sampled_from(NAMES), st.sampled_from([b"mine", b"{}", b"id,status\n"]), min_size=1))
def test_foreign_files_keep_their_bytes(command, commands, files, tmp_path_factory):
    out = tmp_path_factory.mktemp("foreign") / "out"
    out.mkdir()
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)
    before = snapshot(out.parent)

    def stop(*_, **__):
        raise Reached

    with pytest.MonkeyPatch.context() as patch, suppress(FacetellError, Reached):
        patch.setattr("facetell.engine.training.trainer.fit", stop)
        patch.setattr("facetell.tasks.deepfake.prepare._extract", stop)
        commands[command](out)
    assert before.items() <= snapshot(out.parent).items()


@pytest.mark.parametrize("command", ["predict", "validate", "bundle", "explain", "morph"])
def test_a_command_writes_again_over_its_own_files_and_beside_hidden_ones(command, commands, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.env").write_text("secret")
    for _ in range(2):
        commands[command](tmp_path / "out")
    assert (tmp_path / "out/.env").read_text() == "secret"
    assert list(tmp_path.glob("out/[!.]*"))


def test_an_input_a_runs_file_and_an_edited_submission_are_refused(toy_run, tmp_path):
    run = Run.open(shutil.copytree(toy_run.folder, tmp_path / "run"))
    items, listing = toy.write_items(tmp_path / "items", [10]), tmp_path / "list.report.csv"
    listing.write_text("path\nitems/000.txt\nitems/absent.csv\n")
    facetell.submit(listing, run, tmp_path / "edited.csv")
    (tmp_path / "edited.csv").write_text("my blend")
    before = snapshot(tmp_path)
    for out, cause in {
        items / "000.txt": "not an input",
        items / "absent.csv": "not an input",
        tmp_path / "list.csv": "not an input",
        run.folder / "folds.csv": "not an earlier submission",
        tmp_path / "edited.report.csv": "not an earlier submission",
        tmp_path / "edited.csv": "has changed since",
    }.items():
        with pytest.raises(FacetellError, match=cause):
            facetell.submit(listing, run, out)
    assert snapshot(tmp_path) == before


def test_a_submission_from_before_receipts_is_written_over(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", [10])
    facetell.submit(items, toy_run, tmp_path / "out.csv")
    (tmp_path / ".out.csv.facetell").unlink()
    assert facetell.submit(items, toy_run, tmp_path / "out.csv").reused == 1
