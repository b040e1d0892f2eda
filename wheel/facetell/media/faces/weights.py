"""Find or download a face detector's weights, and check them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from facetell.errors import FacetellError
from facetell.files import sha256
from facetell.lazy import LazyModule

hub, hub_settings, pooch = map(LazyModule, ("huggingface_hub", "huggingface_hub.constants", "pooch"))


class WeightsUnavailableError(FacetellError):
    """The weights are not on this machine and cannot be downloaded."""


@dataclass(frozen=True)
class Weights:
    file: str
    sha256: str
    download: Callable[["Weights"], str]  # gives the path of the downloaded file

    def find(self, folder: Path | None = None) -> Path:
        """Look in `folder` alone if given. Otherwise in FACETELL_MODELS, then in the cache, then download."""
        if folder is not None:
            return self._checked(folder / self.file)
        for place in filter(None, (os.environ.get("FACETELL_MODELS"), str(_cache()))):
            if (path := Path(place).absolute() / self.file).exists():
                return self._checked(path)
        try:
            downloaded = self.download(self)
        except Exception as error:  # the HTTP libraries' errors have no common base
            cause = str(error).partition("\n")[0]
            raise WeightsUnavailableError(
                f"cannot download {self.file} ({cause}). Put it in a folder and name that in FACETELL_MODELS"
            ) from None
        return self._checked(Path(downloaded))

    def _checked(self, path: Path) -> Path:
        if not path.exists():
            raise WeightsUnavailableError(f"{path}: the face detector's weights are missing")
        if sha256(path) != self.sha256:
            raise FacetellError(f"{path}: damaged, or not the expected weights. Replace or delete it")
        return path


def from_hub(repository: str, revision: str, weights: Weights) -> str:
    return str(hub.hf_hub_download(repository, weights.file, revision=revision))


def from_url(folder_url: str, weights: Weights) -> str:
    if hub_settings.HF_HUB_OFFLINE:
        raise OSError("HF_HUB_OFFLINE is set")
    store = pooch.create(_cache(), folder_url, registry={weights.file: weights.sha256}, retry_if_failed=2)
    return str(store.fetch(weights.file))


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "facetell"


WEIGHTS = {
    "yunet": Weights(
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        partial(from_hub, "opencv/face_detection_yunet", "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"),
    ),
    "retinaface": Weights(
        "mobilenet0.25_Final.pth",
        "ed6fa7d45a5179f03cb5ce82c73b0c6711372968e53782e88395acee88d319e1",
        partial(
            from_url,
            "https://raw.githubusercontent.com/biubug6/Face-Detector-1MB-with-landmark/"
            "2b075657aef954b9426f938ac7fce100b6910fe6/weights",
        ),
    ),
}


def detector_files(detector: str | None) -> list[Path]:
    """What a run must hold in order to use the detector offline."""
    return [WEIGHTS[detector].find()] if detector in WEIGHTS else []


def detector_packages(detector: str | None) -> list[str]:
    return ["facenet-pytorch"] if detector == "mtcnn" else []
