"""Policies that produce prior data."""

from dataclasses import dataclass, replace

import numpy as np

from ..envs.body import Array
from ..envs.spec import ActionLayout, ObservationLayout
from .policy import Policy
from .stored import Extras, StoredPolicy


@dataclass(frozen=True)
class Random(StoredPolicy):
    """Uniform actions. An unbounded one lies between -1 and 1."""

    kind = "random"

    observations: ObservationLayout
    actions: ActionLayout

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        layout, rng = self.actions, rng or np.random.default_rng()
        low, high = np.where(layout.bounded, [layout.low, layout.high], [[-1], [1]])
        values = rng.uniform(low, high, (len(obs), layout.continuous))
        options = np.floor(rng.random((len(obs), len(layout.choices))) * layout.choices)
        return np.hstack((values, options + layout.first), dtype=np.float32), state, {}


@dataclass(frozen=True)
class Advised:
    """Runs `own` with an expert beside it, who takes each step with the probability `takeover`.

    The extra `expert` is the expert's action. The state is own's, then the expert's.
    """

    own: Policy
    expert: StoredPolicy
    takeover: float

    @property
    def state_size(self) -> int:
        return self.own.state_size + self.expert.state_size

    @property
    def secrets(self) -> tuple[str, ...] | None:
        return getattr(self.expert, "secrets", None)

    def share(self, envs: slice) -> "Advised":
        return replace(self, own=self.own.share(envs))

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        size, edge = self.expert.layouts[0].size, self.own.state_size
        action, own, _ = self.own.act(obs[:, :size], state[:, :edge], rng)
        advice, theirs, _ = self.expert.act(obs, state[:, edge:], rng)
        action = np.where(rng.random((len(obs), 1)) < self.takeover, advice, action)
        return action, np.hstack((own, theirs), dtype=np.float32), {"expert": advice}
