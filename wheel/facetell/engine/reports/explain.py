"""A page with one file's answer, what it rests on, and how far it can be trusted."""

from pathlib import Path
from typing import Any

from facetell.engine.inference.predictor import Predictor, default_effort, ensemble_calibration
from facetell.engine.reports.page import write_page
from facetell.files import sha256
from facetell.outputs import OutputFiles
from facetell.version import __version__


def explain(predictor: Predictor, path: Path, out: Path) -> Any:
    runs, files = predictor.runs, OutputFiles("page", [out], [path])
    item = runs[0].task.item(path)
    answer = predictor.answer(item, predictor.score(item, default_effort(runs)))
    values = {
        "answer": answer,
        "runs": runs,
        "calibration": ensemble_calibration(runs),
        "exhibits": runs[0].task.exhibits(item, answer, runs[0]),
        "digest": sha256(path) if path.is_file() else "",
        "version": __version__,
    }
    with files.atomic(out) as scratch:
        write_page(scratch, "explain.html", **values)
    return answer
