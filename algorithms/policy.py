"""The Policy contract, and the neural policy that workers, evaluation and export all use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import TypeAdapter

from ..envs.body import Array
from ..envs.spec import ActionLayout, ObservationLayout
from ..tracking.errors import UserError
from .network import Network, PolicySettings
from .ops import NUMPY, Ops, Weights
from .stored import Extras as Extras
from .stored import StoredPolicy

NORMALIZED_LIMIT = 10.0


class Policy(Protocol):
    @property
    def state_size(self) -> int:
        """Length of each environment's state, which is all zeros when an episode begins."""

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        """From flat raw observations to the environment's actions, the next state and extras.

        The extra `choice` is the action in the policy's own units, where those differ.
        The extra `push` is an adversary's `[env, 3]` force on the body.
        """

    def share(self, envs: slice) -> "Policy":
        """The policy for some of the run's environments, where each has its own weights."""


class Explorer(Protocol):
    """Turns a network's output into a random choice."""

    @property
    def state_size(self) -> int: ...

    def __call__(
        self, actor: "Actor", output: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Extras, Array]:
        """The extras, `choice` among them, and the explorer's next state."""


@dataclass(frozen=True)
class Actor:
    """All of a policy but its weights: history, normalizer, network, squashing and scaling.

    The network's output starts with the continuous values and then each choice's scores. A learner
    may ask for `extra_outputs` after them. The state is the history followed by the memory.
    """

    settings: PolicySettings
    observations: ObservationLayout
    actions: ActionLayout
    squash: Literal["clip", "tanh"] = "clip"
    extra_outputs: int = 0

    @cached_property
    def network(self) -> Network:
        outputs = self.actions.continuous + sum(self.actions.choices) + self.extra_outputs
        return Network("actor", self.settings, self.observations, outputs)

    @cached_property
    def history_size(self) -> int:
        past = (self.settings.history - 1) * self.observations.size
        return 1 + past if past else 0

    @cached_property
    def state_size(self) -> int:
        return self.history_size + self.network.memory_size

    @cached_property
    def scores(self) -> list[slice]:
        """Where each discrete choice's scores lie in the output."""
        edges = np.cumsum([self.actions.continuous, *self.actions.choices]).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    def require_layers(self, settings: PolicySettings) -> None:
        """Refuse settings whose actor could not take this one's weights."""
        free = {"critic", "privileged", "bfloat16"}
        own, other = (x.model_dump(exclude=free) for x in (self.settings, settings))
        if keys := [f"policy.{key}={own[key]}" for key in own if own[key] != other[key]]:
            raise UserError(f"that run's network differs. Set {', '.join(keys)}")

    def inputs(self, ops: Ops, weights: Weights, obs: Any, state: Any) -> tuple[Any, Any]:
        """The network's normalized input, and the next history."""
        size, frames, history = self.observations.size, self.settings.history, None
        mean, scale = weights["obs.mean"], weights["obs.scale"]
        if frames > 1:
            # The first value of the state says whether there is a past. If not, `obs` stands in.
            started, filler = state[:, :1], ops.concat([obs] * (frames - 1))
            past = state[:, 1 : self.history_size] + (filler - filler * started)
            obs = ops.concat((past, obs))
            history = ops.concat((started * 0.0 + 1.0, obs[:, size:]))
            mean, scale = ops.concat([mean] * frames), ops.concat([scale] * frames)
        x = (obs - mean) * scale
        if self.settings.normalize:
            x = ops.clip(x, -NORMALIZED_LIMIT, NORMALIZED_LIMIT)
        return x, history

    def forward(self, ops: Ops, weights: Weights, obs: Any, state: Any) -> tuple[Any, Any]:
        """The network's output and the next state."""
        x, history = self.inputs(ops, weights, obs, state)
        memory = state[:, self.history_size : self.state_size] if self.network.memory_size else None
        output, memory = self.network(ops, weights, x, memory)
        parts = [part for part in (history, memory) if part is not None]
        return output, ops.concat(parts) if parts else state

    def greedy(self, ops: Ops, output: Any) -> Any:
        """The most likely choice: continuous values around [-1, 1], then option indices."""
        parts = [ops.argmax(output[:, span]) for span in self.scores]
        if self.actions.continuous:
            values = output[:, : self.actions.continuous]
            parts.insert(0, ops.activate("tanh", values) if self.squash == "tanh" else values)
        return parts[0] if len(parts) == 1 else ops.concat(parts)

    def decode(self, ops: Ops, choice: Any) -> Any:
        """The action that the environment receives."""
        return self.actions.decode(choice, ops.clip)

    def encode(self, action: Array) -> Array:
        """The choice that gives `action`."""
        return self.actions.encode(action)


@dataclass(frozen=True)
class NetworkPolicy(StoredPolicy):
    """An actor with weights. Without an explorer it is greedy."""

    kind = "network"

    actor: Actor
    weights: Mapping[str, Array]
    explorer: Explorer | None = None
    population: Mapping[str, Array] = field(default_factory=dict)
    """Weights that replace some of `weights`, with a leading axis over the run's environments."""

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        return self.actor.observations, self.actor.actions

    @property
    def state_size(self) -> int:
        return self.actor.state_size + (self.explorer.state_size if self.explorer else 0)

    def share(self, envs: slice) -> "NetworkPolicy":
        if not self.population:
            return self
        own = {name: values[envs] for name, values in self.population.items()}
        return replace(self, weights={**self.weights, **own}, population={})

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        actor = self.actor
        output, next_state = actor.forward(NUMPY, self.weights, obs.astype(np.float32), state)
        if self.explorer is None:
            extras = {"choice": actor.greedy(NUMPY, output)}
        else:
            assert rng is not None
            extras, own = self.explorer(actor, output, state[:, actor.state_size :], rng)
            if own.size:
                next_state = np.hstack((next_state[:, : actor.state_size], own), dtype=np.float32)
        return actor.decode(NUMPY, extras["choice"]), next_state, extras

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        output, state = self.actor.forward(ops, self.weights, obs, state)
        return self.actor.decode(ops, self.actor.greedy(ops, output)), state

    def arrays(self) -> dict[str, Array]:
        return dict(self.weights)

    def state(self) -> dict[str, Any]:
        actor = TypeAdapter(Actor).dump_python(self.actor)
        return {"actor": actor, "weights": dict(self.weights)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "NetworkPolicy":
        return cls(TypeAdapter(Actor).validate_python(state["actor"]), state["weights"])
