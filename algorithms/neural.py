"""What the learners that train networks in torch have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from ..envs.body import Array
from ..envs.fragment import Fragment
from ..tracking.errors import UserError
from .graphs import Graphs
from .learner import Learner, Setup
from .normalizer import Moments, Normalizer
from .ops import NUMPY, Weights
from .parameters import Parameters
from .policy import NORMALIZED_LIMIT, Actor, NetworkPolicy
from .torch_ops import TorchOps

OWN_EXPERIENCE = ("replay", "examples")
CAUTIOUS_OUTPUT = -2.0
"""A new output of an adopted network starts here. As a log deviation, it explores little."""


def _fits(own: Any, other: Any) -> bool:
    if isinstance(own, dict):
        return isinstance(other, dict) and all(_fits(x, other.get(k)) for k, x in own.items())
    return other is not None and np.shape(own) == np.shape(other)


class Stateful(Protocol):
    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("device: cuda was asked for, but torch finds no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class NeuralLearner(Learner):
    """Holds the actor and the normalizer, and saves whatever is listed in `parts`."""

    actor_parameters: Parameters
    replayable: ClassVar[bool] = False
    """Whether the update keeps the rules of `graphs`. A subclass has to say so for itself."""

    def __init__(self, setup: Setup, actor: Actor) -> None:
        torch.set_num_threads(setup.threads)
        self.setup, self.actor = setup, actor
        self.device = choose_device(setup.device)
        self.ops = TorchOps(self.device)
        self.graphs = Graphs(self.device, vars(type(self)).get("replayable", False))
        self.rng = np.random.default_rng(setup.seed)
        self.normalizer = Normalizer(setup.env.observations, setup.policy.normalize)
        self.parts: dict[str, Stateful] = {"normalizer": self.normalizer}
        self.updates = 0
        if setup.secrets:
            self.parts["secrets"] = self._secret_moments = Moments(setup.secrets - 1)

    def trainable(self, name: str, initial: Mapping[str, Array], eps: float = 1e-8) -> Parameters:
        self.parts[name] = parameters = Parameters(initial, self.device, eps)
        return parameters

    def policy(self) -> NetworkPolicy:
        arrays = self.actor_parameters.arrays()
        weights = {name: value for name, value in arrays.items() if name.startswith("actor.")}
        return NetworkPolicy(self.actor, weights | self.normalizer.weights())

    def observe(self, fragments: Sequence[Fragment]) -> None:
        """Update the normalizer."""
        size = self.actor.observations.size
        if not fragments:
            return
        rows = np.concatenate([f.obs[f.valid] for f in fragments])
        self.normalizer.update(rows[:, :size])
        if self.setup.secrets:
            self._secret_moments.update(rows[rows[:, size] > 0, size + 1 :])

    def secrets(self, obs: Array) -> Tensor:
        """The privileged columns, standardized. The first says whether there are any."""
        columns = obs[..., self.actor.observations.size :]
        if self.setup.secrets:
            moments, known = self._secret_moments, columns[..., :1]
            values = (columns[..., 1:] - moments.mean) / moments.deviation
            values = known * values.clip(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)
            columns = np.concatenate((known, values), axis=-1)
        return self.tensor(columns)

    def inputs(self, obs: Array, state: Array) -> Tensor:
        """The networks' input at some steps, whatever the leading axes."""
        weights, rows = self.normalizer.weights(), int(np.prod(obs.shape[:-1]))
        flat = obs.reshape(rows, -1)[:, : self.actor.observations.size].astype(np.float32)
        x, _ = self.actor.inputs(NUMPY, weights, flat, state.reshape(rows, state.shape[-1]))
        return self.tensor(x.reshape(*obs.shape[:-1], -1))

    def next_inputs(self, obs: Array, state: Array, next_obs: Array) -> Tensor:
        """The networks' input after those steps."""
        if self.actor.history_size:
            seen = obs[..., : self.actor.observations.size]
            flat = (x.reshape(-1, x.shape[-1]).astype(np.float32) for x in (seen, state))
            _, history = self.actor.inputs(NUMPY, self.normalizer.weights(), *flat)
            state = history.reshape(*obs.shape[:-1], -1)
        return self.inputs(next_obs, state)

    def tensor(self, array: Array) -> Tensor:
        return self.ops.constant(array)

    def unroll(
        self, weights: Weights, x: Tensor, memory: Tensor, ended: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the actor's memory along `[sequence, time]`, forgetting after each ending.

        Returns, for each step, the input of the dense layers and the memory that follows.
        """
        ops, network = self.ops, self.actor.network
        features = network.encode(ops, weights, x.flatten(0, 1)).unflatten(0, x.shape[:2])
        hiddens, memories = [], []
        for step, keep in zip(features.unbind(1), (1 - ended[..., None]).unbind(1), strict=True):
            hidden, memory = network.remember(ops, weights, step, memory)
            hiddens.append(hidden)
            memories.append(memory)
            memory = memory * keep
        joined = ops.concat((features, torch.stack(hiddens, 1)))
        return joined.flatten(0, 1), torch.stack(memories, 1).flatten(0, 1)

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        actor = self.actor
        if actor.actions.continuous and policy.actor.squash != actor.squash:
            raise UserError(
                f"that policy bounds its actions by {policy.actor.squash}, and this learner's by "
                f"{actor.squash}. Clone it first, with `bc`, algorithm.squash={actor.squash} and "
                "prior.expert."
            )
        ours = {name: part for name, part in self.parts.items() if name not in OWN_EXPERIENCE}
        same_critic = policy.actor.settings == actor.settings
        if same_critic and all(_fits(part.state(), state.get(name)) for name, part in ours.items()):
            for name, part in ours.items():
                part.restore(state[name])
        self.normalizer.adopt(policy.weights)
        for name, view in self.actor_parameters.frozen.items():
            if name in policy.weights:
                given = self.tensor(policy.weights[name])
                # The two may differ in the outputs that come last, such as SAC's deviations.
                shared = min(view.shape[-1], given.shape[-1])
                view[..., :shared] = given[..., :shared]
                if name == "actor.out.bias":
                    view[shared:] = CAUTIOUS_OUTPUT

    def state(self) -> dict[str, Any]:
        parts = {name: part.state() for name, part in self.parts.items()}
        return parts | {"updates": self.updates, "rng": self.rng.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.restore(state[name])
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
