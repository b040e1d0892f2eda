"""The figures of a validation, for its report and for notebooks."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import ConfusionMatrixDisplay

from facetell.engine.conditions import CLEAN, MIXED
from facetell.engine.findings import Findings
from facetell.engine.metrics import balanced_mean, log_losses
from facetell.engine.predictor import usual_effort
from facetell.errors import ItemError
from facetell.media.images import is_picture

_GALLERY_COLUMNS = 6


def per_op(findings: Findings) -> Figure:
    """Log loss at equal priors under each condition, with 95% intervals."""
    names = list(dict.fromkeys(condition.name for condition in findings.trial.conditions if not condition.frames))
    figure = Figure(figsize=(max(5, 0.85 * len(names)), 3.4), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(findings.logits)
    for number, model in enumerate(findings.logits):
        rows = findings.scores.loc[model].loc[names]
        places = np.arange(len(names)) - 0.4 + width * (number + 0.5)
        axes.bar(places, rows["balanced_log_loss"], width, label=_literal(model))
        axes.vlines(places, rows["balanced_log_loss_low"], rows["balanced_log_loss_high"], color="black", linewidth=1)
    axes.set_xticks(range(len(names)), map(_literal, names), rotation=30, ha="right", rotation_mode="anchor")
    axes.set(title="What each op costs", ylabel="log loss at equal priors")
    figure.legend(loc="outside right upper")
    return figure


def reliability(findings: Findings) -> Figure:
    """How often each stated probability came true. With more than two classes, that of the likeliest."""
    figure = Figure(figsize=(4, 4), layout="constrained")
    axes, classes = figure.subplots(), findings.runs[0].task.classes
    axes.plot([0, 1], [0, 1], ":", color="gray")
    for name in (CLEAN, MIXED):
        probabilities, targets = _pooled_repeats(findings, name)
        claimed = np.ones_like(targets) if len(classes) == 2 else probabilities.argmax(axis=1)
        came_true, stated = calibration_curve(
            targets == claimed, probabilities[np.arange(len(targets)), claimed], n_bins=10
        )
        axes.plot(stated, came_true, "o-", label=name)
    subject = classes[1] if len(classes) == 2 else "the likeliest class"
    axes.set(
        title=_literal(f"Reliability of {findings.main}"),
        xlabel=f"stated probability of {subject}",
        ylabel="share that was",
    )
    axes.legend()
    return figure


def confusion(findings: Findings) -> Figure:
    classes = findings.runs[0].task.classes
    probabilities, targets = _pooled_repeats(findings, MIXED)
    figure = Figure(figsize=(max(4, 0.6 * len(classes)),) * 2, layout="constrained")
    axes = figure.subplots()
    ConfusionMatrixDisplay.from_predictions(
        targets,
        probabilities.argmax(axis=1),
        labels=range(len(classes)),
        display_labels=classes,
        ax=axes,
        cmap="Blues",
        colorbar=False,
        values_format="d",
    )
    axes.set(title=_literal(f"{findings.main}, over all mixed repeats"), xlabel="predicted", ylabel="true")
    return figure


def against_frames(findings: Findings) -> Figure | None:
    """Log loss by frames a video, under the first repeat's damage. None if that was not measured."""
    conditions = findings.trial.conditions
    indices = [index for index, condition in enumerate(conditions) if condition.frames]
    if not indices:
        return None
    indices.append(findings.under(MIXED)[0])
    counts = [conditions[index].frames or usual_effort(findings.runs).frames for index in indices]
    figure = Figure(figsize=(4.6, 4), layout="constrained")
    axes = figure.subplots()
    for model, logits in findings.logits.items():
        losses = (log_losses(findings.probabilities(logits[index]), findings.targets) for index in indices)
        axes.plot(counts, [balanced_mean(loss, findings.targets) for loss in losses], "o-", label=_literal(model))
    axes.set(title="What more frames buy", xlabel="frames a video", ylabel="log loss at equal priors", xscale="log")
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.legend()
    return figure


def errors(findings: Findings) -> Figure:
    """The worst items as the network saw them, each in its worst repeat."""
    worst, run = findings.worst(), findings.runs[0]
    viewer, rows = run.task.viewer(run.folder), -(-len(worst) // _GALLERY_COLUMNS)
    figure = Figure(figsize=(1.9 * _GALLERY_COLUMNS, 2.5 * rows), layout="constrained")
    figure.suptitle(_literal(f"The worst errors of {findings.main}, with the probability given to the truth"))
    for place, item in enumerate(worst.itertuples(), 1):
        axes, path = figure.add_subplot(rows, _GALLERY_COLUMNS, place), Path(item.path)
        damage = findings.trial.conditions[findings.under(MIXED)[item.repeat]].damage(item.id, not is_picture(path))
        try:
            axes.imshow(viewer(run.task.read(path, usual_effort([run], frames=3), 1, damage)).pixels[0])
        except ItemError as error:
            axes.text(0.5, 0.5, error.status, ha="center")
        ops = ", ".join(op.name for op in damage.ops)
        title = f"{item.id[-26:]}\n{run.task.classes[item.target]}: {item.p_true:.1%}\n{ops}"
        axes.set_title(_literal(title), fontsize=8)
        axes.set_axis_off()
    return figure


def _pooled_repeats(findings: Findings, name: str) -> tuple[np.ndarray, np.ndarray]:
    logits = findings.logits[findings.main][findings.under(name)]
    return np.concatenate(findings.probabilities(logits)), np.tile(findings.targets, len(logits))


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib would take it for mathematics
