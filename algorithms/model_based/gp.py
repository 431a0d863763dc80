"""Gaussian-process regression with a squared-exponential kernel, one process for each output."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs.body import Array


def scales_of(inputs: Array) -> Array:
    """Each column's deviation. A constant one gets 1, so that a later change is not magnified."""
    spread = inputs.std(axis=0)
    return np.where(spread < 1e-6, 1.0, spread)


@dataclass(frozen=True)
class Posterior:
    """With k the kernel at `points`, the mean is k·weights and the variance signal - k'·inverse·k.

    Exact and sparse models both take this form. Every array's first axis is the output.
    """

    points: Array
    lengths: Array
    signal: Array
    """The prior's variance."""
    noise: Array
    """The variance of the targets' noise."""
    weights: Array
    inverse: Array

    @cached_property
    def exponents(self) -> Array:
        """The matrix that takes [x, x², 1] to the kernel's logarithm."""
        precision = self.lengths[:, None] ** -2
        pull = self.points * precision
        level = np.log(self.signal)[:, None] - 0.5 * np.vecdot(pull, self.points)
        squares = np.broadcast_to(-0.5 * precision, pull.shape)
        return np.concatenate((pull, squares, level[..., None]), axis=2).mT.copy()

    def _kernel(self, x: Array) -> Array:
        exponent = np.concatenate((x, x * x, np.ones((len(x), 1))), axis=1) @ self.exponents
        # Far from the data the result would be a subnormal number, and those are slow.
        return np.asarray(np.exp(np.maximum(exponent, -100, out=exponent), out=exponent))

    def mean(self, x: Array) -> Array:
        """`[row, output]`."""
        return np.asarray((self._kernel(x) @ self.weights[..., None])[..., 0].T)

    def variance(self, x: Array) -> Array:
        """Of a noisy target: `[row, output]`."""
        kernel = self._kernel(x)
        explained = np.vecdot(kernel @ self.inverse, kernel).T
        return np.asarray(np.maximum(self.signal - explained, 0) + self.noise)
