"""A small data set in the course competition's shape: one public-domain photo, bent into many faces."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import cv2
import numpy as np
from PIL import Image

from facetell.engine.data.inventory import NOTICE_FILE
from facetell.files import atomic, write_csv
from facetell.media.pictures import windows
from facetell.media.pictures.mesh import Mesh
from facetell.media.pictures.portrait import portrait

_NOTICE = "This model learned the demo's one face. It is good for those pictures only, not for real photos."
_SIZE = (200, 150)
_SIDE = 256  # of the portrait while it is bent
# Model-labelled, in iBUG's order: the jaw, brows, nose, eyes and lips.
_POINTS = """
    178 197  182 222  190 246  192 270  198 293  208 313  222 326  242 331  266 333  289 331  309 323  324 309  334 289
    341 267  345 243  352 219  356 193  190 170  200 163  213 160  226 159  238 163  285 159  296 154  309 155  321 159
    333 165  263 188  264 205  265 222  266 240  244 246  255 248  267 253  278 248  291 244  209 193  217 185  227 185
    236 194  227 196  218 196  293 192  300 183  311 181  320 188  312 192  302 193  229 281  243 275  255 272  264 274
    274 272  289 273  305 276  291 286  277 292  265 293  254 292  241 288  234 280  254 278  264 280  275 277  300 276
    275 279  264 281  254 279
"""


def face(number: int) -> tuple[np.ndarray, np.ndarray]:
    """A picture and its 68 points."""
    rng, square = np.random.default_rng(number), windows.whole((512, 512))
    points = windows.mapped(
        windows.whole((_SIDE, _SIDE)), windows.inside(square, np.array(_POINTS.split(), float).reshape(-1, 2))
    )
    bent = points + sum(
        rng.normal(0, 1.5, 2) * np.sin(points @ rng.normal(0, 0.04, (2, 1)) + phase) for phase in range(4)
    )
    [rgb] = Mesh(points, _SIDE).warp([(windows.look(portrait(), square, (_SIDE, _SIDE)), points)], bent)
    camera = windows.window(
        rng.uniform((105, 105), (160, 135)), rng.uniform(0.9, 1.3) * np.array(_SIZE), rng.uniform(-0.25, 0.25)
    )
    rgb = cv2.transform(windows.look(rgb, camera, _SIZE), np.diag(rng.uniform(0.75, 1.1, 3)))
    return rgb, windows.mapped(windows.whole(_SIZE), windows.inside(camera, bent))


def make_data(folder: Path, train_faces: int = 100, test_faces: int = 20) -> None:
    """train.xml has boxes and points, test.xml has the boxes alone, and answers.xml has its points."""
    lists = {name: Element("images") for name in ("train", "test", "answers")}
    for number in range(train_faces + test_faces):
        (rgb, points), name = face(number), f"photos/face{number:03}.png"
        with atomic(folder / name) as scratch:
            Image.fromarray(rgb).save(scratch)
        edges = np.r_[points.min(axis=0), np.ptp(points, axis=0)] + np.random.default_rng(number).normal(0, 3, 4)
        box = dict(zip(("left", "top", "width", "height"), (f"{edge:.0f}" for edge in edges), strict=True))
        for kind in ("train",) if number < train_faces else ("test", "answers"):
            parent = SubElement(SubElement(lists[kind], "image", file=name), "box", box)
            for point, (x, y) in enumerate(() if kind == "test" else points):
                SubElement(parent, "part", name=f"{point:02}", x=f"{x:.2f}", y=f"{y:.2f}")
    for kind, images in lists.items():
        dataset = Element("dataset")
        dataset.append(images)
        indent(dataset)
        ElementTree(dataset).write(folder / f"{kind}.xml")
    (folder / NOTICE_FILE).write_text(_NOTICE + "\n", "utf-8")
    write_csv(folder / "sample_submission.csv", ["Id", "Predicted"], [(row, 0) for row in range(test_faces * 136)])
