"""The sections of an attribution's `explain` page."""

from typing import Any

import numpy as np

from facetell.engine.classifier import ClassAnswer
from facetell.engine.data.items import Item
from facetell.engine.reports.activation import activation_maps
from facetell.engine.reports.exhibits import PICTURE_SIDE, Exhibit, Shown, overlay
from facetell.media.pictures.photo import Photo
from facetell.tasks.attribution.inference import cut_views, spread

_CROPS = 3


def exhibits(item: Item, answer: ClassAnswer, run: Any) -> list[Exhibit]:
    photo, task = Photo(item.pixels()), run.task
    views = cut_views(photo.rgb(), task.size, spread(task.crops)[:_CROPS], task.grid)
    names = ["the whole picture", *(f"crop {number}" for number in range(1, len(views)))]
    heats = activation_maps(run, views, answer.index)
    details = [
        Shown(np.hstack([view, overlay(view, heat)]), name)
        for view, heat, name in zip(views, heats, names, strict=True)
    ]
    whole = Shown(photo.rgb(min(PICTURE_SIDE, max(photo.size))), "{} × {}".format(*photo.size))
    seen = f"The model saw the picture at {task.size} px, and {task.crops} crop(s) of that size at its own scale."
    return [
        Exhibit(
            "Classes",
            [task.caveat],
            bars=sorted(answer.probabilities.items(), key=lambda pair: -pair[1]),
            pictures=[whole],
        ),
        Exhibit(
            "What the model saw",
            [f"Red marks what speaks most for {answer.label} (a class activation map)."],
            details=details,
        ),
        Exhibit("What was not looked at", [f"{seen} It reads neither metadata nor watermarks."]),
    ]
