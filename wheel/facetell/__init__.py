"""Face forensics for competitions and practice."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from facetell.version import __version__

if TYPE_CHECKING:
    from facetell.api import (
        blend,
        bundle,
        check,
        demo,
        demo_data,
        explain,
        load,
        morph,
        prepare,
        project_time,
        scan,
        submit,
        train,
        training_bundle,
        validate,
    )
    from facetell.engine.classifier import Classifier
    from facetell.engine.kaggle.conventions import find_test_data, find_training_data
    from facetell.engine.metric import Metric
    from facetell.engine.task import Task
    from facetell.errors import FacetellError
    from facetell.media.faces.detector import FaceDetector
    from facetell.media.ops import Op
    from facetell.media.video.reader import read_frames

# Otherwise albumentations asks PyPI for its latest version when it is imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

_MODULES = {
    "api": "blend bundle check demo demo_data explain load morph prepare project_time scan submit train "
    "training_bundle validate",
    "engine.classifier": "Classifier",
    "engine.kaggle.conventions": "find_test_data find_training_data",
    "engine.metric": "Metric",
    "engine.task": "Task",
    "errors": "FacetellError",
    "media.faces.detector": "FaceDetector",
    "media.ops": "Op",
    "media.video.reader": "read_frames",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
if not TYPE_CHECKING:  # a type checker takes the imports above for the public names
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # Names load on first use, so that reading a video or asking for --help does not pay for the rest.
    if name not in _HOMES:
        raise AttributeError(f"module 'facetell' has no attribute {name!r}")
    return getattr(importlib.import_module(f"facetell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
