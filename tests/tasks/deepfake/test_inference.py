"""Edited videos, answered by a stand-in network that takes a blue face for a fake."""

import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import facetell
from facetell.engine.calibration import Calibration
from facetell.media.pictures.portrait import portrait
from facetell.media.video.encode import write_video

RATE = 6
CALIBRATION = Calibration(100, 1.0, 0.05, -1.0, 1.0, 0.05, 0.05, 0.1)


def by_colour(pixels):
    """Green is novel. Only a face's upper half counts, so a face must be upright."""
    red, green, blue = pixels[:, 20:30, 26:38].mean(axis=(1, 2)).T
    return np.c_[np.where(blue > red, 4.0, -4.0), 2.0 * (green > np.maximum(red, blue))]


@pytest.fixture(scope="module")
def model(trained):
    model = facetell.load(trained)
    model.runs = [replace(model.runs[0], calibration=CALIBRATION)]
    model._models = [model._models[0]._replace(network=by_colour, spread=1.0)]
    return model


def frame(*people, backdrop=90):
    """Each person is a place, whether they are fake, and optionally a scale."""
    rgb = np.full((160, 320, 3), backdrop, np.uint8)
    for x, fake, *scale in people:
        person = cv2.resize(portrait()[:450], None, None, *(scale or [0.3]) * 2, cv2.INTER_AREA)
        rgb[: len(person), x : x + person.shape[1]] = person[..., ::-1] if fake else person
    return rgb


def video(path, *parts):
    write_video(path, (rgb for seconds, rgb in parts for _ in range(round(seconds * RATE))), rate=RATE)
    return path


REAL, FAKE = frame((0, False)), frame((0, True))


def test_a_short_fake_in_a_long_video_is_found_in_flat_memory(model, tmp_path):
    path = video(tmp_path / "long.mp4", (43, REAL), (3, FAKE), (44, REAL))
    tracemalloc.start()
    answer = model.predict(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (answer.id, answer.status, answer.verdict, answer.reason) == ("long.mp4", "ok", "fake", "")
    [segment] = [segment for person in answer.people for segment in person.segments]
    assert segment[:2] == pytest.approx((43, 46), abs=0.4)
    assert answer.evidence["counts"]["longest_gap"] <= 2
    assert answer.evidence["counts"]["frames"] < 90  # of 270 that were sampled
    assert peak < 60 * REAL.nbytes * 4
    assert model.predict(path, frames=4).evidence["counts"]["longest_gap"] > 15


def test_a_guest_counts_and_real_guests_stay_real(model, tmp_path):
    for is_fake, verdict in (True, "fake"), (False, "real"):
        answer = model.predict(video(tmp_path / "a.mp4", (6, REAL), (2, frame((0, False), (160, is_fake))), (6, REAL)))
        assert answer.verdict == verdict
        [guest] = [person for person in answer.people if person.boxes[0].box[0] > 160]
        assert (guest.start, guest.end) == pytest.approx((6, 8), abs=0.4)


def test_a_face_on_its_side_is_scored_upright(model):
    half = frame((0, False))
    half[:66] = FAKE[:66]
    assert [model.predict(np.rot90(half, turns)).verdict for turns in range(4)] == ["fake"] * 4


def test_small_and_unfamiliar_faces_are_said_to_be_so(model):
    answer = model.predict(frame((0, False), (200, True, 0.14)))
    assert (answer.verdict, answer.reason) == ("real", "1 face(s) are too small to judge")
    assert [person.probability is None for person in answer.people] == [False, True]
    alone = model.predict(frame((200, True, 0.14)))
    assert (alone.verdict, alone.probability > 0.9, "too small to judge" in alone.reason) == (
        "inconclusive",
        True,
        True,
    )
    green = model.predict(np.ascontiguousarray(REAL[..., [1, 0, 2]]))
    assert (green.verdict, "unlike" in green.reason) == ("inconclusive", True)


def test_a_folder_of_frames_is_one_video_in_the_order_of_its_numbers(model, trained, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "clips" / name).mkdir(parents=True)
        for number in range(75):
            Image.fromarray(FAKE if number >= 40 else REAL).save(tmp_path / "clips" / name / f"f{number}.png")
    [segment] = [own for person in model.predict(tmp_path / "clips/a", frames=25).people for own in person.segments]
    assert segment[:2] == pytest.approx((1.6, 3), abs=0.15)
    facetell.submit(tmp_path / "clips", trained, tmp_path / "out.json", as_video=True, workers=1)
    records = json.loads((tmp_path / "out.json").read_text())
    assert [(record["id"], record["status"], record["verdict"]) for record in records] == [
        (name, "ok", "inconclusive") for name in "ab"
    ]
    assert {"probability", "boxes", "segments"} <= set(records[0]["people"][0])


@pytest.mark.parametrize("source", [b"not a video", np.zeros((9, 9)), 3])
def test_input_from_memory_that_is_no_picture_gets_a_message(model, source):
    with pytest.raises(facetell.FacetellError, match=r"^bytes: not a video|^expected"):
        model.predict(source)


def test_a_budget_that_allows_it_leaves_no_gap_in_a_long_video(trained, tmp_path):
    path = video(tmp_path / "long.mp4", (30, REAL))
    assert facetell.submit(path, trained, None, budget="5m").table()["longest_gap"].item() <= 2
