"""How off-policy learners' workers explore."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from ..ops import NUMPY
from ..policy import Actor, Extras

LOG_STD_RANGE = (-5.0, 2.0)


@dataclass(frozen=True)
class EpsilonGreedy:
    """With probability `epsilon`, a uniformly random action."""

    epsilon: float
    state_size = 0

    def __call__(
        self, actor: Actor, output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        actions, draws = actor.actions, rng.random((len(output), 1 + actor.actions.size))
        values, options = np.split(draws[:, 1:], [actions.continuous], axis=1)
        random = np.hstack((2 * values - 1, np.floor(options * actions.choices)), dtype=np.float32)
        choice = np.where(draws[:, :1] < self.epsilon, random, actor.greedy(NUMPY, output))
        return {"choice": choice}, state


class SquashedGaussian:
    """SAC's policy. The output is the means followed by the log deviations."""

    state_size = 0

    def __call__(
        self, actor: Actor, output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        mean, log_std = output[:, : actor.actions.size], output[:, actor.actions.size :]
        noise = rng.standard_normal(mean.shape, np.float32)
        return {"choice": np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)}, state


@dataclass(frozen=True)
class ActionNoise:
    """Noise with the deviation `scale` on the greedy action.

    For `ou` the state is the noise itself, and `scale` is its stationary deviation.
    """

    kind: str
    scale: float
    size: int
    theta: float = 0.15

    @property
    def state_size(self) -> int:
        return self.size if self.kind == "ou" else 0

    def __call__(
        self, actor: Actor, output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        if self.kind == "uniform":
            noise = self.scale * 3**0.5 * rng.uniform(-1, 1, output.shape)
        else:
            noise = self.scale * rng.standard_normal(output.shape)
        if self.kind == "ou":
            keep = 1 - self.theta
            noise = state = keep * state + (1 - keep**2) ** 0.5 * noise
        choice = (actor.greedy(NUMPY, output) + noise).clip(-1, 1)
        return {"choice": choice.astype(np.float32)}, state
