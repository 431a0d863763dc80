"""Gaussian-process regression with a squared-exponential kernel, one process for each output."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs.body import Array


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
    def _exponents(self) -> Array:
        """The matrix that takes [x, x², 1] to the kernel's logarithm."""
        precision = self.lengths[:, None] ** -2
        pull = self.points * precision
        level = np.log(self.signal)[:, None] - 0.5 * np.vecdot(pull, self.points)
        squares = np.broadcast_to(-0.5 * precision, pull.shape)
        return np.concatenate((pull, squares, level[..., None]), axis=2).mT.copy()

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        """[1, point], with and without the weights: one product gives a value and its slope."""
        plain = np.concatenate((np.ones_like(self.points[..., :1]), self.points), axis=2)
        return plain * self.weights[..., None], plain

    def _kernel(self, x: Array) -> Array:
        exponent = np.concatenate((x, x * x, np.ones((len(x), 1))), axis=1) @ self._exponents
        # Far from the data the result would be a subnormal number, and those are slow.
        return np.asarray(np.exp(np.maximum(exponent, -100, out=exponent), out=exponent))

    def mean(self, x: Array) -> Array:
        """`[row, output]`."""
        return np.asarray((self._kernel(x) @ self.weights[..., None])[..., 0].T)

    def sums(self, x: Array) -> tuple[Array, Array]:
        """Two `[output, row, 1 + input]` arrays, which `moments` and `slope` read."""
        kernel, (weighted, plain) = self._kernel(x), self._sums
        explained = kernel @ self.inverse
        explained *= kernel
        return kernel @ weighted, explained @ plain

    def moments(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The `[output, row]` mean and variance of a noisy target."""
        unexplained = np.maximum(self.signal[:, None] - second[..., 0], 0)
        return first[..., 0], unexplained + self.noise[:, None]

    def slope(self, sums: Array, x: Array) -> Array:
        """The `[..., output, row, input]` gradient of Σ c k(x, point), from Σ c k [1, point].

        That is the mean's for the first of `sums`, and the variance's over -2 for the second.
        """
        pulled = sums[..., 1:] - sums[..., :1] * x[..., None, :, :]
        return np.asarray(pulled / self.lengths[:, None] ** 2)
