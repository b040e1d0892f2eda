import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from facetell import FaceDetector, FacetellError
from facetell.downloads import Weights
from facetell.media.faces.detector import Faces
from facetell.media.faces.people import Watch, in_batches
from facetell.media.faces.search import find_faces, refuse_crowd
from facetell.media.faces.tracks import link
from facetell.media.faces.weights import WEIGHTS
from facetell.media.pictures.photo import Photo
from facetell.media.pictures.portrait import portrait
from facetell.media.video.reader import Length
from facetell.media.video.shots import Shots, thumbnail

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


def watched(pictures, detector, rate=3, **options):
    frames = [Photo(picture.rgb(), index, index / rate) for index, picture in enumerate(pictures)]
    watch = Watch(detector, Length(len(frames), len(frames) / rate), lambda found: None, **options)
    for batch in in_batches(frames):
        watch.take(batch)
    return watch.timeline()


def find_people(pictures, detector):
    return watched(pictures, detector).tracks(detector.backend.confident)[0]


def linked(detections, shots=None):
    return link(detections, shots or [0] * len(detections), np.full(len(detections), 1 / 3), confident=0.8)[0]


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
    assert list(map(len, watched(frames, detector).detections)) == [1] * 6


def test_a_face_that_leaves_the_searched_window_is_still_found(detector):
    frames = [scene((470, 200) if step == 2 else (10, 10)) for step in range(20)]
    detections = watched(frames, detector).detections
    assert [faces.boxes[0, 0] > 470 for faces in detections] == [step == 2 for step in range(20)]


@pytest.mark.parametrize("trouble", ["dark", "far", "close"])
def test_hard_faces_are_found_on_a_second_try(detector, trouble):
    frame = {
        "dark": Photo(scene((200, 100)).rgb() // 24),
        "far": scene((900, 500), scale=0.27, size=(1920, 1080)),
        "close": Photo(cv2.resize(portrait()[110:335, 160:370], (900, 960))),
    }[trouble]
    assert [track.frames for track in find_people([frame] * 2, detector)] == [[0, 1]]


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_picture_is_turned_until_its_face_is_upright(detector, turns):
    upright = scene((200, 100), scale=0.5).rgb()
    x0, y0, x1, y1 = find_faces(Photo(upright), detector).faces.boxes[0].astype(int)
    marked = np.zeros(upright.shape[:2])
    marked[y0:y1, x0:x1] = 1
    found = find_faces(Photo(np.rot90(upright, -turns).copy()), detector)
    rows, columns = np.nonzero(np.rot90(marked, -turns))
    assert found.turns == turns
    assert found.faces.boxes[0] == pytest.approx([columns.min(), rows.min(), columns.max(), rows.max()], abs=6)


def test_a_small_face_that_appears_beside_a_large_one_is_found(detector):
    plain = scene((0, 0), scale=1.6, size=(2400, 1000)).rgb()
    inset = plain.copy()
    inset[500:900, 1800:2300] = scene((150, 100), scale=0.3, size=(500, 400)).rgb()
    inset[500:580, 1800:2300] = 250
    people = find_people([Photo(plain)] * 6 + [Photo(inset)] * 6, detector)
    assert [track.frames for track in people] == [list(range(12)), list(range(6, 12))]


def test_a_survey_alone_leaves_no_two_seconds_unseen(detector):
    timeline = watched([scene((10, 10))] * 70, detector, is_settled=lambda before, after: True)
    assert len(timeline.times) < 20
    assert timeline.longest_gap <= 2
    assert timeline.weights.sum() == 70


def test_a_cut_starts_a_shot_and_a_return_resumes_it():
    one, other = thumbnail(portrait()), thumbnail(portrait()[::-1])
    shots = Shots()
    assert [shots.of(picture) for picture in (one, one // 2, other, other, one)] == [0, 0, 1, 1, 0]


def test_two_people_at_one_place_are_kept_apart_by_a_cut():
    tracks = linked([seen((0, 0.9))] * 12, shots=[0] * 4 + [1] * 4 + [0] * 4)
    assert [track.frames for track in tracks] == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7]]


def seen(*faces):
    rows = np.array([(x, 0, x + 50, 50, score) for x, score in faces], float).reshape(-1, 5)
    return Faces(rows[:, :4], rows[:, 4], np.zeros((len(rows), 5, 2)))


def test_a_second_person_must_be_confident_and_stay_a_second():
    def people(score, frames):
        return len(linked([seen((0, 0.95), *[(300, score)] * (step < frames)) for step in range(200)]))

    assert (people(0.9, 3), people(0.65, 20), people(0.99, 2)) == (2, 1, 1)


def test_frames_without_a_face_are_left_out_and_a_stray_box_does_not_fill_them():
    [track] = linked([seen((0, 0.9)), seen(), seen((400, 0.62)), seen((8, 0.9))])
    assert track.frames == [0, 3]


def test_everyone_in_a_gallery_counts_and_a_crowd_is_refused():
    assert len(linked([seen(*((100 * place, 0.9) for place in range(49)))] * 3)) == 49
    refuse_crowd(Path("team.jpg"), 65)
    with pytest.raises(FacetellError, match=r"stadium\.mp4: 65 faces are over the limit"):
        refuse_crowd(Path("stadium.mp4"), 65, in_video=True)


def test_people_shown_in_turn_stay_apart():
    tracks = linked([seen((0 if step < 10 else 400, 0.9)) for step in range(20)])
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
    return Weights.at_url("model.bin", hashlib.sha256(b"weights").hexdigest(), server.url)


def test_a_download_is_retried_checked_and_kept(published, server, tmp_path):
    assert published.find().read_bytes() == published.find().read_bytes() == b"weights"
    assert len(server.asked) == 2
    with pytest.raises(FacetellError, match="does not match the known hash"):
        Weights.at_url("other.bin", "0" * 64, server.url).find()
    assert [path.name for path in (tmp_path / "cache/facetell").iterdir()] == ["model.bin"]


@pytest.mark.parametrize("offline", ["0", "1"])
def test_the_hubs_mirror_and_offline_mode_are_heeded(offline, server, tmp_path):
    code = "from facetell.media.faces.weights import WEIGHTS as W; print(W['yunet'].download())"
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
