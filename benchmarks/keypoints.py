"""What `facetell validate` does not measure of a keypoint run.

python -m benchmarks.keypoints speed 300W RUN
python -m benchmarks.keypoints boxes 300W RUN           NME when the detector's box is shifted or scaled
python -m benchmarks.keypoints course 300W LIST OUT     the course's test faces that lie in 300-W's test folders
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import facetell
from facetell.engine.inference.runtime import load_network
from facetell.errors import NoFaceError
from facetell.files import write_csv
from facetell.media.faces.detector import FaceDetector
from facetell.tasks.keypoints.annotations import read_listed
from facetell.tasks.keypoints.data import list_faces, points_of
from facetell.tasks.keypoints.inference import Scene
from facetell.tasks.keypoints.items import Box, FaceItem
from facetell.tasks.keypoints.layouts import LAYOUTS

CHANGES = {  # the shift in x and y, and the scale
    "as found": (0, 0, 1),
    **{"left": (-0.1, 0, 1), "right": (0.1, 0, 1), "up": (0, -0.1, 1), "down": (0, 0.1, 1)},
    **{"smaller": (0, 0, 0.9), "larger": (0, 0, 1.1)},
}


def speed(data, folder):
    from benchmarks.plain_pictures import Landmarker

    paths = list_faces(data, test=True)["path"][::4]
    model = facetell.load(folder)
    contenders = {"plain": Landmarker(model.runs[0]).predict, "facetell": model.predict}
    seconds = {}
    for name, predict in contenders.items():
        predict(paths.iloc[0])
        started = time.perf_counter()
        for path in paths:
            predict(path)
        seconds[name] = time.perf_counter() - started
        print(f"{name}: {1e3 * seconds[name] / len(paths):.1f} ms a photo, {seconds['plain'] / seconds[name]:.2f}×")


def boxes(data, folder):
    table, [run] = list_faces(data, test=True), facetell.load(folder).runs
    task, network = run.task, load_network(run, run.members[0], "onnx", 1)
    detector, viewer = FaceDetector(task.detector, weights=folder), task.viewer(folder)
    errors = {name: [] for name in CHANGES}
    for item, truth in zip(map(task.item_of, table.itertuples()), points_of(table), strict=True):
        scene = Scene.read(item, None)
        try:
            corners = scene.boxes(lambda: detector).reshape(2, 2)
        except NoFaceError:
            continue
        size = corners[1] - corners[0]
        for name, (*shift, scale) in CHANGES.items():
            box = corners.mean(axis=0) + size * shift + np.outer([-0.5, 0.5], size * scale)
            found = task.score(viewer(Scene(FaceItem(item.path, Box(*box.flat)), scene.photo)), network).reshape(-1, 2)
            errors[name].append(np.linalg.norm(found - truth, axis=1).mean() / np.linalg.norm(truth[45] - truth[36]))
    for name, values in errors.items():
        change = np.mean(values) / np.mean(errors["as found"]) - 1
        print(f"{name:9} NME {np.mean(values):.3%}, {change:+.1%}, on {len(values)} faces")


def course(data, listing, out):
    """Writes OUT/course.csv, with the list's boxes, for `facetell validate --data`."""
    table = list_faces(data, test=True)
    known = {
        Path(name).with_suffix("").as_posix(): face
        for name, *face in zip(table["id"], table["path"], points_of(table), strict=True)
    }
    rows = []
    out.mkdir(parents=True, exist_ok=True)
    for face in read_listed(listing):
        name = Path(face.name).with_suffix("").as_posix()
        if original := known.get(name.removesuffix("_mirror")):
            path, points = original
            if name.endswith("_mirror"):
                with Image.open(path) as image:
                    path = out.absolute() / f"{name.replace('/', '-')}.bmp"
                    ImageOps.mirror(image.convert("RGB")).save(path)
                    points = (points * (-1, 1) + (image.width - 1, 0))[list(LAYOUTS[68].mirror)]
            rows.append([path, name.removesuffix("_mirror"), *face.box, *points.flat])
    coordinates = [f"{axis}{point}" for point in range(68) for axis in "xy"]
    write_csv(out / "course.csv", ["path", "group", "left", "top", "right", "bottom", *coordinates], rows)
    print(f"{len(rows)} faces")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "boxes", "course"])
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    {"speed": speed, "boxes": boxes, "course": course}[arguments.what](*arguments.paths)


if __name__ == "__main__":
    main()
