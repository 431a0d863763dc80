"""How on-policy learners' workers draw actions."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np

from ...envs.body import Array
from ..policy import Actor, Extras

LOG_SQRT_TAU = 0.5 * log(2 * pi)
SMALLEST_FACTOR = 0.1
"""A deviation drawn for an episode is at least this share of the nominal one."""


@dataclass(frozen=True)
class Sampler:
    """Gaussians around the continuous outputs, and a softmax over each choice's scores.

    In the modes `uniform` and `normal`, the state is the episode's factor on the deviation.
    """

    std: Array
    mode: str = "constant"
    spread: float = 0.0

    @property
    def state_size(self) -> int:
        return int(self.mode in ("uniform", "normal"))

    @cached_property
    def _log_scale(self) -> Array:
        return np.array((np.log(self.std) + LOG_SQRT_TAU).sum(), np.float32)

    def __call__(
        self, actor: Actor, output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        std, log_scale, extras = self.std, self._log_scale, {}
        if self.state_size:
            draw = rng.uniform(-1, 1, state.shape) if self.mode == "uniform" else None
            draw = rng.standard_normal(state.shape) if draw is None else draw
            factor = np.maximum(1 + self.spread * draw, SMALLEST_FACTOR).astype(np.float32)
            extras["std_factor"] = state = np.where(state > 0, state, factor)
            std, log_scale = std * state, log_scale + len(std) * np.log(state[:, 0])
        noise = rng.standard_normal((len(output), len(self.std)), np.float32)
        choice = output[:, : len(self.std)] + std * noise
        log_prob = -0.5 * np.vecdot(noise, noise) - log_scale
        for span in actor.scores:
            scores = output[:, span]
            picked = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1, keepdims=True)
            log_prob += np.take_along_axis(scores, picked, 1)[:, 0]
            log_prob -= np.logaddexp.reduce(scores, axis=1)
            choice = np.hstack((choice, picked), dtype=np.float32)
        return extras | {"choice": choice, "log_prob": log_prob}, state
