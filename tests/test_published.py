"""Published runs, on small stand-ins that are saved as their authors save them."""

import functools
import json
import shutil
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision import transforms

import facetell
from facetell import published
from facetell.downloads import Weights
from facetell.files import sha256
from facetell.media.faces.alignment import aligned_face, template
from facetell.media.pictures.portrait import portrait

TIMMS = {"gend": {"dynamic_img_size": True}, "commfor": {}}
SETTINGS = {"gend": {"size": 64, "frames": 4}, "commfor": {"size": 160, "short_side": 184}}


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    """Each stand-in's encoder and head, with `PUBLISHED` pointing to their files on a local server."""
    folder, networks = tmp_path_factory.mktemp("published"), {}
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.delenv("FACETELL_MODELS", raising=False)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        patch.setattr(published, "default_detector", lambda: "mtcnn")
        torch.manual_seed(0)
        for name, source in published.PUBLISHED.items():
            encoder = timm.create_model("test_vit", num_classes=0, **TIMMS[name]).eval().requires_grad_(False)
            head = torch.nn.Linear(encoder.num_features, source.head_rows).requires_grad_(False)
            parts = {source.encoder_prefix: encoder, source.head_prefix: head}
            tensors = {prefix + key: own for prefix, part in parts.items() for key, own in part.state_dict().items()}
            save_file(tensors, file := folder / source.weights.file)
            weights = Weights.at_url(file.name, sha256(file), f"http://127.0.0.1:{server.server_port}")
            settings = {**source.settings, **SETTINGS[name], "encoder": "test_vit"}
            patch.setitem(published.PUBLISHED, name, replace(source, weights=weights, settings=settings))
            networks[name] = encoder, head
        yield networks
        server.shutdown()


@pytest.fixture
def pictures(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(16):
        (folder := tmp_path / "pictures" / ("human", "AI")[number % 2]).mkdir(parents=True, exist_ok=True)
        rgb = cv2.resize(rng.integers(0, 128, (6, 6, 3), np.uint8), (200, 190)) + np.uint8(120 * (number % 2))
        Image.fromarray(rgb).save(folder / f"{rng.bytes(4).hex()}.png")
    return tmp_path / "pictures"


def logit(probability):
    return np.log(probability / (1 - probability))


@pytest.mark.parametrize("shape", [(601, 512), (97, 333)])
def test_the_picture_model_gives_its_authors_logit(authors, shape, caplog):
    (encoder, head), image = authors["commfor"], Image.fromarray(portrait()).resize(shape)
    steps = [transforms.Resize(184), transforms.CenterCrop(160), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    answer = facetell.load("published:commfor").predict(image)
    expected = head(encoder(transforms.Compose(steps)(image)[None])).item()
    assert logit(answer.probabilities["fake"]) == pytest.approx(expected, abs=1e-4)
    assert (answer.verdict, "uncalibrated" in answer.reason, "Jeongsoo Park" in caplog.text) == (
        "inconclusive",
        True,
        True,
    )


def test_the_face_model_gives_its_authors_logit_at_another_size_than_it_was_made_for(authors):
    (encoder, head), rgb = authors["gend"], cv2.resize(portrait(), None, fx=0.5, fy=0.5)
    face = Image.fromarray(aligned_face(rgb, facetell.FaceDetector("mtcnn").detect(rgb).points[0], 0.3))
    pixels = transforms.ToTensor()(face.resize((64, 64), Image.Resampling.BICUBIC)) * 2 - 1
    real, fake = head(torch.nn.functional.normalize(encoder(pixels[None])))[0].tolist()
    assert logit(facetell.load("published:gend").predict(rgb).probability) == pytest.approx(fake - real, abs=1e-4)


@pytest.mark.parametrize("degrees", [0, 35, 90, 180])
def test_alignment_puts_the_points_in_their_places(degrees):
    points = cv2.transform(template(0, 100)[None], cv2.getRotationMatrix2D((50, 50), degrees, 1))[0] + 80
    rgb = np.zeros((260, 260, 3), np.uint8)
    for number, point in enumerate(points, 1):
        cv2.circle(rgb, point.round().astype(int).tolist(), 4, (50 * number,) * 3, cv2.FILLED)
    face = aligned_face(rgb, points, 0.3)
    assert len(face) == 130
    assert [face[y, x, 0] for x, y in template(0.3, 130).round().astype(int)] == [50, 100, 150, 200, 250]


@pytest.mark.parametrize("fault", ["lacks", "has the unknown", "has another shape of"])
def test_loading_is_strict(authors, fault, tmp_path, monkeypatch):
    source = published.PUBLISHED["commfor"]
    tensors = load_file(source.weights.find())
    bias = tensors.pop("vit.norm.bias")
    changes = {"has the unknown": {"vit.norm.bias": bias, "stray": bias + 1}, "lacks": {}}
    save_file(tensors | changes.get(fault, {"vit.norm.bias": bias[:3]}), file := tmp_path / source.weights.file)
    monkeypatch.setenv("FACETELL_MODELS", str(tmp_path))
    monkeypatch.setitem(
        published.PUBLISHED, "commfor", replace(source, weights=replace(source.weights, sha256=sha256(file)))
    )
    with pytest.raises(facetell.FacetellError, match=f"It {fault} (vit.norm.bias|stray)$"):
        facetell.load("published:commfor")


def test_offline_the_error_says_which_file_goes_where(authors, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(facetell.FacetellError, match=r"http://.*Save it as GenD_PE_L\.safetensors.*FACETELL_MODELS"):
        facetell.load("published:gend")
    with pytest.raises(facetell.FacetellError, match="did you mean 'published:gend'"):
        facetell.load("published:gen")


def test_thresholds_go_into_a_copy_and_never_into_the_shared_run(authors, pictures, toy_run, tmp_path):
    quick = {"data": pictures, "repeats": 1, "each_op": False}
    facetell.validate("published:commfor", into=tmp_path / "mine", **quick)
    copy = facetell.load(tmp_path / "mine")
    calibration = copy.runs[0].calibration
    for path in pictures.glob("*/*"):
        answer = copy.predict(path)
        fake = logit(answer.probabilities["fake"])
        sure = (
            "fake" if fake > calibration.fake_above + 1e-5 else "real" if fake < calibration.real_below - 1e-5 else None
        )
        assert sure in (None, answer.verdict)
    assert (calibration.items, copy.runs[0].credit["licence"]) == (16, "MIT")
    assert facetell.load("published:commfor").runs[0].calibration is None
    with pytest.raises(facetell.FacetellError, match="holds another run"):
        facetell.validate("published:commfor", into=shutil.copytree(toy_run.folder, tmp_path / "other"), **quick)
    with pytest.raises(facetell.FacetellError, match="--data"):
        facetell.validate("published:commfor")


def test_it_is_tuned_blended_and_bundled_with_a_run_whose_classes_lie_the_other_way(authors, pictures, tmp_path):
    (pictures / "AI").rename(pictures / "synthetic")
    tuned = facetell.train(
        "attribution",
        pictures,
        tmp_path / "run",
        init="published:commfor",
        settings={"epochs": 1, "folds": 2},
        folds=[0],
    )
    assert (tuned.recipe, tuned.task.short_side, tuned.task.classes) == ("commfor", 184, ("human", "synthetic"))
    alone, together = (
        facetell.load(runs).predict(portrait()).probabilities
        for runs in ("published:commfor", [tuned, "published:commfor"])
    )
    own = facetell.load(tuned).predict(portrait()).probabilities
    assert logit(together["synthetic"]) == pytest.approx((logit(alone["fake"]) + logit(own["synthetic"])) / 2, abs=1e-4)
    facetell.blend(["published:commfor", tuned], tmp_path / "blend", repeats=1)
    facetell.bundle(tmp_path / "blend", tmp_path / "bundle", owner="you", pythons=[], metric="auc")
    blended, bundled = (facetell.load(tmp_path / name).predict(portrait()).chances for name in ("blend", "bundle"))
    assert bundled == pytest.approx(blended)


def test_the_face_model_is_tuned_on_aligned_faces_and_explained(authors, trained, clips, tmp_path):
    settings = {"epochs": 1, "folds": 1, "batch_size": 4}
    run = facetell.train("deepfake", trained / "cache", tmp_path / "run", init="published:gend", settings=settings)
    assert (run.task.aligned, run.task.unit_features, run.task.margin) == (True, True, 0.3)
    facetell.explain(clips / "test_videos/test00.mp4", "published:gend", tmp_path / "page.html")
    assert all(
        text in (tmp_path / "page.html").read_text() for text in ("uncalibrated", "FaceForensics++", "activation")
    )


def test_a_scan_takes_both_by_default(authors, tmp_path):
    Image.fromarray(portrait()).save(tmp_path / "photo.jpg")
    facetell.scan(tmp_path / "photo.jpg", tmp_path / "scan")
    [result] = json.loads((tmp_path / "scan/results.json").read_text())
    assert {name: own["status"] for name, own in result["models"].items()} == {"gend": "ok", "commfor": "ok"}
    assert result["probability"] == max(own["probability"] for own in result["models"].values())
    assert (tmp_path / "scan/index.html").read_text().count("It is uncalibrated") == 2
