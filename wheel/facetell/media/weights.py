"""Find or download a face detector's weights, and check them."""

import os
import shutil
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from facetell.errors import FacetellError
from facetell.files import atomic, sha256


class WeightsUnavailableError(FacetellError):
    """The weights are not on this machine and cannot be downloaded."""


@dataclass(frozen=True)
class Weights:
    file: str
    url: str
    sha256: str

    def find(self, folder: Path | None = None) -> Path:
        """Look in `folder` alone if given. Otherwise in FACETELL_MODELS, then in the cache, then download."""
        if folder is not None:
            return self._checked(folder / self.file)
        if (named := os.environ.get("FACETELL_MODELS")) and (path := Path(named).absolute() / self.file).exists():
            return self._checked(path)
        cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "facetell" / self.file
        if not cached.exists():
            self._download(cached)
        return self._checked(cached)

    def _checked(self, path: Path) -> Path:
        if not path.exists():
            raise WeightsUnavailableError(f"{path}: the face detector's weights are missing")
        if sha256(path) != self.sha256:
            raise FacetellError(f"{path}: damaged, or not the expected weights. Replace it with {self.url}")
        return path

    def _download(self, target: Path) -> None:
        try:
            with atomic(target) as scratch:
                with urllib.request.urlopen(self.url, timeout=20) as reply, scratch.open("wb") as file:
                    shutil.copyfileobj(reply, file)
                if sha256(scratch) != self.sha256:
                    raise OSError("the download has the wrong hash")
        except OSError as error:
            raise WeightsUnavailableError(
                f"cannot download {self.url} ({error}). Put {self.file} in a folder and name it in FACETELL_MODELS"
            ) from None


WEIGHTS = {
    "yunet": Weights(
        "face_detection_yunet_2023mar.onnx",
        "https://huggingface.co/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
    "retinaface": Weights(
        "mobilenet0.25_Final.pth",
        "https://raw.githubusercontent.com/biubug6/Face-Detector-1MB-with-landmark/"
        "2b075657aef954b9426f938ac7fce100b6910fe6/weights/mobilenet0.25_Final.pth",
        "ed6fa7d45a5179f03cb5ce82c73b0c6711372968e53782e88395acee88d319e1",
    ),
}


def detector_files(detector: str | None) -> list[Path]:
    """What a run must hold in order to use the detector offline."""
    return [WEIGHTS[detector].find()] if detector in WEIGHTS else []


def detector_packages(detector: str | None) -> list[str]:
    return ["facenet-pytorch"] if detector == "mtcnn" else []
