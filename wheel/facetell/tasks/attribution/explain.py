"""The sections of an attribution's `explain` page."""

from typing import Any

from facetell.engine.reports.exhibits import Case, Exhibit, Shown, beside_map
from facetell.media.pictures.photo import Photo
from facetell.tasks.attribution.inference import cut_views, spread

_CROPS = 3


def exhibits(case: Case) -> list[Exhibit]:
    task: Any = case.run.task
    photo, answer = Photo(case.decoded), case.answer
    views = cut_views(task, photo.rgb(), spread(task.crops)[:_CROPS])
    first = "the centre of the picture" if task.short_side else "the whole picture"
    names = [first, *(f"crop {number}" for number in range(1, len(views)))]
    heats = case.activation_maps(views, answer.index)
    details = [Shown(beside_map(view, heat), name) for view, heat, name in zip(views, heats, names, strict=True)]
    whole = Shown(photo.rgb(min(case.picture_side, max(photo.size))), "{} × {}".format(*photo.size))
    crops = f", and {task.crops} crop(s) of that size at the picture's own scale" * bool(task.crops)
    legend = f"Red marks what speaks most for {answer.label} (a class activation map)." * case.with_maps
    bars = sorted(answer.probabilities.items(), key=lambda pair: -pair[1])
    return [
        Exhibit("Classes", [task.caveat] * (len(bars) > 2), bars=bars, pictures=[whole]),
        Exhibit("What the model saw", details=details, legend=legend),
        Exhibit(
            "What was not looked at",
            [f"The model saw {first} at {task.size} px{crops}. It reads neither metadata nor watermarks."],
        ),
    ]
