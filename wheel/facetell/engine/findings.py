"""What a trial shows: scores by condition, comparisons between runs, and the worst items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from facetell.engine.conditions import CLEAN, MIXED
from facetell.engine.metrics import METRICS, log_losses, resampled, with_intervals
from facetell.engine.run import Run
from facetell.engine.trial import Trial
from facetell.media.images import is_picture

ENSEMBLE = "ensemble"
OPTIMISTIC = "mixed, predictions averaged (optimistic)"
UNSHRUNK = "mixed, not shrunk"
BY_GROUP = ", pooled by group"
_AUC = METRICS.index("auc")


@dataclass(frozen=True)
class Findings:
    runs: Sequence[Run]
    trial: Trial
    shrinks: np.ndarray  # (runs, items): the factor that each item's score is reported with

    @cached_property
    def logits(self) -> dict[str, np.ndarray]:
        """By model, (conditions, items, outputs), as a submission would have them."""
        return self._by_model(self.trial.scores * self.shrinks[:, None, :, None])

    @property
    def main(self) -> str:
        """The model that the report is about: the ensemble, or the only run."""
        return list(self.logits)[-1]

    @property
    def targets(self) -> np.ndarray:
        return self.trial.table["target"].to_numpy()

    def under(self, name: str) -> list[int]:
        return [index for index, condition in enumerate(self.trial.conditions) if condition.name == name]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """An item with no answer falls back on equal chances."""
        return self.runs[0].task.probabilities(np.nan_to_num(logits))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per model and condition. The headline is `mixed`: the mean of the repeats' scores."""
        rows = {key: with_intervals(draws) for key, draws in self._draws.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["model", "condition"])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired: what shrinking did for each model, and each other model less the first run."""
        first, *others = self.logits
        pairs = {
            (f"{model}, shrunk less not shrunk", MIXED): ((model, MIXED), (model, UNSHRUNK)) for model in self.logits
        }
        for model in others:
            pairs |= {
                (f"{model} less {first}", name): ((model, name), (first, name)) for name in (CLEAN, MIXED, UNSHRUNK)
            }
        rows = {key: with_intervals(self._draws[one] - self._draws[other]) for key, (one, other) in pairs.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["difference", "condition"])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per model, condition, repeat and item, with each class's probability."""
        classes, items = self.runs[0].task.classes, self.trial.table[["id", "group", "fold", "target"]]
        return pd.concat(
            [
                items.assign(
                    model=model,
                    condition=condition.name,
                    repeat=condition.repeat,
                    status=np.where(np.isnan(logits[index, :, 0]), self.trial.failures[index], "ok"),
                    **{
                        f"p_{name}": column
                        for name, column in zip(classes, self.probabilities(logits[index]).T, strict=True)
                    },
                )
                for model, logits in self.logits.items()
                for index, condition in enumerate(self.trial.conditions)
            ],
            ignore_index=True,
        )

    def worst(self, count: int = 12) -> pd.DataFrame:
        """The items with the highest log loss under mixed damage, at most two a group, with their worst repeat."""
        table = self.trial.table
        losses = np.array(
            [
                log_losses(self.probabilities(logits), self.targets)
                for logits in self.logits[self.main][self.under(MIXED)]
            ]
        )
        ranked = table[["id", "path", "group", "target"]].assign(
            log_loss=losses.mean(axis=0), repeat=losses.argmax(axis=0), p_true=np.exp(-losses.max(axis=0))
        )
        return ranked.sort_values("log_loss", ascending=False).groupby("group").head(2).head(count)

    def _by_model(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        names = [run.folder.name for run in self.runs]
        if len(set(names) - {ENSEMBLE}) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        models = dict(zip(names, scores, strict=True))
        if len(scores) > 1:  # as in a submission: every model counts alike, among the runs that found an answer
            weights = [len(run.members) for run in self.runs]
            models[ENSEMBLE] = np.ma.filled(
                np.ma.average(np.ma.masked_invalid(scores), axis=0, weights=weights), np.nan
            )
        return models

    @cached_property
    def _draws(self) -> dict[tuple[str, str], np.ndarray]:
        draws = self._draws_for(self.logits)
        if np.ptp(self.shrinks, axis=1).any():
            # Cross-fitted factors differ between groups and so reorder items, which a submission's one factor cannot.
            evenly = self._by_model(self.trial.scores * self.shrinks.mean(axis=1)[:, None, None, None])
            for key, ranked in self._draws_for(evenly).items():
                draws[key][:, _AUC] = ranked[:, _AUC]
        return draws

    def _draws_for(self, by_model: dict[str, np.ndarray]) -> dict[tuple[str, str], np.ndarray]:
        unshrunk = self._by_model(self.trial.scores)
        return {
            (model, name): draws for model in by_model for name, draws in self._rows(by_model[model], unshrunk[model])
        }

    def _rows(self, logits: np.ndarray, unshrunk: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        table, mixed = self.trial.table, self.under(MIXED)
        groups = pd.factorize(table["group"])[0]

        def mean_score(copies: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
            scores = [
                resampled(self.probabilities(copy), self.targets[rows], np.isnan(copy[:, 0]), groups[rows])
                for copy in copies
            ]
            return np.mean(scores, axis=0)

        for name in dict.fromkeys(condition.name for condition in self.trial.conditions):
            yield name, mean_score(logits[self.under(name)])
            if name == MIXED:
                averaged = self.probabilities(logits[mixed]).mean(axis=0)
                yield OPTIMISTIC, resampled(averaged, self.targets, np.isnan(logits[mixed, :, 0]).all(axis=0), groups)
                yield UNSHRUNK, mean_score(unshrunk[mixed])
        # Pictures that share a group and a label are the frames of a video, which a submission would average.
        videos = table.groupby(["group", "target"]).ngroup().to_numpy()
        _, first = np.unique(videos, return_index=True)
        if len(first) < len(table) and all(is_picture(Path(path)) for path in table["path"]):
            for name in (CLEAN, MIXED):
                pooled = [pd.DataFrame(copy).groupby(videos).mean().to_numpy() for copy in logits[self.under(name)]]
                yield name + BY_GROUP, mean_score(np.array(pooled), first)
