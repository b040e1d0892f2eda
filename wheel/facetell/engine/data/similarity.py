"""Find pictures that look alike, by their thumbnails and without comparing all pairs."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from facetell.lazy import LazyModule
from facetell.media.thumbnails import SIDE, is_blank

clustering = LazyModule("sklearn.cluster")  # a second to import, which small sets are spared

# Limits on `distances`. Rescaling and recompressing stay far under the first. A face swap stays under the second,
# and another person before the same backdrop does not.
COPY, SCENE = 0.1, 0.42

_NOISE = 1.0  # gray levels
_EXHAUSTIVE_UP_TO = 4000  # thumbnails, above which only the nearest clusters are searched
_PROBES = 4  # clusters
_ROUNDS = 10
_BLOCK = 2**22  # numbers worked on at once


def distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Row by row, in standard deviations, whatever the brightness and contrast.

    It is the fourth-power mean, so that one region that differs outweighs a backdrop that does not.
    """
    apart = np.empty(len(one), np.float32)
    for rows in _blocks(np.arange(len(one)), 3 * SIDE**2):
        squares = np.square(_standardised(one[rows]) - _standardised(other[rows]))
        apart[rows] = np.mean(squares * squares, axis=1) ** 0.25
    return apart


class Index:
    """A set of thumbnails, in clusters, of which a search looks only at the few that are nearest."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._thumbnails = thumbnails
        usable = np.flatnonzero(~is_blank(thumbnails))
        self._vectors = _coarse(thumbnails)
        self._centres = np.zeros((1, self._vectors.shape[1]), np.float32)
        if len(usable) > _EXHAUSTIVE_UP_TO:
            clusters = clustering.MiniBatchKMeans(int(len(usable) ** 0.5), n_init=1, max_iter=10, random_state=0)
            self._centres = clusters.fit(self._vectors[usable]).cluster_centers_
        cluster_of = self._nearest_clusters(self._vectors)[usable, 0]
        self._members = [usable[cluster_of == cluster] for cluster in range(len(self._centres))]

    def search(
        self, queries: np.ndarray, count: int = 2, unlike: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Likely matches as (query, match, distance), by query and then nearest first: `count` from each cluster.

        `unlike` gives a label for each query and for each thumbnail. Pairs with the same label are passed over.
        """
        vectors, pairs = _coarse(queries), [np.empty((2, 0), int)]
        probed = np.where(is_blank(queries)[:, None], -1, self._nearest_clusters(vectors))
        for cluster, members in enumerate(self._members):
            asking = np.nonzero(probed == cluster)[0]
            for rows in _blocks(asking, len(members)) if len(members) else ():
                likeness = vectors[rows] @ self._vectors[members].T
                if unlike:
                    likeness[unlike[0][rows, None] == unlike[1][members]] = -np.inf
                for _ in range(count):
                    best = np.arange(len(rows)), likeness.argmax(axis=1)
                    pairs.append(np.array([rows, members[best[1]]])[:, np.isfinite(likeness[best])])
                    likeness[best] = -np.inf
        query, match = np.hstack(pairs)
        apart = np.empty(len(query), np.float32)
        for rows in _blocks(np.arange(len(query)), 3 * SIDE**2):
            apart[rows] = distances(queries[query[rows]], self._thumbnails[match[rows]])
        order = np.lexsort((match, apart, query))
        return query[order], match[order], apart[order]

    def _nearest_clusters(self, vectors: np.ndarray) -> np.ndarray:
        nearest = np.empty((len(vectors), min(_PROBES, len(self._centres))), int)
        for rows in _blocks(np.arange(len(vectors)), len(self._centres)):
            apart = np.square(self._centres).sum(axis=1) - 2 * vectors[rows] @ self._centres.T
            nearest[rows] = apart.argsort(axis=1)[:, :_PROBES]
        return nearest


def clusters_of(thumbnails: np.ndarray, limit: float) -> np.ndarray:
    """A label for each thumbnail, shared by those that a chain of distances under `limit` joins, mirrored or not."""
    index, labels = Index(thumbnails), np.arange(len(thumbnails))
    for queries in (thumbnails, thumbnails[:, :, ::-1]):
        # Frames of one scene are each other's nearest neighbours, so each round looks past those already joined.
        active = np.arange(len(thumbnails))
        for _ in range(_ROUNDS):
            query, match, apart = index.search(queries[active], unlike=(labels[active], labels))
            query, match = active[query[apart < limit]], match[apart < limit]
            labels, active = components(len(labels), labels[query], labels[match])[labels], np.unique(query)
            if not len(active):
                break
    return labels


def components(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A label for each of `count` nodes, shared by those that the edges from `one` to `other` connect."""
    edges = coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(connected_components(edges, directed=False)[1])


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    values = thumbnails.reshape(len(thumbnails), np.prod(thumbnails.shape[1:])).astype(np.float32)
    values -= values.mean(axis=1, keepdims=True)
    return np.asarray(values / (values.std(axis=1, keepdims=True) + _NOISE))


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    """At half the side and of unit length, so that a dot product is a correlation."""
    halved = sum(thumbnails[:, y::2, x::2].astype(np.uint16) for y in (0, 1) for x in (0, 1))
    vectors = _standardised(np.asarray(halved))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6))


def _blocks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK // width)
    return (rows[start : start + step] for start in range(0, len(rows), step))
