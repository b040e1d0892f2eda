"""Rehearse a submission: Kaggle's package versions, no network, read-only inputs, and the checkout's answers to match.

python -m benchmarks.rehearse VIDEOS RUN --work FOLDER

Needs Linux with `unshare` and `ip`, and uv (pip install uv). The environments in FOLDER take about 7 GB each.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import facetell

IMAGE = [
    *("timm==1.0.26", "opencv-python-headless==4.13.*", "numpy==2.1.*", "pandas==2.3.*", "scikit-learn==1.6.*"),
    *("albumentations==2.0.8", "safetensors", "typer", "pydantic", "requests", "nbconvert", "ipykernel", "pip"),
]
TORCHES = {"3.13": ["torch==2.11.*", "torchvision==0.26.*"], "3.12": ["torch==2.10.*", "torchvision==0.25.*"]}
LAYOUTS = {"3.13": ("datasets/someone/bundle", "competitions/dfdc"), "3.12": ("bundle", "dfdc")}
# New namespaces: the loopback alone, which Jupyter needs, and the inputs mounted read-only.
SEALED = 'ip link set lo up && mount --bind -o ro "$0" "$0" && ! touch "$0/x" 2>/dev/null && exec "$@"'
BUDGET = "8h"  # ample on both sides, so that both spend the same effort


def environment(folder, version):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", version, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *IMAGE, *TORCHES[version]], check=True)
    return folder / "bin"


def run_kernel(programs, bundle, videos, expected, layout, scratch):
    root, working = scratch / "input", scratch / "working"
    shutil.copytree(bundle.folder, root / layout[0])
    shutil.copytree(videos, root / layout[1] / "test_videos")
    expected.assign(label=0.5).to_csv(root / layout[1] / "sample_submission.csv", index=False)
    shutil.copytree(bundle.kernel_folder, working)
    settings = {"FACETELL_INPUT_ROOT": str(root), "FACETELL_BUDGET": BUDGET}
    subprocess.run(
        [
            *("unshare", "--map-root-user", "--net", "--mount", "sh", "-c", SEALED, root),
            *(programs / "python", "-m", "nbconvert", "--execute", "--to", "notebook", "submission.ipynb"),
        ],
        cwd=working,
        env=settings | {"HOME": str(working), "PATH": f"{programs}:{os.defpath}:/usr/sbin:/sbin"},
        check=True,
    )
    assert "not installed" not in (working / "submission.nbconvert.ipynb").read_text(), "ONNX Runtime was passed over"
    return pd.read_csv(working / "submission.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    shutil.rmtree(work / "bundle-kernel", ignore_errors=True)  # bundling would keep an earlier notebook
    bundle = facetell.bundle(arguments.run, work / "bundle")
    answers = facetell.submit(arguments.videos, arguments.run, None, budget=BUDGET).table()
    expected = answers[["id", "label"]].rename(columns={"id": "filename"})
    differences = []
    for version, layout in LAYOUTS.items():
        programs = environment(work / version, version)
        with tempfile.TemporaryDirectory() as scratch:
            written = run_kernel(programs, bundle, arguments.videos, expected, layout, Path(scratch))
        assert written["filename"].tolist() == expected["filename"].tolist()
        differences.append((written["label"] - expected["label"]).abs().max())
        print(f"Python {version}: {len(written)} rows, largest difference {differences[-1]:.1e}", flush=True)
    sys.exit(int(max(differences) > 1e-3))


if __name__ == "__main__":
    main()
