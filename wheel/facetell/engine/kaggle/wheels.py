"""The wheels of a bundle: facetell's own, and those that Kaggle's image lacks."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from facetell.errors import FacetellError
from facetell.version import __version__

# Kaggle's image is Ubuntu 22.04 or later, so any glibc up to 2.35 will do.
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36))]
_WHEEL = "Wheel-Version: 1.0\nGenerator: facetell\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack_own_wheel(folder: Path) -> None:
    """Pack the code that is running now, since an installed facetell has no source tree to build from."""
    package = Path(__file__).parents[2]
    sources = sorted(
        path for path in package.rglob("[!.]*") if path.suffix in (".py", ".typed", ".ipynb", ".json", ".html")
    )
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in sources}
    name = f"facetell-{__version__}"
    installed = metadata.distribution("facetell")
    files[f"{name}.dist-info/METADATA"] = (
        installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    ).encode()
    files[f"{name}.dist-info/WHEEL"] = _WHEEL.encode()
    record = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)


def download_wheels(folder: Path, packages: Sequence[str], pythons: Sequence[str]) -> None:
    """Fetch the versions that are installed here, so that the kernel computes what this machine does."""
    pinned = [f"{name}=={metadata.version(name)}" for name in packages]
    # Each into a folder of its own, since some wheels serve several Pythons.
    with TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor() as pool:
        list(pool.map(lambda python: _download(Path(mkdtemp(dir=scratch)), pinned, python), pythons))
        for wheel in Path(scratch).rglob("*.whl"):
            wheel.replace(folder / wheel.name)


def _download(folder: Path, pinned: Sequence[str], python: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary=:all:"]
    command += ["--dest", str(folder), "--python-version", python, *(f"--platform={name}" for name in _PLATFORMS)]
    result = subprocess.run([*command, *pinned], capture_output=True, text=True)
    if result.returncode:
        cause = result.stderr.strip().splitlines()[-1:]
        raise FacetellError(f"cannot fetch {' '.join(pinned)} for Python {python}: {''.join(cause)}")


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
