"""What an evaluation shows, whatever the task: scores by model and condition, and comparisons between runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from facetell.engine.inference.predictor import ensemble_mean
from facetell.engine.metric import AnyMetric
from facetell.engine.reports.page import literal
from facetell.engine.run import Run
from facetell.engine.validation.evaluation import CLEAN, MIXED, Evaluation
from facetell.engine.validation.metrics import with_intervals

ENSEMBLE = "ensemble"
OPTIMISTIC = "mixed, predictions averaged (optimistic)"

Key = tuple[str, str]  # a model and a condition


@dataclass(frozen=True)
class Findings(ABC):
    """A subclass says how its task's outputs are scored and shown."""

    guide: ClassVar[str]  # how to read the metrics

    runs: Sequence[Run]
    evaluation: Evaluation
    notes: Sequence[str]

    @classmethod
    def of(
        cls, runs: Sequence[Run], evaluation: Evaluation, false_alarms: float | None, metric: AnyMetric | None
    ) -> Self:
        return cls(runs, evaluation, [])

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The headline first, and the share of fallbacks last."""

    @property
    @abstractmethod
    def draws(self) -> dict[Key, np.ndarray]:
        """The bootstrap samples, as (resamples, metrics), for each row of the scores."""

    @abstractmethod
    def described(self, outputs: np.ndarray) -> dict[str, Any]:
        """The columns of predictions.csv for one model's (items, outputs)."""

    @abstractmethod
    def worst(self, count: int = 12) -> pd.DataFrame: ...

    @abstractmethod
    def figures(self) -> dict[str, Figure]: ...

    def tables(self) -> dict[str, pd.DataFrame]:
        """The last part of the report, by title."""
        return {f"The worst items of {self.main}": self.worst().drop(columns="path")}

    @cached_property
    def outputs(self) -> dict[str, np.ndarray]:
        """By model, (conditions, items, outputs), as a submission would have them."""
        return self.by_model(self.evaluation.scores)

    @property
    def main(self) -> str:
        """The model that the report is about: the ensemble, or the only run."""
        return list(self.outputs)[-1]

    @cached_property
    def groups(self) -> np.ndarray:
        return np.asarray(pd.factorize(self.evaluation.table["group"])[0])

    @property
    def condition_names(self) -> list[str]:
        return list(dict.fromkeys(condition.name for condition in self.evaluation.conditions))

    def under(self, name: str) -> list[int]:  # the indices of a condition's repeats
        return [index for index, condition in enumerate(self.evaluation.conditions) if condition.name == name]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per model and condition. The headline is `mixed`: the mean of the repeats' scores."""
        return self._summarised(self.draws, "model")

    def headline(self) -> pd.DataFrame:
        return self.scores[self.scores.index.isin((CLEAN, MIXED, OPTIMISTIC), level="condition")]

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired on the same resamples."""
        return self._summarised({key: self.draws[a] - self.draws[b] for key, a, b in self.pairs()}, "difference")

    def pairs(self) -> Iterator[tuple[Key, Key, Key]]:
        """The name of each difference, and the two rows that it is between."""
        first, *others = self.outputs
        for model in others:
            yield from (((f"{model} less {first}", name), (model, name), (first, name)) for name in (CLEAN, MIXED))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per model, condition, repeat and item."""
        items = self.evaluation.table[["id", "group", "fold"]]
        parts = []
        for model, outputs in self.outputs.items():
            for condition, own, failures in zip(
                self.evaluation.conditions, outputs, self.evaluation.failures, strict=True
            ):
                status = np.where(np.isnan(own[:, 0]), failures, "ok")
                about = {"model": model, "condition": condition.name, "repeat": condition.repeat, "status": status}
                parts.append(pd.DataFrame({**items, **about, **self.described(own)}))
        return pd.concat(parts, ignore_index=True)

    def for_stacking(self) -> pd.DataFrame:
        """A row per item, with the main model's outputs for its clean copy and, as `mixed_…`, its first damaged one."""
        clean, mixed = (self.described(self.outputs[self.main][self.under(name)[0]]) for name in (CLEAN, MIXED))
        damaged = {f"mixed_{name}": column for name, column in mixed.items() if name != "target"}
        return pd.DataFrame({**self.evaluation.table[["id", "group", "fold"]], **clean, **damaged})

    def by_model(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        names = [run.folder.name for run in self.runs]
        if len(set(names) - {ENSEMBLE}) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        models = dict(zip(names, scores, strict=True))
        if len(scores) > 1:
            models[ENSEMBLE] = ensemble_mean(scores, [run.share for run in self.runs])
        return models

    def per_op(self, metric: str, label: str) -> Figure:
        """A bar for each model under each condition, with 95% intervals."""
        names = list(dict.fromkeys(condition.name for condition in self.evaluation.conditions if not condition.frames))
        figure = Figure(figsize=(max(5, 0.85 * len(names)), 3.4), layout="constrained")
        axes, width = figure.subplots(), 0.8 / len(self.outputs)
        for number, model in enumerate(self.outputs):
            rows = self.scores.loc[model].loc[names]
            places = np.arange(len(names)) - 0.4 + width * (number + 0.5)
            axes.bar(places, rows[metric], width, label=literal(model))
            axes.vlines(places, rows[f"{metric}_low"], rows[f"{metric}_high"], color="black", linewidth=1)
        axes.set_xticks(range(len(names)), map(literal, names), rotation=30, ha="right", rotation_mode="anchor")
        axes.set(title="What each op costs", ylabel=label)
        figure.legend(loc="outside right upper")
        return figure

    def _summarised(self, draws: dict[Key, np.ndarray], first_level: str) -> pd.DataFrame:
        index = pd.MultiIndex.from_tuples(list(draws), names=[first_level, "condition"])
        return pd.DataFrame([with_intervals(values, self.metrics) for values in draws.values()], index)
