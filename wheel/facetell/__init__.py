"""Face forensics for competitions and practice."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facetell.api import (
        bundle,
        demo,
        demo_data,
        explain,
        load,
        morph,
        prepare,
        project_time,
        submit,
        train,
        validate,
    )
    from facetell.engine.kaggle import find_test_data
    from facetell.errors import FacetellError
    from facetell.media.faces import FaceDetector
    from facetell.media.ops import Op
    from facetell.media.video import read_frames

__version__ = "0.4.0"
__all__ = [
    "FaceDetector",
    "FacetellError",
    "Op",
    "bundle",
    "demo",
    "demo_data",
    "explain",
    "find_test_data",
    "load",
    "morph",
    "prepare",
    "project_time",
    "read_frames",
    "submit",
    "train",
    "validate",
]

# Otherwise albumentations asks PyPI for its latest version when it is imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

_HOMES = {
    "FaceDetector": "media.faces",
    "FacetellError": "errors",
    "Op": "media.ops",
    "find_test_data": "engine.kaggle",
    "read_frames": "media.video",
}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that reading a video or asking for --help does not pay for torch.
    if name not in __all__:
        raise AttributeError(f"module 'facetell' has no attribute {name!r}")
    return getattr(importlib.import_module(f"facetell.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
