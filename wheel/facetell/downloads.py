"""Find or download a file of published weights, and check it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from facetell.errors import FacetellError
from facetell.files import sha256
from facetell.lazy import LazyModule

hub, hub_settings, pooch = map(LazyModule, ("huggingface_hub", "huggingface_hub.constants", "pooch"))


class WeightsUnavailableError(FacetellError):
    """The weights are not on this machine and cannot be downloaded."""


@dataclass(frozen=True)
class Weights:
    file: str  # its name on this machine
    sha256: str
    url: str
    download: Callable[[], str]  # gives the path of the downloaded file

    @classmethod
    def on_hub(cls, file: str, digest: str, repository: str, revision: str, name_there: str = "") -> Self:
        name = name_there or file
        url = f"https://huggingface.co/{repository}/resolve/{revision}/{name}"
        return cls(file, digest, url, lambda: str(hub.hf_hub_download(repository, name, revision=revision)))

    @classmethod
    def at_url(cls, file: str, digest: str, folder_url: str) -> Self:
        def download() -> str:
            if hub_settings.HF_HUB_OFFLINE:
                raise OSError("HF_HUB_OFFLINE is set")
            return str(pooch.create(cache_folder(), folder_url, registry={file: digest}, retry_if_failed=2).fetch(file))

        return cls(file, digest, f"{folder_url}/{file}", download)

    def find(self, folder: Path | None = None) -> Path:
        """Look in `folder` alone if given. Otherwise in FACETELL_MODELS, then in the cache, then download."""
        if folder is not None:
            return self._checked(folder / self.file)
        for place in filter(None, (os.environ.get("FACETELL_MODELS"), str(cache_folder()))):
            if (path := Path(place).absolute() / self.file).exists():
                return self._checked(path)
        try:
            downloaded = self.download()
        except Exception as error:  # the HTTP libraries' errors have no common base
            cause = str(error).partition("\n")[0]
            raise WeightsUnavailableError(
                f"cannot download {self.url} ({cause}). "
                f"Save it as {self.file} in a folder, and name that folder in FACETELL_MODELS"
            ) from None
        return self._checked(Path(downloaded))

    def _checked(self, path: Path) -> Path:
        if not path.exists():
            raise WeightsUnavailableError(f"{path}: these weights are missing")
        if sha256(path) != self.sha256:
            raise FacetellError(f"{path}: damaged, or not the expected weights. Replace or delete it")
        return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "facetell"
