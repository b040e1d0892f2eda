"""Each task: its data, its loss and its answer. Tasks never import each other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from facetell.errors import unknown

if TYPE_CHECKING:
    from facetell.engine.task import Task
    from facetell.tasks.deepfake.task import Deepfake


def recipe(task: str, name: str = "quick", settings: Mapping[str, Any] | None = None) -> Task:
    """A task's named recipe, with some settings changed."""
    # Imported here, so that a worker loads no more than the part of one task that it runs.
    from facetell.engine.settings import override
    from facetell.tasks.attribution.recipes import RECIPES as ATTRIBUTION
    from facetell.tasks.deepfake.recipes import RECIPES as DEEPFAKE
    from facetell.tasks.keypoints.recipes import RECIPES as KEYPOINTS

    recipes: dict[str, Mapping[str, Task]] = {"deepfake": DEEPFAKE, "attribution": ATTRIBUTION, "keypoints": KEYPOINTS}
    if task not in recipes:
        raise unknown("task", task, recipes)
    if name not in recipes[task]:
        raise unknown(f"{task} recipe", name, recipes[task])
    return override(recipes[task][name], settings or {})


def deepfake_recipe(name: str, settings: Mapping[str, Any] | None) -> Deepfake:
    return cast("Deepfake", recipe("deepfake", name, settings))


def task_type(task: str) -> type[Task]:
    return type(recipe(task))
