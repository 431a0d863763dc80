"""The encoder's first layer: linear in the pixels, at a cost that grows with those that changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ...envs.body import Array
from ...envs.spec import Part
from ..ops import Weights
from .walks import picture_axes

PIXEL_SHARE = 0.3
"""A pixel's own weights get few gradients, and so noisy ones. They move this much slower."""


def _interpolation(length: int, spacing: int) -> Tensor:
    """The `[pixel, knot]` weights of linear interpolation."""
    knots = np.linspace(0, length - 1, max(round(length / spacing), 1) + 1)
    apart = np.abs(np.arange(length)[:, None] - knots) / knots[1]
    return torch.tensor((1 - apart).clip(min=0), dtype=torch.float32)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, matrix: Any) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ table.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.from_numpy(context.matrix.T @ gradient.numpy()), None


class PixelLayer:
    """Mixes the channels through a few filters, and then weighs the pixels. All start at random.

    A pixel's weight is its own plus those of coarse grids, interpolated. That spans the same
    linear maps, but lets neighbours share what they learn.
    """

    def __init__(
        self, view: Part, changes: Any, features: int, filters: int, pyramid: Sequence[int]
    ) -> None:
        """`changes` are all views' differences from the background, as a sparse matrix."""
        (self._rows, self._columns), self._places = picture_axes(view)
        self._features, (channels, pixels) = features, self._places.shape
        self._filter = torch.arange(features) % filters
        self._grids = [
            (_interpolation(self._rows, spacing), _interpolation(self._columns, spacing))
            for spacing in (pyramid if view.image else ())
        ]
        self._spread = 1e-3 if view.image else 1.0
        changes = changes.astype(np.float32)
        if view.image:
            size = np.full(changes.shape[1], np.abs(changes.data).sum() / changes.shape[0])
        else:
            size = np.sqrt(np.asarray(changes.power(2).mean(axis=0))[0] * pixels)
        self._scale = (1 / np.where(size > 0, size, 1)).astype(np.float32)
        changes.data *= self._scale[changes.indices]
        # One row for each channel of each view.
        changes = changes[:, self._places.ravel()] if channels > 1 else changes
        self._changes = sparse.csr_matrix(changes.reshape((-1, pixels)))

    def initial_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        (channels, pixels), width = self._places.shape, self._features
        weights = {
            "pixels.channels": rng.normal(1, 0.3, (channels, int(self._filter.max()) + 1)),
            "pixels.own": rng.normal(0, self._spread, (pixels, width)),
        }
        for index, (down, across) in enumerate(self._grids):
            shape = (down.shape[1], across.shape[1], width)
            weights[f"pixels.grid{index}"] = rng.normal(0, 0.1 / (1 + 9 * index), shape)
        return weights

    def _mix(self, weights: Weights) -> Tensor:
        """`[channel, feature]`."""
        mix: Tensor = weights["pixels.channels"][:, self._filter]
        return mix

    def _table(self, weights: Weights) -> Tensor:
        table: Tensor = weights["pixels.own"].view(self._rows, -1)
        for index, (down, across) in enumerate(self._grids):
            knots = (across @ weights[f"pixels.grid{index}"]).flatten(1)
            table = torch.addmm(table, down, knots, beta=1 if index else PIXEL_SHARE)
        return table.view(-1, self._features)

    def __call__(self, weights: Weights, views: Array) -> Tensor:
        """The features of the views with these numbers."""
        channels = len(self._places)
        rows = self._changes[(views[:, None] * channels + np.arange(channels)).ravel()]
        sums: Tensor = _SparseProduct.apply(self._table(weights), rows)  # type: ignore[no-untyped-call]
        return (sums.view(len(views), channels, -1) * self._mix(weights)).sum(dim=1)

    def matrix(self, weights: Weights) -> Array:
        """The whole layer, as `[value of a view, feature]`."""
        matrix = np.empty((self._places.size, self._features), np.float32)
        matrix[self._places] = (self._mix(weights)[:, None] * self._table(weights)).numpy()
        return np.asarray(matrix * self._scale[:, None])
