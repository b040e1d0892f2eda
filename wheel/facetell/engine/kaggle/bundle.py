"""Pack runs and wheels into one flat folder for Kaggle, with the notebook that uses it."""

import json
import math
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from facetell.engine.inference.predictor import check_ensemble
from facetell.engine.inference.sample import check_form
from facetell.engine.kaggle.conventions import MAX_FILES, NOTEBOOK_FILE, UNKNOWN_OWNER, Names
from facetell.engine.kaggle.wheels import download_wheels, pack_own_wheel
from facetell.engine.run import BUNDLE_FORMAT, MANIFEST_FILE, Run
from facetell.errors import FacetellError
from facetell.files import copy, sha256, write_json, writing
from facetell.outputs import check_folder, claim_folder
from facetell.version import __version__

# What the engine needs beyond Kaggle's image, whose timm may lack a run's encoder.
_PACKAGES = ("av", "cloudpickle", "loky", "onnxruntime", "pi-heif", "timm")
_KERNEL = Path(__file__).parent
_DATASET_FILE = "dataset-metadata.json"
_KERNEL_FILE = "kernel-metadata.json"


@dataclass(frozen=True)
class Bundle:
    """What `facetell.bundle` wrote. `print(bundle("run", "out"))` gives its size and the commands to upload it."""

    folder: Path
    kernel_folder: Path
    names: Names
    megabytes: float
    limit_mb: float

    @property
    def fits(self) -> bool:
        return self.megabytes <= self.limit_mb

    def __str__(self) -> str:
        standing = "within" if self.fits else "OVER"
        limit = f", {standing} the limit of {self.limit_mb:g} MB" if math.isfinite(self.limit_mb) else ""
        size = f"{self.folder}: {self.megabytes:.0f} MB{limit}."
        if not self.fits:
            return f"{size} Bundle fewer or smaller models."
        dataset, kernel = (shlex.quote(str(folder)) for folder in (self.folder, self.kernel_folder))
        lines = [
            f"{size} To push it:",
            f"  kaggle datasets create -p {dataset}",
            f"  kaggle datasets status {self.names.owner}/{self.names.slug}    # until it says ready",
            f"  kaggle kernels push -p {kernel}",
            f"To update the dataset later: kaggle datasets version -p {dataset} -m update",
        ]
        if self.names.owner == UNKNOWN_OWNER:
            lines.append("First bundle again with --owner: the metadata lacks your Kaggle user name.")
        if not self.names.competition:
            lines.append("No competition is attached: name it with --competition, or add it in Kaggle's editor.")
        return "\n".join(lines)


def make_bundle(
    runs: Sequence[Run], out: Path, names: Names, pythons: Sequence[str], limit_mb: float, sample: Path | None
) -> Bundle:
    check_ensemble(runs)
    check_form(runs[0], sample)
    if out.resolve() in (run.folder.resolve() for run in runs):
        raise FacetellError(f"{out}: a bundle cannot replace its own input. Choose another folder")

    def add_runs(folder: Path) -> dict[str, Any]:
        return {"runs": [_add_run(run, folder, f"run{number}") for number, run in enumerate(runs)]}

    packages = [name for run in runs for name in run.task.packages()]
    return pack(add_runs, packages, NOTEBOOK_FILE, out, names, pythons, limit_mb)


def pack(
    fill: Callable[[Path], dict[str, Any]],
    packages: Sequence[str],
    notebook: str,
    out: Path,
    names: Names,
    pythons: Sequence[str],
    limit_mb: float,
) -> Bundle:
    """`fill` puts files in a folder, and gives what the manifest is to say of them."""
    out = out.resolve()
    kernel_folder = out.with_name(f"{out.name}-kernel")
    earlier = _earlier_files(out)
    check_folder(kernel_folder, "kernel")
    out.parent.mkdir(parents=True, exist_ok=True)
    # Built aside and moved in, so that a failed download leaves the last bundle whole.
    with writing(out), tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        folder = Path(scratch)
        contents = fill(folder)
        pack_own_wheel(folder)
        download_wheels(folder, sorted({*_PACKAGES, *packages}), pythons)
        hashes = {path.name: sha256(path) for path in sorted(folder.iterdir())}
        manifest = {"format": BUNDLE_FORMAT, "facetell": __version__, **contents, "hashes": hashes}
        write_json(folder / MANIFEST_FILE, manifest)
        if (count := len(list(folder.iterdir()))) > MAX_FILES:
            raise FacetellError(f"the bundle has {count} files and Kaggle takes {MAX_FILES}. Bundle fewer models")
        write_json(folder / _DATASET_FILE, names.dataset_metadata())
        out.mkdir(exist_ok=True)
        made = {path.name for path in folder.iterdir()}
        # In this order every file in `out` is in its manifest at any moment, so that a kill leaves nothing foreign.
        for name in earlier - made:
            (out / name).unlink()
        for name in sorted(made, key=lambda name: name != MANIFEST_FILE):
            shutil.move(folder / name, out / name)

    claim_folder(kernel_folder, "kernel")
    if not (kernel_folder / notebook).exists():  # one that is there may hold the user's settings
        copy(_KERNEL / notebook, kernel_folder / notebook)
    settings = next(filter(Path.exists, (kernel_folder / _KERNEL_FILE, _KERNEL / _KERNEL_FILE)))
    write_json(
        kernel_folder / _KERNEL_FILE, names.kernel_metadata(json.loads(settings.read_bytes()) | {"code_file": notebook})
    )
    return Bundle(out, kernel_folder, names, sum((out / name).stat().st_size for name in made) / 1e6, limit_mb)


def _earlier_files(out: Path) -> set[str]:
    """The files of the bundle that is in the folder now. Raises if it holds any other that is not hidden."""
    check_folder(out, "bundle")
    present = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.exists() else set()
    listed = json.loads((out / MANIFEST_FILE).read_bytes())["hashes"] if MANIFEST_FILE in present else None
    if foreign := present - ({MANIFEST_FILE, _DATASET_FILE, *listed} if listed else set()):
        raise FacetellError(f"{out} holds {min(foreign)}, which is no part of a bundle. Choose an empty folder")
    return present


def _add_run(run: Run, folder: Path, prefix: str) -> str:
    """Copy what inference needs. Models get the run's prefix; assets keep their names and are shared."""
    names = {name: name for name in run.hashes}
    names |= {name: f"{prefix}-{name}" for member in run.members for name in member.files}
    for name, new_name in names.items():
        shutil.copyfile(run.folder / name, folder / new_name)
    members = tuple(
        replace(
            member,
            weights=names[member.weights],
            graph=names[member.graph],
            extras=None,
            operations=names.get(member.operations or ""),
        )
        for member in run.members
    )
    hashes = {names[name]: digest for name, digest in run.hashes.items()}
    replace(run, folder=folder, members=members, hashes=hashes, file_name=f"{prefix}.json").save()
    return f"{prefix}.json"
