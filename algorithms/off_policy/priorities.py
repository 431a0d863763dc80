"""Sampling in proportion to priorities."""

import numpy as np

from ...envs.body import Array

FAN = 16


class SumTree:
    """A tree of partial sums. Its wide nodes keep a whole batch's lookup to a few NumPy calls."""

    def __init__(self, size: int) -> None:
        self._levels = [np.zeros((-(-size // FAN), FAN))]
        while len(self._levels[-1]) > 1:
            self._levels.append(np.zeros((-(-len(self._levels[-1]) // FAN), FAN)))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, rows: Array, priorities: Array | float) -> None:
        for level in self._levels:
            level.reshape(-1)[rows] = priorities
            rows = np.unique(rows // FAN)
            priorities = level[rows].sum(axis=1)

    def find(self, quantiles: Array) -> Array:
        """The rows at which the running sum passes these shares of the total."""
        rows, each = np.zeros(len(quantiles), int), np.arange(len(quantiles))
        for level in reversed(self._levels):
            children = level[rows]
            sums = children.cumsum(axis=1)
            # Staying below the node's own total keeps rounding from reaching an empty child.
            mass = np.clip(quantiles, 0, 1 - 1e-12) * sums[:, -1]
            child = (sums <= mass[:, None]).sum(axis=1)
            quantiles = 1 - (sums[each, child] - mass) / children[each, child]
            rows = rows * FAN + child
        return rows
