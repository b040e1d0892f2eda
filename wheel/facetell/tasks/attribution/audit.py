"""Look at every training picture once, for what would make a model or its validation lie."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from facetell.engine.folds import join_groups
from facetell.engine.survey import named, survey
from facetell.errors import FacetellError
from facetell.files import stamp
from facetell.media.images import read_image, shrink

log = logging.getLogger(__name__)

_BLANK = 2.0  # gray levels from the darkest part to the brightest
_PRINT_SIDE = 32
_SAME_PICTURE = 0.995  # the correlation of two thumbnails
_TRAITS = {"size": ["width", "height"], "file format": ["format"], "JPEG quality": ["quantisation"]}


def audit(table: pd.DataFrame, classes: Sequence[str], cache: Path) -> pd.DataFrame:
    """The readable rows, with copies of a picture in one group."""
    table, described = survey(table, lambda row: _describe(Path(row.path)), cache)
    if lost := [name for target, name in enumerate(classes) if target not in table["target"].to_numpy()]:
        raise FacetellError(f"no picture of the class {lost[0]} can be read")
    traits = pd.DataFrame(described)
    if traits["blank"].any():
        log.warning("%d picture(s) are blank: %s", traits["blank"].sum(), named(table.loc[traits["blank"], "id"]))
    for trait, columns in _TRAITS.items():
        _warn_of_shortcut(trait, traits[columns], table["target"], len(classes))

    # Blank pictures are all alike, and would chain unrelated groups together.
    originals = pd.Series(_first_copies(traits["print"])).where(~traits["blank"], table.index)
    apart = table["group"] != table["group"][originals].to_numpy()
    if apart.any():
        pairs = table["id"] + " = " + table["id"][originals].to_numpy()
        log.warning("%d duplicate(s) could cross folds, and are kept together: %s", apart.sum(), named(pairs[apart]))
    versions = [str(stamp(Path(path))) for path in table["path"]]
    return table.assign(group=join_groups(table["group"], originals), version=versions, pseudo=False)


def _describe(path: Path) -> dict[str, Any]:
    rgb = read_image(path)
    with Image.open(path) as image:
        kind, tables = image.format, getattr(image, "quantization", {})
    thumbnail = cv2.cvtColor(shrink(rgb, (_PRINT_SIDE, _PRINT_SIDE)), cv2.COLOR_RGB2GRAY)
    return {
        "width": rgb.shape[1],
        "height": rgb.shape[0],
        "format": kind,
        "quantisation": sum(tables.get(0, ())),
        "blank": bool(np.ptp(thumbnail) <= _BLANK),
        "print": cv2.resize(thumbnail, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).tobytes().hex(),
    }


def _first_copies(prints: pd.Series) -> np.ndarray:
    """For each picture, the first that is the same but for its size or compression."""
    thumbnails = np.array([np.frombuffer(bytes.fromhex(text), np.uint8) for text in prints], np.float32)
    # Neighbours' differences, since unrelated portraits already agree on a bright middle and a dark edge.
    details = np.diff(thumbnails, axis=1)
    details /= np.maximum(np.linalg.norm(details, axis=1, keepdims=True), 1e-6)
    first = np.arange(len(details))
    # Copies are as bright as each other, so only a band of the sorted pictures has to be compared.
    brightness = thumbnails.mean(axis=1)
    order = np.argsort(brightness, kind="stable")
    ranked = brightness[order]
    for rows in np.array_split(order, -(-len(order) // 256)):
        low, high = np.searchsorted(ranked, [brightness[rows[0]] - 1, brightness[rows[-1]] + 1])
        band = order[low:high]
        same = details[rows] @ details[band].T > _SAME_PICTURE
        first[rows] = np.minimum(rows, np.where(same, band, len(first)).min(axis=1))
    return first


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
