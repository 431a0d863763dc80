"""Models and planners work with actions in [-1, 1]. These functions convert, and explore."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout
from ..policy import Extras, Policy


def half_and_centre(layout: ActionLayout) -> tuple[Array, Array]:
    return np.subtract(layout.high, layout.low) / 2, np.add(layout.high, layout.low) / 2


def decode(layout: ActionLayout, unit: Array) -> Array:
    half, centre = half_and_centre(layout)
    return np.asarray(unit * half + centre, np.float32)


def encode(layout: ActionLayout, action: Array) -> Array:
    half, centre = half_and_centre(layout)
    return np.asarray(((action - centre) / np.where(half > 0, half, 1)).clip(-1, 1))


@dataclass(frozen=True)
class Uniform:
    """Random actions, each of which is held for `hold` steps."""

    actions: ActionLayout
    hold: int

    @property
    def state_size(self) -> int:
        return 1 + self.actions.size

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        step, drawn = state[:, :1], rng.uniform(-1, 1, (len(obs), self.actions.size))
        unit = np.where(step % self.hold, state[:, 1:], drawn)
        return decode(self.actions, unit), np.hstack((step + 1, unit), dtype=np.float32), {}

    def share(self, envs: slice) -> Policy:
        return self
