"""Central finite differences at many points, each in one call of a batched function."""

from collections.abc import Callable

import numpy as np

from ...envs.body import Array

Batched = Callable[[Array, Array], Array]
"""Takes `[row, input]` and, for each row, the number of the point that it lies near."""


def _around(function: Batched, points: Array, offsets: Array) -> Array:
    """`[point, offset, ...]` values."""
    rows = (points[:, None] + offsets).reshape(-1, points.shape[1])
    values = function(rows, np.arange(len(points)).repeat(len(offsets)))
    return values.reshape(len(points), len(offsets), *values.shape[1:])


def jacobians(function: Batched, points: Array, step: float = 1e-5) -> Array:
    """`[point, output, input]`."""
    axes = step * np.eye(points.shape[1])
    up, down = np.split(_around(function, points, np.vstack((axes, -axes))), 2, axis=1)
    return np.asarray((up - down).swapaxes(1, 2) / (2 * step))


def quadratics(function: Batched, points: Array, step: float = 1e-3) -> tuple[Array, Array]:
    """A scalar function's `[point, input]` gradients and `[point, input, input]` Hessians."""
    size = points.shape[1]
    axes, (i, j) = step * np.eye(size), np.triu_indices(size, 1)
    offsets = np.vstack((axes, axes[i] + axes[j]))
    values = _around(function, points, np.vstack((np.zeros(size), offsets, -offsets)))
    up, down = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
    bends = (up + down) / step**2
    hessian = np.zeros((len(points), size, size))
    hessian[:, range(size), range(size)] = bends[:, :size]
    hessian[:, i, j] = hessian[:, j, i] = (bends[:, size:] - bends[:, i] - bends[:, j]) / 2
    return (up - down)[:, :size] / (2 * step), hessian
