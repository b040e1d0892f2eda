"""Pseudo-labelling: each stage's models label pictures for the next stage's, fold by fold."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from facetell.engine.data.checks import JOURNAL_FILE, check_files
from facetell.engine.data.folds import read_folds
from facetell.engine.data.groups import find_overlap
from facetell.engine.data.inventory import LeftOut
from facetell.engine.data.items import find_items
from facetell.engine.inference.submit import submit
from facetell.engine.run import Run
from facetell.engine.task import Task
from facetell.engine.training.folder import stored_run
from facetell.engine.training.trainer import Additions, Trainer, share_of_time
from facetell.errors import FacetellError, named
from facetell.files import as_text, fingerprint, stamp, write_csv
from facetell.tasks.attribution.settings import AttributionSettings

log = logging.getLogger(__name__)

_THRESHOLDS = (0.9, 0.8)  # for stages 2 and 3
_ALIGNING_ROUNDS = 100


class Pool(NamedTuple):
    """The pictures to pseudo-label."""

    source: Path
    leaks: frozenset[str] = frozenset()  # the paths of those that are among the labelled pictures
    identity: str = ""


def train_in_stages(
    task: Task, trainer: Trainer, unlabelled: Path, thresholds: Sequence[float], final_recipe: str
) -> Run:
    """The last stage's run is the trainer's folder, which holds the earlier ones."""
    thresholds, final = thresholds or _THRESHOLDS, task
    if not all(0 <= threshold < 1 for threshold in thresholds):
        raise FacetellError(f"thresholds are probabilities from 0 to under 1, not {list(thresholds)}")
    if final_recipe:
        same_folds = {"folds": task.training.folds, "held_out": task.training.held_out}
        final = task.from_recipe(final_recipe).with_settings({**trainer.settings, **same_folds})
    stored_run(trainer.folder, final, trainer.ops, ignored=(*task.inferred, "architecture", "folds"))
    first, table = trainer.training_data(task)
    final = final.training_data(trainer.data, trainer.cache)[0] if final_recipe else first
    pool = unseen_pictures(task, unlabelled, table, trainer.cache)
    stages = [(replace(trainer, folder=trainer.folder / f"stage{n + 1}"), first) for n in range(len(thresholds))]
    stages.append((replace(trainer, recipe=final_recipe or trainer.recipe), final))

    def train_all() -> Run:
        teacher = additions = None
        for number, (stage, settings) in enumerate(stages):
            log.info("Stage %d of %d", number + 1, len(stages))
            if teacher:
                threshold = thresholds[number - 1]
                identity = fingerprint(pool.identity, threshold, teacher.data, teacher.task.shrink)
                additions = Additions(identity, partial(_pseudo_labelled, teacher, pool, threshold, stage.folder))
            stage = replace(stage, deadline=share_of_time(trainer.deadline, len(stages) - number))
            run = stage.fit_here(settings, table, additions)
            teacher = run.calibrated(settings.shrink)  # not one that validation has since fitted on held-out labels
        return run

    return trainer.in_processes(first, train_all)


def unseen_pictures(task: Task, source: Path, labelled: pd.DataFrame, cache: Path) -> Pool:
    """A labelled picture may be held out, so neither it nor a copy of it may come back with a pseudo-label."""
    rows = [(name, str(item.path)) for name, item in find_items([source], task.accepts, task.listed, LeftOut())]
    table = check_files(pd.DataFrame(rows, columns=["id", "path"]), cache / JOURNAL_FILE, LeftOut())
    if table.empty:
        raise FacetellError(f"{source}: none of its pictures can be read")
    leaks = table[find_overlap(table, labelled)["nearest"] != ""]
    if len(leaks):
        log.warning("Leaving out %d unlabelled picture(s) that match labelled ones: %s", len(leaks), named(leaks["id"]))
    return Pool(source, frozenset(leaks["path"]), fingerprint(rows, [stamp(Path(path)) for _, path in rows]))


def _pseudo_labelled(teacher: Run, unlabelled: Pool, threshold: float, folder: Path, fold: int) -> pd.DataFrame:
    # Any other fold's teacher has learned this fold's held-out labels, and would pass them on.
    members = tuple(member for member in teacher.members if member.fold == fold)
    alone = replace(teacher, members=members)
    results = submit([alone], [unlabelled.source], out=teacher.folder / "unlabelled" / f"fold{fold}.csv").results
    answered = [
        (name, str(item.path), list(answer.probabilities.values()))
        for name, item, answer, result in results
        if item and result.status == "ok"
    ]
    rows, classes = pd.DataFrame(answered, columns=["id", "path", "probabilities"]), np.array(teacher.task.classes)
    probabilities = np.array(rows["probabilities"].tolist())
    sure = probabilities >= threshold
    if cast(AttributionSettings, teacher.task).align:
        labelled = read_folds(teacher.folder)["target"]
        sure &= aligned(probabilities, np.bincount(labelled) / len(labelled)) >= threshold
    rows = rows.assign(target=probabilities.argmax(axis=1), probability=probabilities.max(axis=1).round(6), pseudo=True)
    rows = rows[sure[rows.index, rows["target"]] & ~rows["path"].isin(unlabelled.leaks)]

    listed = zip(map(as_text, rows["id"]), map(as_text, classes[rows["target"]]), rows["probability"], strict=True)
    write_csv(folder / f"pseudo-labels-fold{fold}.csv", ["id", "class", "probability"], listed)
    counts = ", ".join(f"{name} {(rows['target'] == target).sum()}" for target, name in enumerate(classes))
    log.info("Fold %d takes %d of %d pictures at %g or more: %s", fold, len(rows), len(answered), threshold, counts)
    return rows


def aligned(probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The probabilities, with each class scaled until it has its share of them all.

    Unforeseen damage can make every picture look like one class. A teacher is then sure, and wrong, of most of them.
    """
    for _ in range(_ALIGNING_ROUNDS):
        probabilities = probabilities * shares / probabilities.mean(axis=0)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
