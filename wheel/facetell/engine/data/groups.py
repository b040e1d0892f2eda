"""Which items must stay in one fold. What the data states wins, then what the pixels show, and names last."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from facetell.engine.data.similarity import COPY, SCENE, Index, clusters_of, components, distances
from facetell.errors import named
from facetell.files import atomic
from facetell.media.thumbnails import MAIN, OPENING

log = logging.getLogger(__name__)

THUMBNAILS_FILE = "thumbnails.npz"
_LARGEST_SHARE = 1 / 3  # of the items. A larger group that was only inferred is taken for a mistake.
_NEVER_TOO_LARGE = 4  # items
_TITLE_CARD = 4  # a picture that more groups than this share is a title card or a placeholder, and joins none
_STRICTER = 0.8
_ALIKE = 0.7  # of the usual distance between two items
_CLEARLY_NEAREST = 1.3  # times as far as the nearest
_LOOSE = 1.0
_SAME_PIXELS = 0.03


def assign_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in `group`, and say in `grouped_by` what joined each item to others.

    The table has `id` and `thumbnails`. It may state `group` and `original`, and have `name_group`: a key that items
    share if a task's naming rule joins them. Stated groups are joined by copies and by originals, and by nothing else.
    """
    ids, thumbnails = table["id"], np.stack(list(table["thumbnails"]))
    blank = pd.Series("", table.index)
    stated, original, name_group = (table.get(column, blank) for column in ("group", "original", "name_group"))
    is_stated, largest = bool((stated != "").all()), max(_LARGEST_SHARE * len(table), _NEVER_TOO_LARGE)
    sets, reasons = DisjointSet(range(len(table))), np.full(len(table), "", object)

    def join(reason: str, keys: pd.Series | np.ndarray, allowed: Callable[[list[int]], bool] = lambda _: True) -> None:
        """Merge the groups of items that share a key, small sets first. `allowed` is given those groups' sizes."""
        keys = np.asarray(keys, object)
        for rows in sorted(pd.Series(keys).groupby(keys).indices.values(), key=len):
            roots = list({sets[row] for row in rows})
            if len(roots) > 1 and allowed([sets.subset_size(root) for root in roots]):
                reasons[rows] = reason
                for root in roots:
                    sets.merge(root, roots[0])

    def fits(sizes: list[int]) -> bool:
        return sum(sizes) <= largest

    def few(sizes: list[int]) -> bool:
        return len(sizes) <= _TITLE_CARD

    join("the data's own groups", stated.replace("", None))
    join("the data's own originals", original.where(original != "", ids))
    if is_stated:
        for view in (MAIN, OPENING):
            join("copies", clusters_of(thumbnails[:, view], COPY), few)
    else:
        join("likeness", _scenes(thumbnails[:, MAIN], SCENE, largest))
        join("their first frames", clusters_of(thumbnails[:, OPENING], SCENE), few)
        join("names", name_group.replace("", None), fits)
        join("numbered series", _series(ids, thumbnails[:, MAIN]), fits)
    labels = np.array([sets[row] for row in range(len(table))])
    names = stated if is_stated else name_group.where(name_group.groupby(labels).transform("nunique") == 1, "")
    names = names.where((names != "") & (pd.Series(labels, table.index).groupby(names).transform("nunique") == 1), ids)
    return table.assign(group=names.groupby(labels).transform("min"), stated_group=stated, grouped_by=reasons)


def join_nearest_real(table: pd.DataFrame, is_fake: np.ndarray) -> pd.DataFrame:
    """Put each group of fakes alone with the real item that is most like one of them, by a looser limit.

    A swap changes most of a tight face crop. The looser limit cannot chain scenes, since no two real ones are joined.
    """
    thumbnails, groups = np.stack(list(table["thumbnails"]))[:, MAIN], table["group"]
    real, alone = np.flatnonzero(~is_fake), np.flatnonzero(~groups.isin(groups[~is_fake]))
    query, match, apart = Index(thumbnails[real]).search(thumbnails[alone])
    pairs = pd.DataFrame(
        {"fake": groups.to_numpy()[alone[query]], "real": groups.to_numpy()[real[match]], "apart": apart}
    )
    nearest = (
        pairs[apart < _LOOSE].sort_values("apart", kind="stable").drop_duplicates("fake").set_index("fake")["real"]
    )
    joined = groups.isin(nearest.index)
    reasons = table["grouped_by"].mask(joined, "their nearest real item")
    return table.assign(group=groups.mask(joined, groups.map(nearest)), grouped_by=reasons)


def find_originals(table: pd.DataFrame, is_fake: np.ndarray) -> np.ndarray:
    """For each fake, the id of the real item of its group that is clearly the most like it. Otherwise nothing."""
    thumbnails, ids, groups = np.stack(list(table["thumbnails"])), table["id"].to_numpy(), table["group"].to_numpy()
    originals, real = np.full(len(table), "", object), np.flatnonzero(~is_fake)
    for view in (MAIN, OPENING):
        fakes, candidates = np.flatnonzero(is_fake & (originals == "")), thumbnails[real, view]
        query, match, apart = Index(candidates).search(thumbnails[fakes, view], count=4)
        found, best = np.unique(query, return_index=True)
        nearest = best[np.searchsorted(found, query)]
        rivals = np.flatnonzero(apart < _CLEARLY_NEAREST * apart[nearest] + _SAME_PIXELS / 3)
        # A rival that is the same picture is no rival, unless it is a title card that two videos share.
        differ = distances(*(thumbnails[real[match[rows]], MAIN] for rows in (rivals, nearest[rivals]))) > _SAME_PIXELS
        fake, original = fakes[found], real[match[best]]
        sure = (apart[best] < SCENE) & ~np.isin(found, query[rivals[differ]]) & (groups[fake] == groups[original])
        originals[fake[sure]] = ids[original[sure]]
    return originals


def join_groups(groups: pd.Series, ties: pd.Series) -> np.ndarray:
    """Merge the groups whose items share a tie. A merged group takes the first of its names."""
    group_codes, names = pd.factorize(groups, sort=True)
    labels = components(len(names) + len(ties), group_codes, len(names) + pd.factorize(ties)[0])
    return np.asarray(names)[np.unique(labels, return_index=True)[1][labels[group_codes]]]


def describe_groups(table: pd.DataFrame, classes: Sequence[str]) -> None:
    """Log what was inferred about the data, so that a mistake is seen before training."""
    if classes:
        counts = Counter(table["target"])
        log.info("Classes: %s", ", ".join(f"{name} ({counts[target]:,})" for target, name in enumerate(classes)))
    sizes = table["group"].value_counts()
    log.info("%s items in %s groups, the largest of %s", f"{len(table):,}", f"{len(sizes):,}", f"{sizes.max():,}")
    reasons = table.get("grouped_by", pd.Series("", table.index))
    for reason, rows in table[reasons != ""].groupby(reasons):
        example = rows.loc[rows["group"] == rows["group"].iloc[0], "id"].tolist()
        log.info("  %s item(s) grouped by %s, such as %s", f"{len(rows):,}", reason, named(example, 4))


def _scenes(thumbnails: np.ndarray, limit: float, largest: float) -> np.ndarray:
    """Clusters of like pictures. One that is too large was chained by a backdrop, and is split more strictly."""
    labels = clusters_of(thumbnails, limit)
    for label in np.flatnonzero(np.bincount(labels) > largest) if limit > COPY else ():
        rows = np.flatnonzero(labels == label)
        if limit == SCENE:
            log.warning("%d items look like one scene, and are split up. If they are one, state the groups", len(rows))
        labels[rows] = labels.max() + 1 + _scenes(thumbnails[rows], max(limit * _STRICTER, COPY), largest)
    return labels


def _series(ids: pd.Series, thumbnails: np.ndarray) -> pd.Series:
    """The stem that numbered pictures share, as frames of a video do, if neighbours among them are alike."""
    parts = ids.reset_index(drop=True).str.extract(r"^(?P<series>.*?)(?P<number>\d{1,9})\W*(?:\.\w+)?$").dropna()
    parts = parts.assign(number=parts["number"].astype(int)).sort_values(["series", "number"])
    follows = (parts["series"] == parts["series"].shift()).to_numpy(bool, na_value=False)
    pairs = pd.DataFrame({"series": parts["series"], "before": np.roll(parts.index, 1)})[follows]
    pairs = pairs.groupby("series").head(20)
    steps = pd.Series(distances(thumbnails[pairs.index], thumbnails[pairs["before"]]), pairs["series"])
    usual = np.median(distances(*thumbnails[np.random.default_rng(0).integers(len(ids), size=(2, 500))]))
    alike = steps.groupby(level=0).median() < _ALIKE * usual
    return parts["series"].where(parts["series"].isin(alike.index[alike])).reindex(range(len(ids)))


def save_thumbnails(file: Path, table: pd.DataFrame) -> None:
    """In the order of the table's rows."""
    with atomic(file) as scratch:
        np.savez_compressed(scratch, thumbnails=np.stack(list(table["thumbnails"])))


def with_thumbnails(table: pd.DataFrame, file: Path) -> pd.DataFrame:
    """The table with those that were saved for it. Runs and caches from before 0.4 have none."""
    return table.assign(thumbnails=list(np.load(file)["thumbnails"])) if file.exists() else table


def find_overlap(table: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """For each row, the id of the `nearest` known item that shows its scene, and whether it `is_copy` of that."""
    ours, theirs = (np.stack(list(rows["thumbnails"])) for rows in (table, known))
    titles = clusters_of(theirs[:, OPENING], COPY)
    theirs[known["group"].groupby(titles).transform("nunique").to_numpy() > _TITLE_CARD, OPENING] = 0
    index = Index(theirs.reshape(-1, *theirs.shape[2:]))
    apart, nearest = np.full(len(table), np.inf), np.full(len(table), "", object)
    for view, step in product((MAIN, OPENING), (1, -1)):
        query, match, distance = index.search(ours[:, view, :, ::step])
        rows, best = np.unique(query, return_index=True)
        best = best[distance[best] < np.minimum(apart[rows], SCENE)]
        apart[query[best]], nearest[query[best]] = distance[best], known["id"].to_numpy()[match[best] // 2]
    return pd.DataFrame({"nearest": nearest, "is_copy": apart < COPY}, table.index)
