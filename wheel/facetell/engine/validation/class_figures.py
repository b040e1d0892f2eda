"""The figures of a classifier's validation, for its report and for notebooks."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay, roc_curve

from facetell.engine.data.items import Item
from facetell.engine.inference.predictor import default_effort, ensemble_calibration
from facetell.engine.metric import log_losses
from facetell.engine.reports.page import literal
from facetell.engine.validation.class_findings import ClassFindings
from facetell.engine.validation.evaluation import CLEAN, MIXED
from facetell.engine.validation.metrics import balanced_mean
from facetell.errors import ItemError
from facetell.media.pictures.formats import is_picture

_GALLERY_COLUMNS = 6
_MOST_NUMBERED = 25  # classes, past which a confusion matrix has no room for its counts


class ClassFigures(ClassFindings):
    def figures(self) -> dict[str, Figure]:
        bars = ("balanced_log_loss", "log loss at equal priors") if len(self.task.classes) == 2 else ("accuracy",) * 2
        bars = (self.metric.name, self.metric.name.replace("_", " ")) if self.metric else bars
        drawers = (self.roc, self.reliability, self.confusion, self.against_frames, self.errors)
        return {"per_op": self.per_op(*bars)} | {draw.__name__: figure for draw in drawers if (figure := draw())}

    def roc(self) -> Figure | None:
        """For two classes, with the run's thresholds on it."""
        if len(self.task.classes) != 2 or len(set(self.targets)) != 2:
            return None
        figure = Figure(figsize=(4.6, 5), layout="constrained")
        real = self.task.real_class or 0
        axes, first, second = figure.subplots(), *(literal(self.task.classes[own]) for own in (real, 1 - real))
        axes.plot([0, 1], [0, 1], ":", color="gray")
        calibration = ensemble_calibration(self.runs)
        limits = {"^": calibration.fake_above, "v": calibration.real_below} if calibration else {}
        for name in (CLEAN, MIXED):
            scores = self.probabilities(self.as_submitted[self.under(name)])[..., 1 - real]
            targets = np.broadcast_to(self.targets != real, scores.shape)
            axes.plot(*roc_curve(targets.ravel(), scores.ravel())[:2], label=name)
            for marker, logit in ((marker, logit) for marker, logit in limits.items() if logit is not None):
                limit = 1 / (1 + np.exp(-logit))
                label = f"{second} above {limit:.2f}" if marker == "^" else f"{first} below {limit:.2f}"
                shares = [(scores[targets == target] > limit).mean() for target in (0, 1)]
                axes.plot(*shares, marker, color="black", label=label if name == MIXED else None, zorder=3)
        axes.set(title=literal(f"ROC of {self.main}"), xlabel=f"{first} taken for {second}", ylabel=f"{second} found")
        axes.legend(loc="lower right")
        return figure

    def reliability(self) -> Figure:
        """Predicted against observed probability, and the counts behind it. Of the likeliest class, among many."""
        figure = Figure(figsize=(4.6, 5), layout="constrained")
        (axes, below), classes = figure.subplots(2, sharex=True, height_ratios=(4, 1)), self.task.classes
        axes.plot([0, 1], [0, 1], ":", color="gray")
        for number, name in enumerate((CLEAN, MIXED)):
            probabilities, targets = self.pooled_repeats(name)
            claimed = np.ones_like(targets) if len(classes) == 2 else probabilities.argmax(axis=1)
            stated = probabilities[np.arange(len(targets)), claimed]
            counts, total, came_true = (
                np.histogram(stated, 10, (0, 1), weights=own)[0] for own in (None, stated, 1.0 * (targets == claimed))
            )
            axes.plot(*(own[counts > 0] / counts[counts > 0] for own in (total, came_true)), "o-", label=name)
            below.bar(np.arange(10) / 10 + 0.03 + 0.04 * number, counts / len(self.under(name)), 0.04)
        subject = classes[1] if len(classes) == 2 else "the likeliest class"
        axes.set(title=literal(f"Reliability of {self.main}"), ylabel="share that was")
        below.set(xlabel=literal(f"stated probability of {subject}"), ylabel="items")
        axes.legend()
        return figure

    def confusion(self) -> Figure:
        names = [literal(name) for name in self.task.classes]
        side = min(2.5 + 0.5 * len(names) + 0.07 * max(map(len, names)), 18)
        figure = Figure(figsize=(side, side), layout="constrained")
        axes = figure.subplots()
        ConfusionMatrixDisplay(self.confusions(), display_labels=names).plot(
            ax=axes, cmap="Blues", colorbar=False, values_format="d", include_values=len(names) <= _MOST_NUMBERED
        )
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(title=literal(f"{self.main}, over all mixed repeats"), xlabel="predicted", ylabel="true")
        return figure

    def against_frames(self) -> Figure | None:
        """Log loss by frames a video, under the first repeat's damage. None if that was not measured."""
        conditions = self.evaluation.conditions
        indices = [index for index, condition in enumerate(conditions) if condition.frames]
        if not indices:
            return None
        indices.append(self.under(MIXED)[0])
        counts = [conditions[index].frames or default_effort(self.runs).frames for index in indices]
        figure = Figure(figsize=(4.6, 4), layout="constrained")
        axes = figure.subplots()
        for model, logits in self.outputs.items():
            losses = (log_losses(self.probabilities(logits[index]), self.targets) for index in indices)
            axes.plot(counts, [balanced_mean(loss, self.targets) for loss in losses], "o-", label=literal(model))
        axes.set(title="What more frames buy", xlabel="frames a video", ylabel="log loss at equal priors", xscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
        axes.legend()
        return figure

    def errors(self) -> Figure:
        """The worst items as the network saw them, each in its worst repeat."""
        worst, run = self.worst(), self.runs[0]
        viewer, rows = run.task.viewer(run.folder), -(-len(worst) // _GALLERY_COLUMNS)
        figure = Figure(figsize=(1.9 * _GALLERY_COLUMNS, 2.5 * rows), layout="constrained")
        figure.suptitle(literal(f"The worst errors of {self.main}, with the probability given to the truth"))
        for place, item in enumerate(worst.itertuples(), 1):
            axes, path = figure.add_subplot(rows, _GALLERY_COLUMNS, place), Path(item.path)
            damage = self.evaluation.conditions[self.under(MIXED)[item.repeat]].damage(item.id, not is_picture(path))
            try:
                axes.imshow(viewer(run.task.read(Item(path), default_effort([run], frames=3), 1, damage)).pixels[0])
            except ItemError as error:
                axes.text(0.5, 0.5, error.status, ha="center")
            ops = ", ".join(op.name for op in damage.ops)
            title = f"{item.id[-26:]}\n{run.task.classes[item.target][-20:]}: {item.p_true:.1%}\n{ops}"
            axes.set_title(literal(title), fontsize=8)
            axes.set_axis_off()
        return figure
