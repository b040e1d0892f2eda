"""Average precision of the face detectors on WIDER FACE's validation set.

python -m benchmarks.wider WIDER    (WIDER holds images/ and ground_truth/*.mat)
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.io import loadmat
from torchvision.ops import box_iou
from tqdm import tqdm

from facetell import FaceDetector
from facetell.machine import keep_freed_memory

LEVELS = ("easy", "medium", "hard")
# The long side that each published figure was measured at (None: the picture's own), and a low threshold.
PROTOCOLS = {"retinaface": (640, 0.02), "yunet": (None, 0.1)}
PUBLISHED = {"retinaface": (0.873, 0.836, 0.638), "yunet": (0.884, 0.866, 0.750)}


def annotations(root):
    """Each picture's path, its boxes, and which of them count at each level."""
    faces = loadmat(root / "ground_truth/wider_face_val.mat")
    counted = [loadmat(root / f"ground_truth/wider_{level}_val.mat")["gt_list"] for level in LEVELS]
    for event, (name,) in enumerate(faces["event_list"]):
        for row, (file,) in enumerate(faces["file_list"][event, 0]):
            boxes = faces["face_bbx_list"][event, 0][row, 0].astype(float)
            boxes[:, 2:] += boxes[:, :2]
            counts = [level[event, 0][row, 0].ravel().astype(int) - 1 for level in counted]
            yield root / "images" / name[0] / f"{file[0]}.jpg", boxes, counts


def judge(faces, truth, counted):
    """(score, is it a new hit) for each detection. Those on faces of another level are passed over."""
    inclusive = np.array([0, 0, 1, 1])  # the official evaluation counts both edges of a box
    overlaps = box_iou(torch.tensor(faces.boxes + inclusive), torch.tensor(truth + inclusive)).numpy()
    counted, seen = set(counted.tolist()), set()
    for score, overlap in zip(faces.scores, overlaps, strict=True):
        best = int(overlap.argmax())
        if overlap[best] < 0.5:
            yield score, False
        elif best in counted:
            yield score, best not in seen
            seen.add(best)


def average_precision(judged, total):
    hits = np.cumsum([hit for _, hit in sorted(judged, key=lambda pair: -pair[0])])
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.diff(hits, prepend=0) @ precision / total)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--detector", choices=PROTOCOLS, action="append")
    arguments = parser.parse_args()
    keep_freed_memory()
    pictures = list(annotations(arguments.root))
    for name in arguments.detector or PROTOCOLS:
        detector, (long_side, threshold) = FaceDetector(name), PROTOCOLS[name]
        judged, totals = [[] for _ in LEVELS], np.zeros(len(LEVELS))
        for path, truth, counts in tqdm(pictures, desc=name, disable=None):
            rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
            faces = detector.detect(rgb, threshold=threshold, long_side=long_side or max(rgb.shape))
            for level, counted in enumerate(counts):
                judged[level] += judge(faces, truth, counted)
                totals[level] += len(counted)
        for level, *result, published in zip(LEVELS, judged, totals, PUBLISHED[name], strict=True):
            print(f"{name:10} {level:6} AP {average_precision(*result):.3f}  published {published:.3f}", flush=True)


if __name__ == "__main__":
    main()
