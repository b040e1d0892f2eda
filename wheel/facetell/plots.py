"""Figures for notebooks. Each function returns a matplotlib `Figure`, and takes `train`'s arguments of the same name.

>>> from facetell import plots
>>> plots.curves("run")
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from facetell import tasks
from facetell.engine.reports.figures import plot_curves as curves
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.outputs import claim_folder
from facetell.tasks.deepfake.plots import plot_faces, plot_margins
from facetell.tasks.keypoints.plots import plot_filters

__all__ = ["curves", "faces", "filters", "margins", "samples"]


def faces(cache: StrPath, *, recipe: str = "quick", settings: Mapping[str, Any] | None = None) -> Figure:
    """A face cache's real and fake faces, masks and augmentations, as in `faces("cache")`."""
    return plot_faces(tasks.recipe("deepfake", recipe, settings), cache)


def margins(cache: StrPath, *, recipe: str = "quick", settings: Mapping[str, Any] | None = None) -> Figure:
    """A face cache's faces at several margins, as in `margins("cache")`."""
    return plot_margins(tasks.recipe("deepfake", recipe, settings), cache)


def samples(
    task: str, data: StrPath, run: StrPath, *, recipe: str = "quick", settings: Mapping[str, Any] | None = None
) -> Figure:
    """What attribution or keypoint training into `run` will see, as in `samples("keypoints", "DATA", "run")`."""
    if task == "deepfake":
        raise FacetellError("plots.faces shows the samples of a face cache")
    claim_folder(Path(run), "run")
    settled = tasks.recipe(task, recipe, settings).training_data(Path(data), Path(run) / "cache")
    return import_module(f"facetell.tasks.{task}.plots").plot_samples(*settled)


def filters(run: StrPath) -> Figure:
    """The filters of a run's first layer, as in `filters("run")`."""
    return plot_filters(tasks.open_run(Path(run)))
