"""A small data set in the competition's shape: one public-domain photo, through four mock generators."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from facetell.engine.data.inventory import NOTICE_FILE
from facetell.files import atomic, write_csv
from facetell.media.ops import mixed, training_ops
from facetell.media.pictures.images import resize
from facetell.media.pictures.portrait import portrait

_NOTICE = "This model learned the demo's mock generators. It is good for those only, not for real pictures."
_SIDE = 96
_Y, _X = np.mgrid[:_SIDE, :_SIDE]

# Each leaves a trace of the kind that real generators leave, made blatant so that a tiny network learns it.
_GENERATORS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "checkered": lambda rgb, _: rgb + 30 * ((_X // 6 + _Y // 6) % 2 - 0.5)[..., None],
    "grainy": lambda rgb, rng: rgb + cv2.resize(rng.normal(0, 25, (_SIDE // 3, _SIDE // 3, 3)), (_SIDE, _SIDE)),
    "smooth": lambda rgb, _: cv2.GaussianBlur(rgb, (0, 0), 1),
    "striped": lambda rgb, _: rgb + 15 * np.sin(_Y * 0.6)[..., None],
}


def make_data(folder: Path, train_scenes: int = 50, test_scenes: int = 15) -> None:
    """Training pictures are clean. Test pictures show other scenes, and have been through test ops."""
    photo, ops = portrait(), training_ops((), ())
    rows: dict[str, list[tuple[int, str, int, int]]] = {"Training": [], "Test": []}
    for number, (scene, target) in enumerate(np.ndindex(train_scenes + test_scenes, len(_GENERATORS))):
        rng, split = np.random.default_rng(number), "Training" if scene < train_scenes else "Test"
        side, x, y = np.random.default_rng([1, scene]).integers((150, 0, 0), (300, 212, 300))
        rgb = list(_GENERATORS.values())[target](resize(photo[y : y + side, x : x + side], (_SIDE, _SIDE)), rng)
        rgb = rgb.clip(0, 255).astype(np.uint8)
        name = f"Data/{split}/{rng.bytes(5).hex()}.png"
        with atomic(folder / name) as scratch:
            Image.fromarray(mixed(ops, rng)(rgb) if split == "Test" else rgb).save(scratch)
        rows[split].append((number, name, target, scene))
    (folder / NOTICE_FILE).write_text(_NOTICE + "\n", "utf-8")
    (folder / "sources.txt").write_text("\n".join(_GENERATORS) + "\n", "utf-8")
    write_csv(folder / "training.csv", ["ID", "path", "y", "group"], rows["Training"])
    write_csv(folder / "test_labels.csv", ["ID", "path", "y", "group"], rows["Test"])
    write_csv(folder / "test.csv", ["ID", "path"], [row[:2] for row in rows["Test"]])
    write_csv(folder / "sample_submission.csv", ["ID", "TARGET"], [(row[0], 0) for row in rows["Test"]])
