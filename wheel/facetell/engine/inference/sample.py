"""Keep a competition's sample submission with a run, so that what the kernel will write is known before it runs."""

import logging
from contextlib import suppress
from itertools import islice
from pathlib import Path

from facetell import ranks
from facetell.engine.classifier import Classifier
from facetell.engine.data.form import Form, choose_form
from facetell.engine.data.labels import find_sample
from facetell.engine.data.submission import answers_in, read_sample
from facetell.engine.run import SAMPLE_FILE, Run
from facetell.errors import FacetellError
from facetell.files import write_csv

log = logging.getLogger(__name__)

_KEPT_ROWS = 50


def keep_sample(run: Run, data: Path) -> None:
    if not (isinstance(run.task, Classifier) and ranks.is_leader() and (sample := find_sample(data))):
        return
    with suppress(FacetellError):  # training does not need it, and bundling will say what is wrong
        table = read_sample(sample, None)
        write_csv(run.folder / SAMPLE_FILE, table.header, islice(table.rows.values(), _KEPT_ROWS))
    try:
        log.info("For %s, a submission will hold %s", sample, _form(run.task, sample).described(run.task.classes))
    except FacetellError as error:
        log.warning("Before you submit: %s", error)


def check_form(run: Run, sample: Path | None) -> None:
    """Raise if a kernel could not tell what to write."""
    if not isinstance(task := run.task, Classifier):
        return
    if sample := sample or next(filter(Path.exists, [run.folder / SAMPLE_FILE]), None):
        _form(task, sample)
    elif len(task.classes) == 2 and task.usual_submission == "labels" and not task.scored:
        raise FacetellError(f"{run.folder}: a submission may need labels or a probability. Give --metric or --sample")
    else:
        choose_form(task, None, run.folder)


def _form(task: Classifier, sample: Path) -> Form:
    return choose_form(task, answers_in(read_sample(sample, None)), sample)
