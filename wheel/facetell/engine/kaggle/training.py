"""A bundle to train from in an offline Kaggle notebook: wheels, and the weights that a recipe starts from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from timm.models._hub import save_for_hf

from facetell.engine.kaggle.bundle import Bundle, pack
from facetell.engine.kaggle.conventions import Names
from facetell.engine.task import Task
from facetell.files import copy
from facetell.media.faces.detector import default_detector
from facetell.models.encoder import create_encoder

TRAINING_NOTEBOOK = "training.ipynb"
# What training needs beyond inference, and that Kaggle's image may lack.
_PACKAGES = (
    "accelerate",
    "ml-dtypes",
    "onnx",
    "onnx-ir",
    "onnxscript",
    "pooch",
    "protobuf",
    "segmentation-models-pytorch",
)


def make_training_bundle(
    task: Task,
    recipe: str,
    settings: Mapping[str, Any],
    out: Path,
    names: Names,
    pythons: Sequence[str],
    limit_mb: float,
) -> Bundle:
    changes = dict(settings)
    if "detector" in task.settings() and not task.detector:
        task = task.with_settings({"detector": changes.setdefault("detector", default_detector())})

    def add_weights(folder: Path) -> dict[str, Any]:
        for asset in task.assets():
            copy(asset, folder / asset.name)
        if task.pretrained:  # as a folder that timm's local-dir: reads
            save_for_hf(create_encoder(task.encoder, task.size, pretrained=True), str(folder), safe_serialization=True)
        described = {"task": task.name, "recipe": recipe, "settings": changes, "pythons": list(pythons)}
        return {"runs": [], "training": described | {"has_encoder": task.pretrained}}

    return pack(add_weights, [*_PACKAGES, *task.packages()], TRAINING_NOTEBOOK, out, names, pythons, limit_mb)
