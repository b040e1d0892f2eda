"""An evaluation of keypoint models: errors in pixels and against the distance between the eyes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.reports.page import literal
from facetell.engine.validation.evaluation import CLEAN, MIXED
from facetell.engine.validation.findings import OPTIMISTIC, Findings, Key
from facetell.engine.validation.metrics import resampling_weights
from facetell.errors import ItemError
from facetell.media.pictures import windows
from facetell.media.pictures.images import read_image
from facetell.tasks.keypoints.data import points_of
from facetell.tasks.keypoints.layouts import OUTLINING
from facetell.tasks.keypoints.settings import KeypointSettings

MEAN_SHAPE = "mean shape"
FAILURE = 10.0  # NME, in percent
_SHOWN = (256, 256)


@dataclass(frozen=True)
class PointFindings(Findings):
    metrics = ("mae", "nme", "failure_rate", "fallbacks")
    guide: ClassVar[str] = (
        "MAE is of each coordinate, in the original picture's pixels. NME is the mean distance, in percent of that "
        "between the outer eye corners. Both are over the faces that got an answer. A failure is an NME above "
        f"{FAILURE:g}, or no answer. The mean shape is what a model that never looked would score."
    )

    @property
    def task(self) -> KeypointSettings:
        return cast(KeypointSettings, self.runs[0].task)

    @cached_property
    def truth(self) -> np.ndarray:
        return points_of(self.evaluation.table)[:, self.task.chosen]

    @cached_property
    def units(self) -> np.ndarray:
        """What NME is a percentage of. Where the eyes are not known, the mean side of the face's box."""
        boxes = np.array([item.box or item.near for item in map(self.task.item_of, self.evaluation.table.itertuples())])
        sides = (boxes[:, 2:] - boxes[:, :2]).mean(axis=1)
        if not self.task.eyes:
            return sides
        units = np.linalg.norm(np.diff(points_of(self.evaluation.table)[:, self.task.eyes], axis=1), axis=(1, 2))
        known = np.isfinite(units)  # a face that lacks an eye takes the usual share of its box
        return np.where(known, units, sides * (np.median((units / sides)[known]) if known.any() else 1))

    def errors(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's MAE and NME over its labelled points, or NaN."""
        misses = outputs.reshape(self.truth.shape) - self.truth
        errors = np.ma.masked_invalid([np.abs(misses).mean(axis=2), np.linalg.norm(misses, axis=2)])
        mae, distance = errors.mean(axis=2).filled(np.nan)
        return mae, 100 * distance / self.units

    def described(self, outputs: np.ndarray) -> dict[str, Any]:
        names = [f"{axis}{point}" for point in self.task.chosen for axis in "xy"]
        return dict(zip(("mae", "nme", *names), (*self.errors(outputs), *outputs.T), strict=True))

    def pairs(self) -> Iterator[tuple[Key, Key, Key]]:
        yield from super().pairs()
        yield from (
            ((f"{model} less {MEAN_SHAPE}", CLEAN), (model, CLEAN), (MEAN_SHAPE, CLEAN)) for model in self.outputs
        )

    @cached_property
    def draws(self) -> dict[Key, np.ndarray]:
        draws = {}
        for model, outputs in self.outputs.items():
            for name in self.condition_names:
                copies = outputs[self.under(name)]
                draws[model, name] = np.mean([self._resampled(copy) for copy in copies], axis=0)
                if name == MIXED:
                    draws[model, OPTIMISTIC] = self._resampled(np.ma.masked_invalid(copies).mean(axis=0).filled(np.nan))
        blind = [self.task.fallback(self.task.item_of(row)) for row in self.evaluation.table.itertuples()]
        return draws | {(MEAN_SHAPE, CLEAN): self._resampled(np.array(blind))}

    def worst(self, count: int = 12) -> pd.DataFrame:
        """The undamaged faces with the highest NME, those with no answer first."""
        mae, nme = self.errors(self.outputs[self.main][self.under(CLEAN)[0]])
        ranked = self.evaluation.table[["id", "path", "group"]].assign(mae=mae, nme=nme)
        return ranked.sort_values("nme", ascending=False, na_position="first").head(count)

    def figures(self) -> dict[str, Figure]:
        ranked, outputs = self.worst(len(self.truth)).dropna(), self.outputs[self.main][self.under(CLEAN)[0]]
        galleries = {
            name: _gallery(f"The {name} of {self.main}", rows, self.truth[rows.index], outputs[rows.index])
            for name, rows in (("best", ranked[::-1].head(6)), ("worst", ranked.head(6)))
            if len(rows)
        }
        return {"per_op": self.per_op("nme", "NME, %"), "cumulative_error": self._cumulative_error()} | galleries

    def _cumulative_error(self) -> Figure:
        figure = Figure(figsize=(4.6, 3.4), layout="constrained")
        axes = figure.subplots()
        typical = max(self.scores.loc[(model, CLEAN), "nme"] for model in self.outputs)
        limits = np.linspace(0, np.nanmax([FAILURE, 2.5 * typical]), 200)
        for colour, (model, outputs) in enumerate(self.outputs.items()):
            for name, style in ((CLEAN, "-"), (MIXED, "--")):
                nme = np.concatenate([self.errors(copy)[1] for copy in outputs[self.under(name)]])
                shares = (nme <= limits[:, None]).mean(axis=1)
                axes.plot(limits, shares, style, color=f"C{colour}", label=literal(f"{model}, {name}"))
        axes.set(title="Cumulative error", xlabel="NME, %", ylabel="share of faces within it", ylim=(0, 1.02))
        axes.legend(fontsize="small")
        return figure

    def _resampled(self, outputs: np.ndarray) -> np.ndarray:
        mae, nme = self.errors(outputs)
        lost = np.isnan(mae)
        values = np.c_[np.nan_to_num(mae), np.nan_to_num(nme), ~(nme <= FAILURE), lost]
        counted = np.c_[~lost, ~lost, np.ones((len(lost), 2))]
        with np.errstate(invalid="ignore"):
            return np.array([weights @ values / (weights @ counted) for weights in resampling_weights(self.groups)])


def _gallery(title: str, rows: pd.DataFrame, truth: np.ndarray, predicted: np.ndarray) -> Figure:
    figure = Figure(figsize=(max(2 * len(rows), 6), 2.7), layout="constrained")
    figure.suptitle(literal(f"{title}: truth in green, prediction in red"))
    panels = figure.subplots(1, len(rows), squeeze=False)[0]
    for axes, row, true, found in zip(panels, rows.itertuples(), truth, predicted.reshape(truth.shape), strict=True):
        axes.set_title(literal(f"{row.id[-26:]}\nNME {row.nme:.1f}%"), fontsize=8)
        axes.set_axis_off()
        try:
            rgb = read_image(Path(row.path))
        except ItemError:  # it has gone since it was answered
            continue
        shown = np.vstack([true, found]) if len(true) >= OUTLINING else np.array([(0, 0), rgb.shape[1::-1]])
        window = windows.around(shown, 0.35 if len(true) >= OUTLINING else 0)
        axes.imshow(windows.look(rgb, window, _SHOWN))
        for points, colour in ((true, "lime"), (found, "red")):
            axes.scatter(*windows.mapped(windows.whole(_SHOWN), windows.inside(window, points)).T, s=4, color=colour)
    return figure
