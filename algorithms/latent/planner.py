"""The policies of a latent run: the n-level planner, and one that only holds an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout, ObservationLayout
from ...tracking.errors import UserError
from ..model_based.sampling import Planner
from ..network import Network
from ..ops import NUMPY
from ..stored import Extras, StoredPolicy
from .controls import Controls
from .encoder import Encoder, dense_in
from .graph import Graph


@dataclass(frozen=True)
class Idle(StoredPolicy):
    """Takes the middle action. All such policies score alike, so the latest counts as the best."""

    kind = "latent.idle"

    observations: ObservationLayout
    actions: ActionLayout
    learned: Encoder | None = None

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        controls = Controls(self.actions)
        return controls.action(np.zeros((len(obs), controls.size), np.float32)), state, {}

    def encoder(self) -> Encoder:
        if self.learned is None:
            raise UserError("prior.encoder: that run stopped before it had an encoder: resume it")
        return self.learned


@dataclass(frozen=True)
class LatentPlanner(StoredPolicy):
    """Each graph, from the coarsest on, brings the target closer. Sampling finds the way there."""

    kind = "latent.planner"

    actions: ActionLayout
    learned: Encoder
    forward: Mapping[str, Array]
    graphs: tuple[Graph, ...]
    planner: Planner

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        return self.learned.observations, self.actions

    @cached_property
    def _controls(self) -> Controls:
        return Controls(self.actions)

    @cached_property
    def _network(self) -> Network:
        return dense_in(self.forward, "forward")

    @property
    def state_size(self) -> int:
        return self.planner.state_size(self._controls.size)

    def encoder(self) -> Encoder:
        return self.learned

    def predict(self, codes: Array, vectors: Array) -> Array:
        """The forward model: the codes after one step."""
        x = np.hstack((codes, self._controls.nearest(vectors)))
        return np.asarray(codes + self._network.dense(NUMPY, self.forward, x))

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        now, goal = (self.learned.codes(obs[:, part.span]) for part in self.learned.encoded)
        size = len(self.learned.weights["state.mean"])
        on_map = np.s_[:, size:]
        target, counted = goal.copy(), np.ones_like(goal)
        for graph in self.graphs:
            target[on_map] = graph.waypoint(now[on_map], target[on_map])
        # The latent state is finer than the map, but misleads until the graphs find the goal close.
        counted[:, :size] = (target == goal).all(axis=1, keepdims=True) & bool(self.graphs)

        def cost(sequences: Array) -> Array:
            envs, samples = sequences.shape[:2]
            codes, total = now.repeat(samples, axis=0), np.zeros((envs, samples))
            plans = sequences.reshape(envs * samples, self.planner.horizon, -1)
            for vectors in plans.swapaxes(0, 1):
                codes = self.predict(codes, vectors)
                miss = (codes.reshape(envs, samples, -1) - target[:, None]) * counted[:, None]
                total += np.sqrt(np.vecdot(miss, miss))
            return total

        # With fixed noise, a score depends on its episode's seed alone.
        plans, state = self.planner.plan(cost, state)
        return self._controls.action(plans[:, 0]), state, {}
