"""A sampling planner: the cross-entropy method over action sequences, for any model."""

from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from ...envs.body import Array
from ...tracking.settings import Count, Positive, Settings

SequenceCost = Callable[[Array], Array]
"""From `[env, sample, step, action]` sequences to their `[env, sample]` costs."""
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Planner(Settings):
    """Actions lie in [-1, 1]. It holds only settings, so a stored policy can have it as a field."""

    horizon: Count = 10
    """Steps in a plan."""
    samples: Annotated[int, Field(ge=2)] = 128
    """Sequences tried in each iteration."""
    elites: Count = 12
    """The cheapest sequences, around which the next iteration samples."""
    iterations: Count = 4
    """Rounds of sampling for each action."""
    spread: Positive = 0.6
    """The first iteration's deviation, as a share of the largest action."""
    correlation: BelowOne = 0.5
    """Of the noise in neighbouring steps. Higher values try smoother sequences."""
    momentum: BelowOne = 0.1
    """The share of the mean and the deviation that an iteration keeps."""

    @model_validator(mode="after")
    def _enough_samples(self) -> Self:
        if self.elites > self.samples:
            raise ValueError(f"elites ({self.elites}) cannot exceed samples ({self.samples})")
        return self

    def state_size(self, actions: int) -> int:
        """The part of a policy's state that carries a plan from one step to the next."""
        return self.horizon * actions

    def plan(
        self, cost: SequenceCost, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """The cheapest `[env, step, action]` sequences found, and the state for the next step.

        `state` is `[env, state_size]`, and zeros start afresh. All environments share the noise,
        so without `rng` a plan depends on its own environment's cost and state alone.
        """
        rng = rng or np.random.default_rng(0)
        envs = np.arange(len(state))
        best = mean = state.reshape(len(envs), self.horizon, -1).astype(np.float32)
        spread = np.full_like(mean, self.spread)
        for _ in range(self.iterations):
            tried = mean[:, None] + spread[:, None] * self._noise(rng, mean.shape[2])
            tried[:, 0], tried[:, 1] = best, mean
            tried = tried.clip(-1, 1)
            # A model that diverges gives NaN, which sorts last.
            order = np.argsort(cost(tried), axis=1, kind="stable")[:, : self.elites]
            elites = tried[envs[:, None], order]
            best = elites[:, 0]
            # Measured from the old mean, the deviation does not collapse while the mean travels.
            moved = np.sqrt(np.square(elites - mean[:, None]).mean(axis=1))
            mean = self.momentum * mean + (1 - self.momentum) * elites.mean(axis=1)
            spread = self.momentum * spread + (1 - self.momentum) * moved
        shifted = np.concatenate((best[:, 1:], best[:, -1:]), axis=1)
        return best, shifted.reshape(len(envs), -1)

    def _noise(self, rng: np.random.Generator, actions: int) -> Array:
        noise = rng.standard_normal((self.samples, self.horizon, actions), np.float32)
        fresh = (1 - self.correlation**2) ** 0.5
        for step in range(1, self.horizon):
            noise[:, step] = self.correlation * noise[:, step - 1] + fresh * noise[:, step]
        return noise
