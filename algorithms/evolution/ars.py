"""Augmented random search, in the paper's version V2-t."""

import numpy as np

from ...envs.body import Array
from .core import Evolution
from .settings import ArsSettings


class Ars(Evolution):
    """Members come in pairs, on opposite sides of the mean."""

    settings: ArsSettings

    def ask(self) -> Array:
        steps = self.settings.noise * self.rng.standard_normal((self.size // 2, len(self.mean)))
        return np.stack((self.mean + steps, self.mean - steps), axis=1).reshape(self.size, -1)

    def tell(self, members: Array, fitness: Array, progress: float) -> None:
        settings, pairs = self.settings, fitness.reshape(-1, 2)
        best = np.argsort(-pairs.max(axis=1))[: max(round(settings.elite * len(pairs)), 1)]
        directions, pairs = (members[2 * best] - self.mean) / settings.noise, pairs[best]
        lr = settings.lr * (1 - progress if settings.anneal else 1)
        slope = (pairs[:, 0] - pairs[:, 1]) @ directions / len(best)
        self.mean = self.mean + lr * slope / (pairs.std() + 1e-12)
