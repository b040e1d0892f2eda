"""A page with one file's answers, what they rest on, and how far they can be trusted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from facetell.engine.calibration import Calibration
from facetell.engine.data.items import Item
from facetell.engine.inference.predictor import Prediction, Predictor, default_effort, ensemble_calibration
from facetell.engine.reports.exhibits import Case, Exhibit
from facetell.engine.reports.page import write_page
from facetell.engine.run import Run
from facetell.engine.task import Effort
from facetell.errors import ItemError
from facetell.files import sha256
from facetell.outputs import OutputFiles
from facetell.version import __version__


class Opinion(NamedTuple):
    """What one run or ensemble says of an item."""

    runs: Sequence[Run]
    prediction: Prediction
    answer: Any
    calibration: Calibration | None
    exhibits: list[Exhibit]


def opinions(predictors: Sequence[Predictor], item: Item, effort: Effort, **style: Any) -> list[Opinion | ItemError]:
    """The item is read once for all the predictors, which are of one task. `style` has fields of `Case`."""
    task, panels = predictors[0].runs[0].task, [predictor.panels(effort) for predictor in predictors]
    decoded = task.read(item, effort, predictors[0].threads)
    examined = task.examine_all(decoded, [list(own.values()) for own in panels], True)
    given: list[Opinion | ItemError] = []
    for predictor, own, found in zip(predictors, panels, examined, strict=True):
        try:
            prediction = predictor.prediction(item, own, found)
        except ItemError as error:
            given.append(error)
            continue
        runs, answer = predictor.runs, predictor.answer(item, prediction)
        exhibits = runs[0].task.exhibits(Case(item, decoded, found.kept, answer, runs[0], **style))
        given.append(Opinion(runs, prediction, answer, ensemble_calibration(runs), exhibits))
    return given


def write_opinions(page: Path, file: Path, by_model: Mapping[str, Opinion | ItemError]) -> None:
    digest = sha256(file) if file.is_file() else ""
    write_page(page, "explain.html", name=file.name, by_model=by_model, digest=digest, version=__version__)


def explain(predictor: Predictor, path: Path, out: Path) -> Any:
    files = OutputFiles("page", [out], [path])
    [opinion] = opinions([predictor], predictor.runs[0].task.item(path), default_effort(predictor.runs))
    if isinstance(opinion, ItemError):
        raise opinion
    with files.atomic(out) as scratch:
        write_opinions(scratch, path, {"": opinion})
    return opinion.answer
