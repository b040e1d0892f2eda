"""The figures of a classifier's validation, for its report and for notebooks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import ConfusionMatrixDisplay

from facetell.engine.classification.metrics import balanced_mean, log_losses
from facetell.engine.conditions import CLEAN, MIXED
from facetell.engine.page import literal
from facetell.engine.predictor import usual_effort
from facetell.engine.task import Item
from facetell.errors import ItemError
from facetell.media.formats import is_picture

if TYPE_CHECKING:
    from facetell.engine.classification.findings import ClassFindings

_GALLERY_COLUMNS = 6
_MOST_NUMBERED = 25  # classes, past which a confusion matrix has no room for its counts


def reliability(findings: ClassFindings) -> Figure:
    """How often each stated probability came true. With more than two classes, that of the likeliest."""
    figure = Figure(figsize=(4, 4), layout="constrained")
    axes, classes = figure.subplots(), findings.task.classes
    axes.plot([0, 1], [0, 1], ":", color="gray")
    for name in (CLEAN, MIXED):
        probabilities, targets = findings.pooled_repeats(name)
        claimed = np.ones_like(targets) if len(classes) == 2 else probabilities.argmax(axis=1)
        came_true, stated = calibration_curve(
            targets == claimed, probabilities[np.arange(len(targets)), claimed], n_bins=10
        )
        axes.plot(stated, came_true, "o-", label=name)
    subject = classes[1] if len(classes) == 2 else "the likeliest class"
    axes.set(
        title=literal(f"Reliability of {findings.main}"),
        xlabel=f"stated probability of {subject}",
        ylabel="share that was",
    )
    axes.legend()
    return figure


def confusion(findings: ClassFindings) -> Figure:
    names = [literal(name) for name in findings.task.classes]
    side = min(2.5 + 0.5 * len(names) + 0.07 * max(map(len, names)), 18)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    ConfusionMatrixDisplay(findings.confusions(), display_labels=names).plot(
        ax=axes, cmap="Blues", colorbar=False, values_format="d", include_values=len(names) <= _MOST_NUMBERED
    )
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(title=literal(f"{findings.main}, over all mixed repeats"), xlabel="predicted", ylabel="true")
    return figure


def against_frames(findings: ClassFindings) -> Figure | None:
    """Log loss by frames a video, under the first repeat's damage. None if that was not measured."""
    conditions = findings.trial.conditions
    indices = [index for index, condition in enumerate(conditions) if condition.frames]
    if not indices:
        return None
    indices.append(findings.under(MIXED)[0])
    counts = [conditions[index].frames or usual_effort(findings.runs).frames for index in indices]
    figure = Figure(figsize=(4.6, 4), layout="constrained")
    axes = figure.subplots()
    for model, logits in findings.outputs.items():
        losses = (log_losses(findings.probabilities(logits[index]), findings.targets) for index in indices)
        axes.plot(counts, [balanced_mean(loss, findings.targets) for loss in losses], "o-", label=literal(model))
    axes.set(title="What more frames buy", xlabel="frames a video", ylabel="log loss at equal priors", xscale="log")
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.legend()
    return figure


def errors(findings: ClassFindings) -> Figure:
    """The worst items as the network saw them, each in its worst repeat."""
    worst, run = findings.worst(), findings.runs[0]
    viewer, rows = run.task.viewer(run.folder), -(-len(worst) // _GALLERY_COLUMNS)
    figure = Figure(figsize=(1.9 * _GALLERY_COLUMNS, 2.5 * rows), layout="constrained")
    figure.suptitle(literal(f"The worst errors of {findings.main}, with the probability given to the truth"))
    for place, item in enumerate(worst.itertuples(), 1):
        axes, path = figure.add_subplot(rows, _GALLERY_COLUMNS, place), Path(item.path)
        damage = findings.trial.conditions[findings.under(MIXED)[item.repeat]].damage(item.id, not is_picture(path))
        try:
            axes.imshow(viewer(run.task.read(Item(path), usual_effort([run], frames=3), 1, damage)).pixels[0])
        except ItemError as error:
            axes.text(0.5, 0.5, error.status, ha="center")
        ops = ", ".join(op.name for op in damage.ops)
        title = f"{item.id[-26:]}\n{run.task.classes[item.target][-20:]}: {item.p_true:.1%}\n{ops}"
        axes.set_title(literal(title), fontsize=8)
        axes.set_axis_off()
    return figure
