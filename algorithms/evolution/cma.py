"""CMA-ES."""

from functools import partial
from typing import Any

import numpy as np
from cmaes import CMA, SepCMA

from ...envs.body import Array
from ..learner import Setup
from ..policy import NetworkPolicy
from .core import Evolution
from .settings import CmaSettings

# What the library's optimizers change as they run. Their own way to save is pickle.
CHANGING = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g", "_funhist_values")


class Cma(Evolution):
    def __init__(self, settings: CmaSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._kind = partial(SepCMA if settings.diagonal else CMA, sigma=settings.sigma)
        self._search = self._kind(self.mean.copy(), population_size=self.size)

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        super().start_from(policy, state)
        self._search = self._kind(self.mean.copy(), population_size=self.size)

    def ask(self) -> Array:
        self._search.reseed_rng(int(self.rng.integers(2**32)))
        return np.array([self._search.ask() for _ in range(self.size)])

    def tell(self, members: Array, fitness: Array, progress: float) -> None:
        self._search.tell(list(zip(members, -fitness, strict=True)))
        self.mean = self._search.mean.copy()

    def state(self) -> dict[str, Any]:
        search = {name: np.array(getattr(self._search, name)) for name in CHANGING}
        return super().state() | {"search": search}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for name, value in state["search"].items():
            setattr(self._search, name, np.array(value) if value.ndim else value.item())
