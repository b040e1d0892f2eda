"""Each task: its data, its loss and its answer. Tasks never import each other."""

from facetell.engine.task import Task
from facetell.errors import unknown
from facetell.tasks.deepfake import recipes as deepfake
from facetell.tasks.deepfake.task import Deepfake

RECIPES = {Deepfake.name: deepfake.RECIPES}


def recipe(task: str, name: str = "quick") -> Task:
    if task not in RECIPES:
        raise unknown("task", task, RECIPES)
    if name not in RECIPES[task]:
        raise unknown(f"{task} recipe", name, RECIPES[task])
    return RECIPES[task][name]


def task_type(task: str) -> type[Task]:
    return type(recipe(task))
