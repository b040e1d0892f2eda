"""Rehearse on Kaggle's package versions, with no network and read-only inputs. The checkout's answers must match.

python -m benchmarks.rehearse VIDEOS RUN --work FOLDER
python -m benchmarks.rehearse COMPETITION TASK --train METRIC --work FOLDER    (the training kernel first)

A run is submitted in each runtime, with a timm that lacks its encoder and a GPU that fails.

Needs Linux with `unshare` and `ip`, and uv (pip install uv). The environments in FOLDER take about 7 GB each.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import facetell

IMAGE = [
    *("timm==1.0.26", "opencv-python-headless==4.13.*", "numpy==2.1.*", "pandas==2.3.*", "scikit-learn==1.6.*"),
    *("albumentations==2.0.8", "safetensors", "typer", "pydantic", "requests", "nbconvert", "ipykernel", "pip"),
    "matplotlib",
]
TORCHES = {"3.13": ["torch==2.11.*", "torchvision==0.26.*"], "3.12": ["torch==2.10.*", "torchvision==0.25.*"]}
LAYOUTS = {
    "3.13": ("datasets/someone/bundle", "competitions/dfdc", "notebooks/someone/training"),
    "3.12": ("bundle", "dfdc", "training"),
}
# New namespaces: the loopback alone, which Jupyter needs, and the inputs mounted read-only.
SEALED = 'ip link set lo up && mount --bind -o ro "$0" "$0" && ! touch "$0/x" 2>/dev/null && exec "$@"'
PRETENDED_GPU = """
import ctypes.util, os
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
ctypes.util.find_library = lambda name, find=ctypes.util.find_library: name == "cuda" or find(name)
if os.environ["CUDA_VISIBLE_DEVICES"]:
    import torch
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
"""
BUDGET = "8h"  # ample on both sides, so that both spend the same effort


def environment(folder, version):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", version, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *IMAGE, *TORCHES[version]], check=True)
    return folder / "bin"


def execute(programs, notebook, root, **settings):
    working = notebook.parent
    subprocess.run(
        [
            *("unshare", "--map-root-user", "--net", "--mount", "sh", "-c", SEALED, root),
            *(programs / "python", "-m", "nbconvert", "--execute", "--to", "notebook", notebook.name),
        ],
        cwd=working,
        env=settings
        | {"FACETELL_INPUT_ROOT": str(root), "HOME": str(working), "PATH": f"{programs}:{os.defpath}:/usr/sbin:/sbin"},
        check=True,
    )
    assert "not installed" not in notebook.with_suffix(".nbconvert.ipynb").read_text(), "ONNX Runtime was passed over"
    return "FALLS BACK" in notebook.with_suffix(".nbconvert.ipynb").read_text()


def saboteurs(scratch, runtime):
    """A folder that hides the image's timm behind one with no encoder, and for `cuda` claims a GPU that cannot work."""
    (folder := scratch / f"saboteurs-{runtime}").mkdir()
    (folder / "timm.py").write_text("raise ImportError('this timm knows no encoder')")
    if runtime == "cuda":
        (folder / "sitecustomize.py").write_text(PRETENDED_GPU)
    return folder


def submit(programs, root, kernel, model, scratch, runtime="auto"):
    """The largest difference between the kernel's submission and the checkout's."""
    working = shutil.copytree(kernel, scratch / f"submitting-{runtime}")
    settings = {"FACETELL_BUDGET": BUDGET, "FACETELL_RUNTIME": runtime, "PYTHONPATH": str(saboteurs(scratch, runtime))}
    fell_back = execute(programs, working / "submission.ipynb", root, **settings)
    assert fell_back == (runtime == "cuda"), f"falling back was {fell_back} in the runtime {runtime}"
    inputs, sample = facetell.find_test_data(root)
    facetell.submit(inputs, model, scratch / "expected.csv", sample=sample, budget=BUDGET)
    written, expected = (pd.read_csv(path) for path in (working / "submission.csv", scratch / "expected.csv"))
    pd.testing.assert_frame_equal(written, expected, atol=1e-3)
    return len(written), (written.select_dtypes("number") - expected.select_dtypes("number")).abs().to_numpy().max(
        initial=0
    )


def from_a_run(programs, bundle, videos, layout, scratch):
    root = scratch / "input"
    shutil.copytree(bundle.folder, root / layout[0])
    names = [path.name for path in shutil.copytree(videos, root / layout[1] / "test_videos").iterdir()]
    pd.DataFrame({"filename": names, "label": 0.5}).to_csv(root / layout[1] / "sample_submission.csv", index=False)
    # With torch, the answers come through the model process.
    runtimes = ("onnx", "torch", "cuda")
    return max(submit(programs, root, bundle.kernel_folder, bundle.folder, scratch, own) for own in runtimes)


def from_training(programs, bundle, competition, layout, scratch, metric):
    root = scratch / "input"
    shutil.copytree(bundle.folder, root / layout[0])
    shutil.copytree(competition, root / layout[1])
    working = shutil.copytree(bundle.kernel_folder, scratch / "training")
    execute(programs, working / "training.ipynb", root, FACETELL_BUDGET="40s", FACETELL_METRIC=metric)
    shutil.copytree(working, root / layout[2], ignore=shutil.ignore_patterns(".*"))
    return submit(programs, root, working / "bundle-kernel", working / "run", scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", help="a run, or with --train a task")
    parser.add_argument("--train", metavar="METRIC")
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    shutil.rmtree(work / "bundle-kernel", ignore_errors=True)  # bundling would keep an earlier notebook
    bundle = (facetell.training_bundle if arguments.train else facetell.bundle)(arguments.model, work / "bundle")
    rehearse = partial(from_training, metric=arguments.train) if arguments.train else from_a_run
    for version, layout in LAYOUTS.items():
        programs = environment(work / version, version)
        with tempfile.TemporaryDirectory() as scratch:
            rows, difference = rehearse(programs, bundle, arguments.data, layout, Path(scratch))
        print(f"Python {version}: {rows} rows, largest difference {difference:.1e}", flush=True)


if __name__ == "__main__":
    main()
