"""Running means and deviations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..envs.body import Array
from ..envs.spec import ObservationLayout

SETTLED = 1_000_000
"""An adopted normalizer counts as having seen this many rows, so that it hardly moves."""


class Moments:
    """The mean and variance of all rows seen so far (Chan, Golub and LeVeque's update)."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.ones(size)

    def update(self, rows: Array) -> None:
        if not len(rows):
            return
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(axis=0, dtype=float) - self.mean
        self.mean = self.mean + share * shift
        spread = share * rows.var(axis=0, dtype=float)
        self.variance = (1 - share) * (self.variance + share * shift**2) + spread

    @property
    def deviation(self) -> Array:
        """1 for a value that has never changed, so that its first change is not blown up."""
        return np.where(self.variance > 1e-16, np.sqrt(self.variance), 1.0)

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def restore(self, state: dict[str, Any]) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]


class Normalizer(Moments):
    """Supplies a policy's `obs.mean` and `obs.scale`. Pixels are always scaled to about [-1, 1]."""

    def __init__(self, layout: ObservationLayout, enabled: bool) -> None:
        self._pixels = np.zeros(layout.size, bool)
        for part in layout.parts:
            self._pixels[part.span] = part.image
        self._tracked = ~self._pixels & enabled
        super().__init__(int(self._tracked.sum()))

    def update(self, rows: Array) -> None:
        super().update(rows[:, self._tracked])

    def adopt(self, weights: Mapping[str, Array]) -> None:
        mean, scale = (
            weights[key][self._tracked].astype(float) for key in ("obs.mean", "obs.scale")
        )
        self.count, self.mean, self.variance = SETTLED, mean, scale**-2

    def weights(self) -> dict[str, Array]:
        mean = np.where(self._pixels, 128, 0).astype(np.float32)
        scale = np.where(self._pixels, 1 / 128, 1).astype(np.float32)
        mean[self._tracked], scale[self._tracked] = self.mean, 1 / self.deviation
        return {"obs.mean": mean, "obs.scale": scale}
