"""How workers draw actions from RLlib's distributions, without torch."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from ..on_policy.sampling import LOG_SQRT_TAU, Sampler
from ..policy import Actor, Extras

CATEGORICAL = Sampler(np.zeros(0, np.float32))


@dataclass(frozen=True)
class Gaussian:
    """The output is the means followed by the log deviations, whose size `limit` bounds."""

    limit: float
    state_size = 0

    def __call__(
        self, actor: Actor, output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        mean = output[:, : actor.actions.size]
        log_std = output[:, actor.actions.size :].clip(-self.limit, self.limit)
        noise = rng.standard_normal(mean.shape, np.float32)
        log_prob = -(0.5 * noise**2 + log_std + LOG_SQRT_TAU).sum(axis=1)
        return {"choice": mean + np.exp(log_std) * noise, "log_prob": log_prob}, state
