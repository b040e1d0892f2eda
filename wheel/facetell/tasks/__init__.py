"""The three tasks, which never import each other.

Each has `settings`, `task`, `data` (listing), `prepare` (checks), `training`, `inference`, `plots` and `demo`.
"""

from collections.abc import Mapping
from typing import Any

from facetell import defaults
from facetell.engine.run import Run
from facetell.engine.task import TASKS, Task
from facetell.errors import unknown
from facetell.tasks.attribution.task import Attribution
from facetell.tasks.deepfake.task import Deepfake
from facetell.tasks.keypoints.task import Keypoints

__all__ = ["Attribution", "Deepfake", "Keypoints", "open_run", "recipe"]

open_run = Run.open  # from here, it knows these three tasks


def recipe(task: str | Task, name: str = defaults.RECIPE, settings: Mapping[str, Any] | None = None) -> Any:
    """A task's named recipe, with some settings changed. A task object stands for its default recipe."""
    if isinstance(task, Task):
        return (task if name == defaults.RECIPE else task.from_recipe(name)).with_settings(settings)
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    return TASKS[task].from_recipe(name).with_settings(settings)
