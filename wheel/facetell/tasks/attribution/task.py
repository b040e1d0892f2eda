"""The attribution task: a synthetic picture → the generator that made it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell.engine.data.inventory import LeftOut
from facetell.engine.panel import Network
from facetell.engine.task import Draw
from facetell.errors import FacetellError
from facetell.lazy import lazy_modules
from facetell.tasks.attribution.inference import PictureViews, view_picture
from facetell.tasks.attribution.settings import AttributionSettings

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from facetell.tasks.attribution import balance, explain, prepare, pseudo_labels, training
    from facetell.tasks.attribution import data as listing
else:
    listing, balance, explain, prepare, pseudo_labels, training = lazy_modules(
        __package__, "data balance explain prepare pseudo_labels training"
    )


class Attribution(AttributionSettings):
    name = "attribution"
    columns = ("ID", "TARGET")
    none_of_them = "none of these generators"
    caveat = "The model can only choose among the generators that it was trained on, and may miss that it is another's."

    @property
    def ensemble_key(self) -> Hashable:
        return self.classes, self.labels

    def list_items(self, data: Path, left_out: LeftOut, *, test: bool) -> DataFrame:
        table = listing.other_pictures(data, self.classes, self.labels, left_out, self.table_columns, test=test)
        return table.assign(pseudo=False)

    def training_data(self, data: Path, cache: Path) -> tuple[Any, DataFrame]:
        return prepare.training_data(self.with_normalisation(), data, cache)

    def train(
        self, trainer: Any, unlabelled: Any = None, thresholds: Sequence[float] = (), final_recipe: str = ""
    ) -> Any:
        """`unlabelled` pictures add a stage of pseudo-labelling for each threshold, the last with `final_recipe`."""
        if unlabelled is not None:
            return pseudo_labels.train_in_stages(self, trainer, Path(unlabelled), thresholds, final_recipe)
        if thresholds or final_recipe:
            raise FacetellError(
                "thresholds and a final recipe are for pseudo-labelling, which needs unlabelled pictures"
            )
        return super().train(trainer)

    def draw(self, row: Any, draw: Draw) -> dict[str, np.ndarray]:
        return training.draw_views(self, row, draw)

    def loss(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return training.mixed_cross_entropy(self, model, batch)

    def viewer(self, folder: Path) -> Callable[[np.ndarray], PictureViews]:
        return partial(view_picture, self)

    def score(self, views: PictureViews, network: Network) -> np.ndarray:
        return np.average(network(views.pixels), axis=0, weights=views.weights)

    def exhibits(self, case: Any) -> list[Any]:
        return explain.exhibits(case)

    def revision(self, balanced: bool = False) -> Callable[[list[Any]], list[Any]] | None:
        """`balanced` is for a test set that is known to have equally many pictures of each class."""
        return balance.balance if balanced else None
