"""Figures for notebooks. Each function returns a matplotlib `Figure`."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from facetell import tasks
from facetell.engine.curves import plot_curves as curves
from facetell.files import StrPath
from facetell.tasks.deepfake.gallery import plot_faces, plot_margins

__all__ = ["curves", "faces", "margins"]


def faces(cache: StrPath, *, recipe: str = "quick", settings: Mapping[str, Any] | None = None) -> Figure:
    """A face cache's real and fake faces, masks and augmentations."""
    return plot_faces(tasks.deepfake_recipe(recipe, settings), cache)


def margins(cache: StrPath, *, recipe: str = "quick", settings: Mapping[str, Any] | None = None) -> Figure:
    """A face cache's faces at several margins."""
    return plot_margins(tasks.deepfake_recipe(recipe, settings), cache)
