"""The high-level planner: shortest paths between clusters of the map."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array

CLUSTERED_POINTS = 20_000
CHUNK = 8192


def _nearest(centres: Array, points: Array) -> Array:
    return np.asarray((np.vecdot(centres, centres) - 2 * points @ centres.T).argmin(axis=1))


@dataclass(frozen=True)
class Graph:
    centres: Array
    successor: Array
    """`[from, to]`: the next node on the way, or `to` itself if no way is known."""

    @classmethod
    def of(cls, places: Array, steps: Array, nodes: int, seed: int) -> "Graph":
        """Cluster the `places` on the map. From each of `steps`, the data went on to the next."""
        from sklearn.cluster import KMeans

        some = np.random.default_rng(seed).choice(len(places), CLUSTERED_POINTS)
        some, repeats = np.unique(places[some], axis=0, return_counts=True)
        means = KMeans(min(nodes, len(some)), n_init=1, random_state=seed % 2**32)
        centres = means.fit(some, sample_weight=repeats).cluster_centers_
        chunks = (places[start : start + CHUNK] for start in range(0, len(places), CHUNK))
        node = np.concatenate([_nearest(centres, chunk) for chunk in chunks])
        counts = np.zeros((len(centres), len(centres)))
        np.add.at(counts, (node[steps], node[steps + 1]), 1)
        return cls(centres, successors(counts))

    def waypoint(self, place: Array, target: Array) -> Array:
        """The next cluster's centre, or the target once that lies in this cluster or the next."""
        there = _nearest(self.centres, target)
        ahead = self.successor[_nearest(self.centres, place), there]
        return np.where((ahead == there)[:, None], target, self.centres[ahead])


def successors(counts: Array) -> Array:
    """The first step of each cheapest path, given how often the data went `[from, to]`.

    An edge costs one over the root of its probability. A rare edge may be a narrow door, or come
    from a few views that were put on the wrong side of a wall. It is therefore avoided where there
    is another way, even a long one, and kept where there is none.
    """
    from scipy.sparse.csgraph import csgraph_from_dense, dijkstra

    with np.errstate(divide="ignore"):
        costs = np.sqrt((counts.sum(axis=1, keepdims=True) + 1) / counts)
    # On the reversed graph, a node's predecessor is its successor towards the source.
    _, before = dijkstra(csgraph_from_dense(costs.T, np.inf), return_predecessors=True)
    return np.where(before.T < 0, np.arange(len(counts)), before.T)
