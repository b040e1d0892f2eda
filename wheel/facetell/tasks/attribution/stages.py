"""Pseudo-labelling: each stage's models label pictures for the next stage's, fold by fold."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from facetell.engine.data.groups import find_overlap
from facetell.engine.data.inventory import LeftOut
from facetell.engine.run import FOLDS_FILE, Run
from facetell.engine.sheet import lay_out
from facetell.engine.submit import submit
from facetell.engine.survey import JOURNAL_FILE, look_at_thumbnails, survey
from facetell.engine.task import Task
from facetell.engine.train import Additions
from facetell.errors import FacetellError, named
from facetell.files import as_text, fingerprint, stamp, write_csv
from facetell.tasks.attribution.task import Attribution

log = logging.getLogger(__name__)

THRESHOLDS = (0.9, 0.8)  # for stages 2 and 3
_ALIGNING_ROUNDS = 100


class Pool(NamedTuple):
    """The pictures to pseudo-label."""

    source: Path
    leaks: frozenset[str] = frozenset()  # the paths of those that are among the labelled pictures


def unseen_pictures(task: Task, source: Path, labelled: pd.DataFrame, cache: Path) -> Pool:
    """A labelled picture may be held out, so neither it nor a copy of it may come back with a pseudo-label."""
    rows = [(name, str(item.path)) for name, item in lay_out(task, [source], None).rows if item]
    table = survey(pd.DataFrame(rows, columns=["id", "path"]), look_at_thumbnails, cache / JOURNAL_FILE, LeftOut())
    if table.empty:
        raise FacetellError(f"{source}: none of its pictures can be read")
    leaks = table[find_overlap(table, labelled)["nearest"] != ""]
    if len(leaks):
        log.warning("Leaving out %d unlabelled picture(s) that match labelled ones: %s", len(leaks), named(leaks["id"]))
    return Pool(source, frozenset(leaks["path"]))


def train_in_stages(
    train: Callable[..., Run],
    stages: Sequence[tuple[str, Task]],
    thresholds: Sequence[float],
    unlabelled: Pool,
    folder: Path,
    deadline: float,
) -> Run:
    """`stages` are recipes' names and settings. The last one's run is `folder`, which holds the earlier ones."""
    if not all(0 <= threshold < 1 for threshold in thresholds):
        raise FacetellError(f"thresholds are probabilities from 0 to under 1, not {list(thresholds)}")
    pool = [
        (name, item, stamp(item.path)) for name, item in lay_out(stages[0][1], [unlabelled.source], None).rows if item
    ]
    teacher = None
    for number, (recipe, task) in enumerate(stages, 1):
        log.info("Stage %d of %d", number, len(stages))
        place = folder if number == len(stages) else folder / f"stage{number}"
        additions = None
        if teacher:
            threshold = thresholds[number - 2]
            identity = fingerprint(pool, threshold, teacher.data, teacher.task)
            additions = Additions(identity, partial(_pseudo_labelled, teacher, unlabelled, threshold, place))
        now = time.monotonic()
        share = (deadline - now) / (len(stages) - number + 1)
        run: Run = train(task, folder=place, recipe=recipe, deadline=now + share, additions=additions)
        teacher = run.with_shrink(task.shrink)  # not one that validation has since fitted on held-out labels
    return run


def _pseudo_labelled(teacher: Run, unlabelled: Pool, threshold: float, folder: Path, fold: int) -> pd.DataFrame:
    # Any other fold's teacher has learned this fold's held-out labels, and would pass them on.
    members = tuple(member for member in teacher.members if member.fold == fold)
    alone = replace(teacher, members=members)
    ledger = submit([alone], [unlabelled.source], out=teacher.folder / "unlabelled" / f"fold{fold}.csv").ledger
    answered = [
        (name, str(item.path), list(answer.probabilities.values()))
        for (name, item), (_, answer, result) in zip(ledger.sheet.rows, ledger.rows(), strict=True)
        if item and result.status == "ok"
    ]
    rows, classes = pd.DataFrame(answered, columns=["id", "path", "chances"]), np.array(teacher.task.classes)
    chances = np.array(rows["chances"].tolist())
    sure = chances >= threshold
    if cast(Attribution, teacher.task).align:
        labelled = pd.read_csv(teacher.folder / FOLDS_FILE, usecols=["target"], encoding_errors="replace")["target"]
        sure &= aligned(chances, np.bincount(labelled) / len(labelled)) >= threshold
    rows = rows.assign(target=chances.argmax(axis=1), probability=chances.max(axis=1).round(6), pseudo=True)
    rows = rows[sure[rows.index, rows["target"]] & ~rows["path"].isin(unlabelled.leaks)]

    listed = zip(map(as_text, rows["id"]), map(as_text, classes[rows["target"]]), rows["probability"], strict=True)
    write_csv(folder / f"pseudo-labels-fold{fold}.csv", ["id", "class", "probability"], listed)
    counts = ", ".join(f"{name} {(rows['target'] == target).sum()}" for target, name in enumerate(classes))
    log.info("Fold %d takes %d of %d pictures at %g or more: %s", fold, len(rows), len(answered), threshold, counts)
    return rows


def aligned(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The probabilities, with each class scaled until it has its share of them all.

    Unforeseen damage can make every picture look like one class. A teacher is then sure, and wrong, of most of them.
    """
    for _ in range(_ALIGNING_ROUNDS):
        chances = chances * shares / chances.mean(axis=0)
        chances /= chances.sum(axis=1, keepdims=True)
    return chances
