"""The two face detectors that run in torch."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np
import torch

from facetell.lazy import LazyModule
from facetell.machine import keep_torch_usable_after_fork, torch_device
from facetell.media.faces.weights import WEIGHTS
from facetell.media.faces.yunet import ROW
from facetell.models.retinaface import RetinaFaceNet

# A bundle carries this package only if a run uses MTCNN.
facenet, facenet_steps = LazyModule("facenet_pytorch"), LazyModule("facenet_pytorch.models.utils.detect_face")

_GPU_BATCH = 16


def _trusted_weights(path: Path) -> dict[str, torch.Tensor]:
    """For a file whose hash was checked, or that is part of an installed package.

    Both detectors' are in the format from before torch 1.6, which recent versions read only as a plain pickle.
    """
    return dict(torch.load(path, map_location="cpu", weights_only=False))


class RetinaFace:
    long_side, unsure, threshold, confident = 640, 0.3, 0.6, 0.9

    def __init__(self, folder: Path | None) -> None:
        keep_torch_usable_after_fork()
        self._device = torch_device()
        published = _trusted_weights(WEIGHTS["retinaface"].find(folder))
        self._network = RetinaFaceNet.from_published(published).eval().to(self._device)

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
        step = _GPU_BATCH if self._device == "cuda" else 2  # a CPU is faster while activations fit its cache
        found = []
        for start in range(0, len(pictures), step):
            batch = torch.from_numpy(np.stack(pictures[start : start + step])).to(self._device)
            found += [rows.cpu().numpy() for rows in self._network.detect(batch, threshold)]
        return found


class Mtcnn:
    long_side, unsure, threshold, confident = 480, 0.5, 0.8, 0.97
    _SMALLEST_FACE, _PYRAMID_STEP = 20, 0.709

    def __init__(self, folder: Path | None) -> None:
        keep_torch_usable_after_fork()
        self._device, data = torch_device(), Path(str(resources.files("facenet_pytorch") / "data"))
        self._stages = [stage(pretrained=False) for stage in (facenet.PNet, facenet.RNet, facenet.ONet)]
        for stage in self._stages:
            stage.load_state_dict(_trusted_weights(data / f"{type(stage).__name__.lower()}.pt"))
            stage.to(self._device)

    def __call__(self, pictures: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
        if min(pictures[0].shape[:2]) <= self._SMALLEST_FACE:
            return [np.empty((0, ROW), np.float32) for _ in pictures]
        thresholds = [min(0.6, threshold), min(0.7, threshold), threshold]
        found = []
        # One picture at a time: the package's batches fail under NumPy 2 when face counts differ.
        for rgb in pictures:
            with torch.inference_mode():
                boxes, points = facenet_steps.detect_face(
                    rgb[None], self._SMALLEST_FACE, *self._stages, thresholds, self._PYRAMID_STEP, self._device
                )
            boxes, points = np.reshape(boxes[0], (-1, 5)), np.reshape(points[0], (-1, 10))
            found.append(np.hstack([boxes[:, :4], points, boxes[:, 4:]]).astype(np.float32))
        return found
