"""Turn what users type into typed settings."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from pydantic import ValidationError

from facetell.engine.task import Task
from facetell.errors import FacetellError, unknown

AnyTask = TypeVar("AnyTask", bound=Task)

_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}
_NUMBER = r"\d+(?:\.\d+)?"


def flatten(task: Task) -> dict[str, Any]:
    """Every setting by its own name, the trainer's included."""
    settings = asdict(task)
    training = settings.pop("training")
    return settings | training


def override(task: AnyTask, changes: Mapping[str, Any]) -> AnyTask:
    """The task with some settings changed. Values may be text, as on a command line."""
    known = flatten(task)
    for name in changes:
        if name not in known:
            raise unknown("setting", name, known)
    for_trainer = {name: value for name, value in changes.items() if hasattr(task.training, name)}
    own = {name: value for name, value in changes.items() if name not in for_trainer}
    try:
        return replace(task, training=replace(task.training, **for_trainer), **own)
    except ValidationError as error:
        problems = (f"{problem['loc'][0]}={problem['input']}: {problem['msg']}" for problem in error.errors())
        raise FacetellError(f"bad setting {'; '.join(problems)}") from None


def seconds(duration: float | str) -> float:
    """A duration such as 90, "45s", "30m" or "8h30m", in seconds."""
    text = duration.lower().replace(" ", "") if isinstance(duration, str) else f"{duration:f}"
    total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(f"({_NUMBER})([hms]?)", text))
    if not re.fullmatch(f"{_NUMBER}|({_NUMBER}[hms])+", text) or total <= 0:
        raise FacetellError(f"{duration!r} is not a duration: write it like 45s, 30m or 8h30m")
    return total
