"""Each task: its data, its loss and its answer. Tasks never import each other."""

from collections.abc import Mapping
from typing import Any, cast

from facetell.engine.settings import override
from facetell.engine.task import Task
from facetell.errors import unknown
from facetell.tasks.attribution.recipes import RECIPES as ATTRIBUTION_RECIPES
from facetell.tasks.deepfake.recipes import RECIPES as DEEPFAKE_RECIPES
from facetell.tasks.deepfake.task import Deepfake
from facetell.tasks.keypoints.recipes import RECIPES as KEYPOINT_RECIPES

RECIPES: dict[str, Mapping[str, Task]] = {
    "deepfake": DEEPFAKE_RECIPES,
    "attribution": ATTRIBUTION_RECIPES,
    "keypoints": KEYPOINT_RECIPES,
}


def recipe(task: str, name: str = "quick", settings: Mapping[str, Any] | None = None) -> Task:
    """A task's named recipe, with some settings changed."""
    if task not in RECIPES:
        raise unknown("task", task, RECIPES)
    if name not in RECIPES[task]:
        raise unknown(f"{task} recipe", name, RECIPES[task])
    return override(RECIPES[task][name], settings or {})


def deepfake_recipe(name: str, settings: Mapping[str, Any] | None) -> Deepfake:
    return cast(Deepfake, recipe(Deepfake.name, name, settings))


def task_type(task: str) -> type[Task]:
    return type(recipe(task))
