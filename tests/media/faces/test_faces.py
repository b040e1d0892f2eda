import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from facetell import FaceDetector, FacetellError
from facetell.media.faces.detector import Faces
from facetell.media.faces.people import find_people, refuse_crowd
from facetell.media.faces.tracks import link
from facetell.media.faces.weights import WEIGHTS, Weights, from_url
from facetell.media.pictures.photo import Photo
from facetell.media.pictures.portrait import portrait

REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
NOSE = np.array([268, 239])


@pytest.fixture(scope="module", params=["mtcnn", "yunet", "retinaface"])
def detector(request):
    name = request.param
    if name in WEIGHTS and not Path(os.environ.get("FACETELL_MODELS", ""), WEIGHTS[name].file).exists():
        pytest.skip(f"{name}'s weights are not in FACETELL_MODELS")
    return FaceDetector(name)


def scene(*corners, scale=0.3, size=(640, 360)):
    frame = np.full((size[1], size[0], 3), 90, np.uint8)
    person = cv2.resize(portrait()[:450], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    for x, y in corners:
        frame[y : y + person.shape[0], x : x + person.shape[1]] = person
    return Photo(frame)


def test_a_face_is_found_in_the_pictures_own_pixels(detector):
    faces = detector.detect(cv2.resize(portrait(), None, fx=2, fy=2))
    assert faces.boxes.shape == (1, 4)
    assert faces.points.shape == (1, 5, 2)
    assert faces.scores[0] > 0.8
    assert np.abs(faces.points[0, 2] / 2 - NOSE).max() < 15
    assert np.abs(faces.boxes[0] / 2 - (170, 105, 355, 330)).max() < 30


@pytest.mark.parametrize("shape", [(1, 1), (8, 300), (30, 30), (200, 200)])
def test_a_blank_picture_of_any_size_has_no_faces(detector, shape):
    assert detector.detect(np.zeros((*shape, 3), np.uint8)).boxes.shape == (0, 4)


def test_someone_who_appears_for_a_third_of_the_video_is_found(detector):
    frames = [scene((10, 10), *[(470, 200)] * (5 <= step < 9)) for step in range(12)]
    assert [track.frames for track in find_people(frames, detector)] == [list(range(12)), [5, 6, 7, 8]]


def test_two_moving_people_get_a_track_each(detector):
    frames = [scene((10 + 12 * step, 20), (460 - 5 * step, 200)) for step in range(7)]
    left, right = sorted(find_people(frames, detector), key=lambda track: track.boxes[0][0])
    assert left.frames == right.frames == list(range(7))
    assert np.diff([box[0] for box in left.boxes]) == pytest.approx(12, abs=7)


def test_a_face_is_found_before_and_after_a_change_of_size(detector):
    frames = [scene((10, 10), size=(640, 360) if step < 2 else (300, 500)) for step in range(6)]
    assert [track.frames for track in find_people(frames, detector)] == [list(range(6))]


def test_a_face_that_leaves_the_searched_window_is_still_found(detector):
    frames = [scene((470, 200) if step == 2 else (10, 10)) for step in range(5)]
    [track] = find_people(frames, detector)
    assert track.frames == list(range(5))
    assert track.boxes[2][0] > 470


@pytest.mark.parametrize("trouble", ["dark", "far", "close"])
def test_hard_faces_are_found_on_a_second_try(detector, trouble):
    frame = {
        "dark": Photo(scene((200, 100)).rgb() // 24),
        "far": scene((900, 500), scale=0.27, size=(1920, 1080)),
        "close": Photo(cv2.resize(portrait()[110:335, 160:370], (900, 960))),
    }[trouble]
    assert [track.frames for track in find_people([frame] * 2, detector)] == [[0, 1]]


def seen(*faces):
    rows = np.array([(x, 0, x + 50, 50, score) for x, score in faces], float).reshape(-1, 5)
    return Faces(rows[:, :4], rows[:, 4], np.zeros((len(rows), 5, 2)))


def test_a_second_person_must_be_confident_and_persistent():
    def people(score, frames):
        return len(link([seen((0, 0.95), *[(300, score)] * (step < frames)) for step in range(20)], confident=0.8))

    assert (people(0.9, 10), people(0.65, 20), people(0.99, 2)) == (2, 1, 1)


def test_frames_without_a_face_are_left_out_and_a_stray_box_does_not_fill_them():
    [track] = link([seen((0, 0.9)), seen(), seen((400, 0.62)), seen((8, 0.9))], confident=0.8)
    assert track.frames == [0, 3]


def test_everyone_in_a_gallery_counts_and_a_crowd_is_refused():
    assert len(link([seen(*((100 * place, 0.9) for place in range(49)))] * 3, confident=0.8)) == 49
    refuse_crowd(Path("team.jpg"), 65)
    with pytest.raises(FacetellError, match=r"stadium\.mp4: 65 faces are over the limit"):
        refuse_crowd(Path("stadium.mp4"), 65, frames=30)


def test_people_shown_in_turn_stay_apart():
    tracks = link([seen((0 if step < 10 else 400, 0.9)) for step in range(20)], confident=0.8)
    assert [len(track.frames) for track in tracks] == [10, 10]


class Flaky(BaseHTTPRequestHandler):
    """Serves any file as the hub does, but breaks off its first download."""

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"Content-Length": "7", "ETag": '"e"', "X-Repo-Commit": REVISION}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        if not self.path.endswith((".bin", ".onnx")):
            self.send_error(404)
            return
        self.server.asked.append(self.path)
        self.do_HEAD()
        self.wfile.write(b"weights" if len(self.server.asked) > 1 else b"")


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def published(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("FACETELL_MODELS", raising=False)
    return Weights("model.bin", hashlib.sha256(b"weights").hexdigest(), partial(from_url, server.url))


def test_a_download_is_retried_checked_and_kept(published, server, tmp_path):
    assert published.find().read_bytes() == published.find().read_bytes() == b"weights"
    assert len(server.asked) == 2
    with pytest.raises(FacetellError, match="does not match the known hash"):
        replace(published, file="other.bin", sha256="0" * 64).find()
    assert [path.name for path in (tmp_path / "cache/facetell").iterdir()] == ["model.bin"]


@pytest.mark.parametrize("offline", ["0", "1"])
def test_the_hubs_mirror_and_offline_mode_are_heeded(offline, server, tmp_path):
    code = "from facetell.media.faces.weights import WEIGHTS as W; print(W['yunet'].download(W['yunet']))"
    settings = {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": offline, "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == int(offline), result.stderr
    assert [REVISION in path for path in server.asked] == [True] * (0 if int(offline) else 2)


def test_damaged_weights_in_the_named_folder_are_refused(published, tmp_path, monkeypatch):
    monkeypatch.setenv("FACETELL_MODELS", str(tmp_path))
    (tmp_path / "model.bin").write_bytes(b"weighs")
    with pytest.raises(FacetellError, match=r"model\.bin: damaged"):
        published.find()


def test_without_yunet_the_default_is_mtcnn_and_says_so(published, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert FaceDetector().name == "mtcnn"
    assert "Finding faces with MTCNN" in caplog.text
    with pytest.raises(FacetellError, match="FACETELL_MODELS"):
        FaceDetector("yunet")
