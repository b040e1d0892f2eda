"""Look at every training picture once, and warn of what would mislead a model or its validation."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from facetell.engine.data.inventory import LeftOut
from facetell.errors import FacetellError, ItemError, named
from facetell.media.pictures.formats import picture_format
from facetell.media.pictures.images import open_picture
from facetell.media.pictures.photo import Photo
from facetell.media.thumbnails import MAIN, is_blank, picture_thumbnails
from facetell.tasks.attribution.data import training_pictures
from facetell.tasks.attribution.settings import AttributionSettings

log = logging.getLogger(__name__)

_TRAITS = {"size": ["width", "height"], "file format": ["format"], "JPEG quality": ["quantisation"]}


def training_data(task: AttributionSettings, data: Path, cache: Path) -> tuple[AttributionSettings, pd.DataFrame]:
    left_out = LeftOut()
    table, classes, labels = training_pictures(data, task.classes, left_out, task.table_columns)
    table = task.checked(table, data, cache, left_out, inspect=_describe)
    if lost := [name for target, name in enumerate(classes) if target not in table["target"].to_numpy()]:
        raise FacetellError(f"no picture of the class {lost[0]} can be read")
    if (blank := is_blank(np.stack(list(table["thumbnails"]))[:, MAIN])).any():
        log.warning("%d picture(s) are blank: %s", blank.sum(), named(table.loc[blank, "id"]))
    for trait, columns in _TRAITS.items():
        _warn_of_shortcut(trait, table[columns], table["target"], len(classes))
    return replace(task, classes=classes, labels=labels), table.assign(pseudo=False)


def _describe(row: Any) -> dict[str, Any]:
    photo, quantisation = Photo(path := Path(row.path)), 0
    with suppress(ItemError), open_picture(path) as image:
        quantisation = sum(getattr(image, "quantization", {}).get(0, ()))
    return {
        "thumbnails": picture_thumbnails(photo),
        "width": photo.size[0],
        "height": photo.size[1],
        "format": picture_format(path),
        "quantisation": quantisation,
    }


def _warn_of_shortcut(trait: str, values: pd.DataFrame, targets: pd.Series, classes: int) -> None:
    if len(values.drop_duplicates()) == 1:
        return
    tree = DecisionTreeClassifier(class_weight="balanced", min_samples_leaf=2, random_state=0)
    folds = KFold(min(5, len(targets)), shuffle=True, random_state=0)
    accuracy = balanced_accuracy_score(targets, cross_val_predict(tree, pd.get_dummies(values), targets, cv=folds))
    chance = 1 / classes
    if accuracy - chance > max(0.05, 3 * np.sqrt(chance * (1 - chance) / len(targets))):
        log.warning(
            "The %s alone tells the class %.0f%% of the time, against %.0f%% by chance. "
            "A model may learn that instead, and fail on pictures that were saved another way",
            *(trait, 100 * accuracy, 100 * chance),
        )
