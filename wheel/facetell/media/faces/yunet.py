"""The default face detector, which runs in OpenCV."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from facetell.media.faces.weights import WEIGHTS

ROW = 15  # numbers for each face: its box (4), its points (10) and its score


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
