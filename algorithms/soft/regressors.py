"""One interface to five regressors. Once fitted they are plain arrays, and need only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...envs.body import Array
from ..ops import NUMPY, Ops, Weights
from ..trajectory.differences import jacobians

Arrays = dict[str, Array]


def squared_distances(a: Array, b: Array) -> Array:
    """Between the rows of `a` and those of `b`."""
    return np.asarray(np.vecdot(a, a)[..., None] + np.vecdot(b, b)[..., None, :] - 2 * a @ b.mT)


def slopes(function: Callable[[Array], Array], x: Array) -> Array:
    """`[row, output, input]`, over a step that is wide enough to smooth a regressor's kinks."""
    return jacobians(lambda rows, _: function(rows), x, step=0.01)


def layers(ops: Ops, activation: str, weights: Weights, x: Any) -> Any:
    for layer in range(len(weights) // 2):
        x = ops.activate(activation, x) if layer else x
        x = ops.linear(x, weights[f"weight{layer}"], weights[f"bias{layer}"])
    return x


@dataclass(frozen=True)
class Regressor:
    """Call it on rows. `fitting.fit` makes one."""

    form: Literal["network", "neighbours", "mixture"]
    scaling: Arrays
    """The mean and the deviation of `x` and of `y`."""
    arrays: Arrays
    activation: str = "tanh"
    neighbours: int = 1

    def __call__(self, x: Array) -> Array:
        scaling = self.scaling
        y = getattr(self, f"_{self.form}")((x - scaling["x_mean"]) / scaling["x_scale"])
        return np.asarray(y * scaling["y_scale"] + scaling["y_mean"])

    def _network(self, x: Array) -> Array:
        return np.asarray(layers(NUMPY, self.activation, self.arrays, x))

    def _neighbours(self, x: Array) -> Array:
        """Weights fall to zero at the first point left out, so the result has no jumps."""
        squares = squared_distances(x, self.arrays["x"])
        nearest = np.argpartition(squares, self.neighbours)[:, : self.neighbours + 1]
        near = np.take_along_axis(squares, nearest, axis=1)
        weights = near[:, -1:] - near + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray((weights[:, None] @ self.arrays["y"][nearest])[:, 0])

    def _mixture(self, x: Array) -> Array:
        """The mean of y given x."""
        arrays = self.arrays
        offsets = x - arrays["x_means"][:, None]
        scores = (
            arrays["log_weights"][:, None] - np.vecdot(offsets @ arrays["precisions"], offsets) / 2
        )
        shares = np.exp(scores - scores.max(axis=0))
        means = arrays["y_means"][:, None] + offsets @ arrays["slopes"]
        return np.asarray((shares[..., None] * means).sum(axis=0) / shares.sum(axis=0)[:, None])
