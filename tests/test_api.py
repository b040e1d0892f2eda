"""The product as users meet it, on a barely trained deepfake run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import facetell
from facetell.files import sha256
from facetell.media.pictures.portrait import portrait
from facetell.media.video.encode import write_video
from facetell.tasks.deepfake import footage, inference
from tests import toy
from tests.videos import encode, write_audio, write_heic


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "facetell", *map(str, arguments)], capture_output=True, text=True)


def logit(probability):
    return np.log(probability / (1 - probability))


def test_bad_clips_get_a_reason_and_leave_the_good_ones_alone(trained, clips, tmp_path):
    folder = shutil.copytree(clips / "test_videos", tmp_path / "videos")
    (folder / "empty.mp4").touch()
    (folder / "headless.mp4").write_bytes((folder / "test00.mp4").read_bytes()[:3000])
    (folder / "noise.mp4").write_bytes(np.random.default_rng(0).bytes(9000))
    write_audio(folder / "sound.mp4")
    write_video(folder / "wall.mp4", [np.full((96, 96, 3), 99, np.uint8)] * 3)
    os.mkfifo(folder / "hangs.mp4")
    cut = encode(folder / "cut.mkv", list(facetell.read_frames(folder / "test00.mp4").pixels))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 3 // 4])

    result = command("predict", folder, "--run", trained, "--out", tmp_path / "out.csv", "--timeout", "10s")
    assert result.returncode == 0, result.stderr
    assert "good for those clips only" in result.stderr
    answers, report = (pd.read_csv(tmp_path / name, index_col=0) for name in ("out.csv", "out.report.csv"))
    failed = report[report["status"] != "ok"]
    assert failed["status"].to_dict() == {
        **dict.fromkeys(["empty.mp4", "headless.mp4", "noise.mp4", "sound.mp4"], "unreadable"),
        "hangs.mp4": "timeout",
        "wall.mp4": "no_face",
    }
    assert failed["reason"].notna().all()
    assert (answers.loc[failed.index, "label"] == 0.5).all()
    model = facetell.load(trained)
    for name in report.index.difference(failed.index):
        assert answers.loc[name, "label"] == pytest.approx(model.predict(folder / name).probability, abs=1e-5)


def test_onnx_gives_torchs_answers(trained, clips, tmp_path):
    Image.fromarray(portrait()).save(tmp_path / "photo.JPG")
    fast, plain = facetell.load(trained), facetell.load(trained, runtime="torch")
    for path in (clips / "test_videos/test01.mp4", tmp_path / "photo.JPG"):
        assert fast.predict(path).probability == pytest.approx(plain.predict(path).probability, abs=1e-5)


def test_a_frozen_transformer_trains_and_its_graph_holds_no_weights(trained, tmp_path):
    settings = {"encoder": "test_vit3", "pretrained": False, "size": 64, "epochs": 1, "folds": 1}
    run = facetell.train("deepfake", trained / "cache", tmp_path, recipe="dino-norms", settings=settings)
    graph = onnx.load(tmp_path / run.members[0].graph, load_external_data=False).graph
    assert max(len(tensor.raw_data) for tensor in graph.initializer) < 4096


def test_an_ensemble_reads_once_and_averages_shrunk_logits(trained, run, clips, monkeypatch):

    described = json.loads((run / "run.json").read_text())
    described["settings"] |= {"shrink": 0.5, "margin": 0.3}
    described["models"].pop()
    (run / "run.json").write_text(json.dumps(described))
    path = clips / "test_videos/test01.mp4"
    two_models, one_model = (logit(facetell.load(each).predict(path).probability) for each in (trained, run))
    calls = []
    for module, name in ((footage, "scan_frames"), (inference, "Watch")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, **k: calls.append(real) or real(*a, **k))
    together = logit(facetell.load([trained, run]).predict(path).probability)
    assert together == pytest.approx((2 * two_models + one_model) / 3, abs=1e-5)
    assert len(calls) == 2


def test_a_script_with_no_main_guard_runs_once(trained, clips, tmp_path):
    script = "import sys, facetell\nprint('begun')\nprint(facetell.submit(*sys.argv[1:]))"
    (tmp_path / "script.py").write_text(script)
    arguments = ["script.py", clips / "test_videos/test00.mp4", trained]
    output = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)
    assert output.count("begun") == 1
    assert "1 ok" in output


def test_predict_prints_a_table_when_it_has_no_out(trained, clips):
    lines = command("predict", clips / "test_videos/test00.mp4", "--run", trained).stdout.splitlines()
    assert [line.split()[:3:2] for line in lines] == [["id", "status"], ["test00.mp4", "ok"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train deepfake . --out o --set epoch=1", "did you mean 'epochs'"),
        ("train deepfak . --out o", "did you mean 'deepfake'"),
        ("train deepfake . --out o --fold 5", "folds run from 0 to 4"),
        ("prepare absent --out o", "absent: no such file or folder"),
        ("predict . --run absent", "absent: not a run"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(arguments, message):
    result = command(*arguments.split())
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_explain_writes_a_page_with_the_submissions_answer(trained, clips, tmp_path):
    video = shutil.copy(clips / "test_videos/test01.mp4", tmp_path / "<b>clip.mp4")
    verdict = facetell.explain(video, trained, tmp_path / "page.html")
    assert verdict.probability == pytest.approx(facetell.load(trained).predict(video).probability, abs=1e-6)
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("not proof", "&lt;b&gt;clip.mp4", "Red marks", "those clips only"))
    assert all(text in page for text in (sha256(video), "uncalibrated", "longest gap", "<svg"))
    assert page.count("data:image/jpeg") == 6


def test_a_bundle_is_flat_lean_and_answers_like_its_runs(trained, clips, tmp_path):
    made = facetell.bundle([trained, trained], tmp_path / "bundle", owner="someone", competition="dfdc", pythons=())
    names = {path.name for path in made.folder.iterdir()}
    assert list(trained.glob("*.extras.*"))
    models = {f"run{run}-fold{fold}-seed0.{kind}" for run in "01" for fold in "01" for kind in ("onnx", "safetensors")}
    others = {"run0.json", "run1.json", "facetell-bundle.json", "dataset-metadata.json"}
    assert names == models | others | {f"facetell-{facetell.__version__}-py3-none-any.whl"}
    manifest = json.loads((made.folder / "facetell-bundle.json").read_text())
    assert set(manifest["hashes"]) == names - {"facetell-bundle.json", "dataset-metadata.json"}
    contents = b"".join((made.folder / name).read_bytes() for name in names if not name.endswith(".whl"))
    assert not any(str(path).encode() in contents for path in (clips, Path(facetell.__file__).parent, sys.prefix))
    kernel = json.loads((made.kernel_folder / "kernel-metadata.json").read_text())
    assert kernel["enable_internet"] is False
    assert kernel["dataset_sources"] == [json.loads((made.folder / "dataset-metadata.json").read_text())["id"]]
    assert (made.kernel_folder / kernel["code_file"]).is_file()
    assert f"kaggle kernels push -p {made.kernel_folder}" in str(made)
    path = clips / "test_videos/test00.mp4"
    assert facetell.load(made.folder).predict(path).probability == pytest.approx(
        facetell.load(trained).predict(path).probability
    )

    assert "OVER the limit" in str(facetell.bundle(trained, made.folder, pythons=(), limit_mb=0.1))
    assert not (made.folder / "run1.json").exists()
    (made.folder / "notes.txt").touch()
    with pytest.raises(facetell.FacetellError, match=r"holds notes\.txt"):
        facetell.bundle(trained, made.folder, pythons=())


def test_a_run_stored_by_the_first_release_opens(run):
    settings = json.loads(
        """{"encoder": "test_resnet", "pretrained": false, "size": 64, "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5],
        "detector": "mtcnn", "pictures": "photos", "cache_frames": 20, "cache_margin": 1.0, "margin": 0.12,
        "augment": "heavy", "test_ops": 0.5, "held_out_ops": [], "self_blend": 0.0, "trainable": "all",
        "mask_weight": 0.0, "frames": 30, "shrink": 0.62, "training": {"folds": 5, "epochs": null, "batch_size": 32,
        "accumulate": 1, "optimizer": "adamw", "learning_rate": 0.001, "weight_decay": 0.01, "schedule": "cosine"}}"""
    )
    described = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(described | {"format": 1, "settings": settings}))
    task = facetell.load(run).runs[0].task
    assert (task.stride, task.pairs) == (None, False)
    assert (task.augment, task.shrink, task.training.ema, task.training.epochs_for(10_000)) == ("heavy", 0.62, 0, 4)


def test_every_file_in_a_folder_is_answered_or_named(trained, clips, tmp_path, monkeypatch):
    folder, face = tmp_path / "phone", Image.fromarray(portrait()[::2, ::2])
    (folder / "locked").mkdir(parents=True)
    frames = list(facetell.read_frames(clips / "test_videos/test00.mp4", 4).pixels)
    encode(tmp_path / "raw.h264", frames).rename(folder / "stream")
    face.save(folder / "photo", "JPEG")
    face.save(folder / os.fsdecode(b"caf\xe9.avif"))
    face.save(folder / ".hidden.png")
    face.point(lambda _: 0).save(folder / "late.webp", save_all=True, append_images=[face, face.rotate(2)])
    write_heic(folder / "IMG.HEIC", np.array(face))
    write_audio(tmp_path / "sound.mp4").rename(folder / "sound.m4a")
    (folder / "README").write_text("Python wrote this.")
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("locked"):  # permissions would not stop a test that runs as root
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    summary = facetell.submit(folder, trained, tmp_path / "out.csv", workers=1)
    assert summary.table()["status"].tolist() == ["ok"] * 5
    skipped = pd.read_csv(tmp_path / "out.skipped.csv")["id"]
    assert skipped.tolist() == [str(folder / name) for name in (".hidden.png", "locked", "sound.m4a")]
    assert "1 other file(s): text or hidden" in str(summary)


def test_time_is_projected_from_a_few_files(toy_run, tmp_path):
    items = toy.write_items(tmp_path / "items", [10] * 200)
    projection = facetell.project_time(items, toy_run, 3600)
    assert projection.timed == len(list(items.glob("*.reads"))) < 200
    assert projection.hours == pytest.approx(projection.seconds_per_file)
    assert f"3,600 such files on this machine: {projection.hours:.2f} h" in str(projection)


def test_a_cpu_worker_needs_neither_torch_nor_pandas(points_run):
    code = """
import sys, facetell
facetell.load(sys.argv[1]).predict(sys.argv[2], box=(40, 30, 140, 130))
sys.exit(str({"torch", "pandas", "scipy", "sklearn", "matplotlib"} & set(sys.modules) or "") or None)
"""
    subprocess.run(
        [sys.executable, "-c", code, points_run.folder, points_run.folder.parent / "data/photos/face000.png"],
        check=True,
    )


def test_a_shift_moves_the_video_its_people_and_their_frames_alike(trained, run, clips):
    described = json.loads((run / "run.json").read_text())
    described["settings"] |= {"shift": -0.75}
    (run / "run.json").write_text(json.dumps(described))
    answers = [facetell.load(own).predict(clips / "test_videos/test01.mp4") for own in (trained, run)]
    before, after = (
        [own.probability, own.people[0].probability, own.people[0].boxes[0].probability] for own in answers
    )
    assert logit(np.array(after)) - logit(np.array(before)) == pytest.approx([-0.75] * 3, abs=1e-3)
