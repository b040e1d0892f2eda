"""The three face detectors behind `FaceDetector`.

Each takes pictures of one size and gives, per picture, one row a face: box (4), points (10), score (1).
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from facetell.machine import keep_torch_usable_after_fork
from facetell.media.weights import WEIGHTS

ROW = 15
_GPU_BATCH = 16


class Backend(Protocol):
    long_side: int  # pictures are shrunk to this
    unsure: float  # the threshold of last resort
    threshold: float
    confident: float  # the score that a second person needs

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]: ...


class YuNet:
    long_side, unsure, threshold, confident = 480, 0.4, 0.6, 0.8

    def __init__(self, folder: Path | None) -> None:
        self._weights = np.fromfile(WEIGHTS["yunet"].find(folder), np.uint8)
        self._network_for = lru_cache(maxsize=8)(self._build)  # OpenCV plans its buffers anew for each size

    def _build(self, size: tuple[int, int]) -> Any:
        # OpenCV 5 warns about a device setting that it passes to itself.
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        network = cv2.FaceDetectorYN.create("onnx", self._weights, np.empty(0, np.uint8), size, nms_threshold=0.3)
        cv2.utils.logging.setLogLevel(level)
        return network

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
        height, width = pictures[0].shape[:2]
        # The network pads to 32 anyway, and misreads a picture whose coarsest map is a single cell wide.
        bottom, right = max(64 - height, -height % 32), max(64 - width, -width % 32)
        network = self._network_for((width + right, height + bottom))
        network.setScoreThreshold(threshold)
        found = []
        for rgb in pictures:
            bgr = cv2.copyMakeBorder(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), 0, bottom, 0, right, cv2.BORDER_CONSTANT)
            _, rows = network.detect(bgr)
            rows = np.empty((0, ROW), np.float32) if rows is None else rows
            rows[:, 2:4] += rows[:, :2]
            found.append(rows)
        return found


class RetinaFace:
    long_side, unsure, threshold, confident = 640, 0.3, 0.6, 0.9

    def __init__(self, folder: Path | None) -> None:
        import torch

        from facetell.models.retinaface import RetinaFaceNet

        keep_torch_usable_after_fork()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        published = torch.load(WEIGHTS["retinaface"].find(folder), map_location="cpu", weights_only=True)
        self._network = RetinaFaceNet.from_published(published).eval().to(self._device)

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
        import torch

        step = _GPU_BATCH if self._device == "cuda" else 2  # a CPU is faster while activations fit its cache
        found = []
        for start in range(0, len(pictures), step):
            batch = torch.from_numpy(np.stack(pictures[start : start + step])).to(self._device)
            found += [rows.cpu().numpy() for rows in self._network.detect(batch, threshold)]
        return found


class Mtcnn:
    long_side, unsure, threshold, confident = 480, 0.5, 0.8, 0.97
    _SMALLEST_FACE = 20

    def __init__(self, folder: Path | None) -> None:
        import torch
        from facenet_pytorch import MTCNN

        keep_torch_usable_after_fork()
        self._network = MTCNN(min_face_size=self._SMALLEST_FACE, device="cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
        import torch
        from facenet_pytorch.models.utils.detect_face import detect_face

        if min(pictures[0].shape[:2]) <= self._SMALLEST_FACE:
            return [np.empty((0, ROW), np.float32) for _ in pictures]
        net = self._network
        thresholds = [min(0.6, threshold), min(0.7, threshold), threshold]
        found = []
        # One picture at a time: the package's batches fail under NumPy 2 when face counts differ.
        for rgb in pictures:
            with torch.inference_mode():
                boxes, points = detect_face(
                    rgb[None], net.min_face_size, net.pnet, net.rnet, net.onet, thresholds, net.factor, net.device
                )
            boxes, points = np.reshape(boxes[0], (-1, 5)), np.reshape(points[0], (-1, 10))
            found.append(np.hstack([boxes[:, :4], points, boxes[:, 4:]]).astype(np.float32))
        return found


BACKENDS: dict[str, Callable[[Path | None], Backend]] = {"yunet": YuNet, "retinaface": RetinaFace, "mtcnn": Mtcnn}
