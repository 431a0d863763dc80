"""A linear feedback law for each step of an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout, ObservationLayout
from ..ops import NUMPY, Ops, one_hot
from ..stored import Extras, StoredPolicy


@dataclass(frozen=True)
class Tracker(StoredPolicy):
    """The action is `offsets[t] + gains[t] @ obs`, clipped. The state is t, up to its last."""

    kind = "robust.tracker"

    observations: ObservationLayout
    actions: ActionLayout
    gains: Array
    offsets: Array

    @property
    def state_size(self) -> int:
        return 1

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        return *self.trace(NUMPY, obs.astype(np.float32), state), {}

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        steps, count, size = self.gains.shape
        # Every step's action, of which a mask keeps this step's: `Ops` cannot index.
        matrix = self.gains.reshape(-1, size).T.astype(np.float32)
        every = ops.linear(obs, matrix, self.offsets.ravel().astype(np.float32))
        kept = every * one_hot(ops, state, np.arange(steps).repeat(count))
        summing = np.tile(np.eye(count, dtype=np.float32), (steps, 1))
        action = ops.linear(kept, summing, np.zeros(count, np.float32))
        low, high = np.array([self.actions.low, self.actions.high], np.float32)
        return ops.clip(action, low, high), ops.clip(state + 1.0, 0.0, steps - 1.0)
