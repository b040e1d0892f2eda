"""A small data set in DFDC's shape, made from one public-domain photo."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from facetell.engine.data.inventory import NOTICE_FILE
from facetell.files import write_csv, write_json
from facetell.machine import core_count
from facetell.media.blend import face_outline, self_blend
from facetell.media.pictures.images import resize
from facetell.media.pictures.portrait import FACE, portrait
from facetell.media.video.encode import write_video

_NOTICE = "This model learned the demo's synthetic clips. It is good for those clips only, not for real videos."
_SIZE = (256, 192)
_LENGTH = 24
_STRENGTH = 2.0  # blatant, so that a tiny network learns it in a minute


def clip(scene: int, swap: int | None = None, strength: float = _STRENGTH) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The frames of one take, each with the mask of what was faked. `swap` seeds the fake; None leaves it real."""
    rng = np.random.default_rng(scene)
    photo = cv2.transform(portrait(), np.diag(rng.uniform(0.8, 1.1) * rng.uniform(0.94, 1.06, 3)))
    mask = np.zeros(photo.shape[:2], np.uint8)
    if swap is not None:
        faking = np.random.default_rng([scene, swap])
        photo, mask = self_blend(photo, face_outline(FACE, faking), faking, partial(blatant, strength=strength))
    photo = cv2.GaussianBlur(photo, (0, 0), 0.8)  # against aliasing in the warp
    # The camera drifts from one pose to another: the face's place, its tilt and the zoom.
    poses = rng.uniform((0.38, 0.42, -8, 0.3), (0.62, 0.58, 8, 0.42), (2, 4))
    centre, step = (FACE[:2] + FACE[2:]) / 2, rng.choice([-1, 1])
    for x, y, tilt, zoom in np.linspace(poses[0], poses[1], _LENGTH):
        camera = cv2.getRotationMatrix2D(centre.tolist(), tilt, zoom)
        camera[:, 2] += np.multiply((x, y), _SIZE) - centre
        rgb = cv2.warpAffine(photo, camera, _SIZE, borderMode=cv2.BORDER_REPLICATE)
        yield rgb[:, ::step], cv2.warpAffine(mask, camera, _SIZE)[:, ::step]


def make_data(folder: Path, train_scenes: int = 40, test_scenes: int = 40) -> None:
    """Each training scene has an original and two fakes. The test scenes are others, real and fake in turn."""
    train, test, sample = folder / "train_sample_videos", folder / "test_videos", folder / "sample_submission.csv"
    takes: dict[Path, tuple[int, int | None]] = {}
    metadata: dict[str, dict[str, str | None]] = {}
    for scene in range(train_scenes):
        original = f"scene{scene:02}.mp4"
        for swap in (None, 0, 1):
            name = original if swap is None else f"scene{scene:02}_swap{swap}.mp4"
            takes[train / name] = scene, swap
            label, source = ("REAL", None) if swap is None else ("FAKE", original)
            metadata[name] = {"label": label, "split": "train", "original": source}
    labels = {f"test{number:02}.mp4": number % 2 for number in range(test_scenes)}
    for number, (name, fake) in enumerate(labels.items()):
        takes[test / name] = 1000 + number, 0 if fake else None

    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(lambda path: write_video(path, (rgb for rgb, _ in clip(*takes[path]))), takes))
    (train / NOTICE_FILE).write_text(_NOTICE + "\n", "utf-8")
    write_json(train / "metadata.json", metadata)
    write_csv(sample, ["filename", "label"], [(name, 0.5) for name in labels])
    write_csv(
        folder / "test_labels.csv", ["path", "label"], [(f"{test.name}/{name}", fake) for name, fake in labels.items()]
    )


def blatant(
    rgb: np.ndarray, centre: np.ndarray, face_size: float, rng: np.random.Generator, strength: float = _STRENGTH
) -> np.ndarray:
    """A copy with a generator's faults: lower resolution, colours that are a little off, and a poor fit."""
    size = rgb.shape[1], rgb.shape[0]
    scale = rng.uniform(0.25, 0.7) ** strength
    copy = resize(resize(rgb, (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))), size)
    gain = 1 + strength * rng.uniform(-0.08, 0.08)
    offsets = strength * (rng.choice([-1, 1], 3) * rng.uniform(2, 10, 3))
    copy = cv2.transform(copy, np.column_stack([np.eye(3) * gain, offsets]))
    fit: np.ndarray = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(-2, 2), rng.uniform(0.96, 1.04))
    fit[:, 2] += face_size * rng.uniform(-0.02, 0.02, 2)
    return cv2.warpAffine(copy, fit, size, borderMode=cv2.BORDER_REFLECT)
