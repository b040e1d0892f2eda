"""What a classifier's submission holds: one probability, a column for each class, or labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from facetell.engine.data.tables import whole_number
from facetell.errors import FacetellError, named

_SETTLE = "Name the competition's metric with --metric"


@dataclass(frozen=True)
class Form:
    columns: Sequence[str]  # beside the id
    classes: Sequence[int] = ()  # whose probability each holds. None for labels.

    def cells(self, answer: Any, labels: Sequence[str]) -> list[Any]:
        """`answer` has `chances`, by class, and the `index` of the class that it decides for."""
        return [round(answer.chances[own], 6) for own in self.classes] or [labels[answer.index]]

    def described(self, names: Sequence[str]) -> str:
        if len(self.classes) == 1:
            return f"the probability of {names[self.classes[0]]}"
        return "a probability for each class" if self.classes else "labels"


def choose_form(task: Any, sample: dict[str, set[str]] | None, where: object) -> Form:
    """`task` is a `Classifier`, and `sample` has the cells of each of the sample submission's columns but the id."""
    classes, labels, scored = task.classes, task.spellings, task.scored
    if sample is None:
        if (scored or task.usual_submission) == "labels":
            return Form(task.columns[1:])
        return (
            Form(task.columns[1:], [_positive(task, "", where)])
            if len(classes) == 2
            else Form(labels, range(len(classes)))
        )
    if len(sample) > 1:
        order = [_class_in(column, classes, labels) for column in sample]
        if None in order or sorted(order) != list(range(len(classes))):  # type: ignore[type-var]
            raise FacetellError(f"{where}: the columns {named(sample)} are not the run's classes, {named(classes)}")
        return Form(list(sample), order)  # type: ignore[arg-type]

    [(column, cells)] = sample.items()
    cells = {whole_number(cell).lower() for cell in cells if cell}
    numbers = {cell for cell in cells if re.fullmatch(r"-?\d*[.,]?\d+(e-?\d+)?", cell)}
    if any(not cell.lstrip("-").isdigit() for cell in numbers - set(labels)):
        shown = "probabilities"
    elif (cells - numbers) & {label.lower() for label in labels} or len(classes) > 2:
        shown = "labels"
    else:  # whole numbers may be placeholders for either
        shown = scored or ("probabilities" if task.usual_submission == "probabilities" else "")
    if not shown:
        raise FacetellError(f"{where}: cannot tell whether {column} is to hold labels or probabilities. {_SETTLE}")
    if scored not in (None, shown):
        raise FacetellError(f"{where}: {column} holds {shown}, and the metric {task.metric} scores {scored}. {_SETTLE}")
    if shown == "labels":
        return Form([column])
    if len(classes) > 2:
        raise FacetellError(f"{where}: {column} holds one probability, and the run has {len(classes)} classes")
    return Form([column], [_positive(task, column, where)])


def _positive(task: Any, column: str, where: object) -> int:
    """The class that the column is named for, or else the task's positive one."""
    words = set(re.findall(r"[a-z]+", column.lower()))
    meant = [number for number, name in enumerate(task.classes) if name.lower() in words]
    if len(meant) == 1 and task.positive is None:
        return meant[0]
    if task.positive_class is None:
        raise FacetellError(
            f"{where}: is the probability that of {' or of '.join(task.classes)}? Train with --set positive=NAME"
        )
    return int(task.positive_class)


def _class_in(column: str, classes: Sequence[str], labels: Sequence[str]) -> int | None:
    """The class that a column is named for, as in cat, class_3 or cat_probability."""
    known = {name.lower(): number for names in (classes, labels) for number, name in enumerate(names)}
    bare = re.sub(
        r"^(p|c|prob|probability|class|label)[_ ]?(?=\d)|^(p|prob|probability|class|label)_|_(prob|probability)$",
        "",
        column.lower(),
    )
    return known.get(column.lower(), known.get(bare))
