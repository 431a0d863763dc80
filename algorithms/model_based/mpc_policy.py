"""The policy that plans each action on a learned model."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from ...envs.body import Array
from ...envs.recipe import import_user_object
from ...envs.small.cost import SaturatingCost, StateCost, features
from ...envs.spec import ActionLayout, ObservationLayout
from ...tracking.errors import UserError
from ..stored import Extras, StoredPolicy
from .ensemble import Ensemble
from .gp import Posterior
from .sampling import Planner

SATURATING = "saturating"


@dataclass(frozen=True)
class StoredCost:
    """A cost as plain data."""

    kind: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, cost: StateCost) -> Self:
        own = type(cost)
        kind = SATURATING if own is SaturatingCost else f"{own.__module__}:{own.__name__}"
        return cls(kind, TypeAdapter(own).dump_python(cost))

    @cached_property
    def function(self) -> StateCost:
        """Found on first use, when making the task has imported the user's module."""
        found = SaturatingCost
        if self.kind != SATURATING:
            found = import_user_object(self.kind, Path(), "policy")
        if not (isinstance(found, type) and issubclass(found, StateCost)):
            raise UserError(f"policy: {self.kind} is not a subclass of StateCost")
        return TypeAdapter(found).validate_python(self.fields)


@dataclass(frozen=True)
class MpcPolicy(StoredPolicy):
    """The state is the last plan, a flag for having begun, and the model's `past` inputs."""

    kind = "mpc"

    observations: ObservationLayout
    actions: ActionLayout
    cost: StoredCost
    planner: Planner
    past: int
    model: Posterior | Ensemble | None
    """Without one yet, the policy takes the middle action."""
    effort: float = 0.0
    exploring: bool = False

    @property
    def state_size(self) -> int:
        inputs = self.observations.size + len(self.cost.fields["angles"]) + self.actions.size
        return self.planner.state_size(self.actions.size) + 1 + self.past * inputs

    def _costs(self, obs: Array, history: Array, tried: Array) -> Array:
        """One environment at a time, which keeps the model's arrays in the processor's cache."""
        return np.stack([self._cost_of(*row) for row in zip(obs, history, tried, strict=True)])

    def _cost_of(self, obs: Array, history: Array, tried: Array) -> Array:
        assert self.model
        cost, members = self.cost.function, getattr(self.model, "members", 1)
        effort = self.effort * np.square(tried).mean(axis=2).sum(axis=1)
        tried = np.tile(tried, (members, 1, 1))
        states, history = [np.tile(obs, (len(tried), 1))], np.tile(history, (len(tried), 1))
        for action in tried.swapaxes(0, 1):
            inputs = np.concatenate((features(states[-1], cost.angles), action, history), axis=1)
            states.append(states[-1] + self.model.mean(inputs))
            history = inputs[:, : history.shape[1]]
        totals = cost(np.array(states[1:])).sum(axis=0).reshape(members, -1)
        return np.asarray(totals.mean(axis=0) + effort)

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        obs, middle = obs.astype(float), np.zeros((len(obs), self.actions.size), np.float32)
        if self.model is None:
            return self.actions.decode(middle), state, {}
        edge = self.planner.state_size(self.actions.size)
        warm, begun, history = np.split(state, [edge, edge + 1], axis=1)
        seen = features(obs, self.cost.function.angles)
        history = np.where(begun, history, np.tile(np.hstack((seen, middle)), self.past))
        # With fixed noise, a score depends on its episode's seed alone.
        rng = rng if self.exploring else None
        plan, warm = self.planner.plan(partial(self._costs, obs, history), warm, rng)
        history = np.hstack((seen, plan[:, 0], history))[:, : history.shape[1]]
        state = np.hstack((warm, np.ones_like(begun), history), dtype=np.float32)
        return self.actions.decode(plan[:, 0]), state, {}
