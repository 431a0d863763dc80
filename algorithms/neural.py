"""What the learners that train networks in torch have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..envs.body import Array
from ..envs.fragment import Fragment
from ..tracking.errors import UserError
from .learner import Learner, Setup
from .normalizer import Normalizer
from .ops import NUMPY, Weights
from .parameters import Parameters
from .policy import Actor, NetworkPolicy
from .torch_ops import TorchOps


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

    def __init__(self, setup: Setup, actor: Actor) -> None:
        torch.set_num_threads(setup.threads)
        self.setup, self.actor = setup, actor
        self.device = choose_device(setup.device)
        self.ops = TorchOps(self.device)
        self.rng = np.random.default_rng(setup.seed)
        self.normalizer = Normalizer(setup.env.observations, setup.policy.normalize)
        self.parts: dict[str, Stateful] = {"normalizer": self.normalizer}
        self.updates = 0

    def trainable(self, name: str, initial: Mapping[str, Array], eps: float = 1e-8) -> Parameters:
        self.parts[name] = parameters = Parameters(initial, self.device, eps)
        return parameters

    def policy(self) -> NetworkPolicy:
        arrays = self.actor_parameters.arrays()
        weights = {name: value for name, value in arrays.items() if name.startswith("actor.")}
        return NetworkPolicy(self.actor, weights | self.normalizer.weights())

    def observe(self, fragments: Sequence[Fragment]) -> None:
        """Update the normalizer."""
        self.normalizer.update(np.concatenate([f.obs[f.valid] for f in fragments]))

    def inputs(self, obs: Array, state: Array) -> Tensor:
        """The networks' input at some steps, whatever the leading axes."""
        weights, rows = self.normalizer.weights(), int(np.prod(obs.shape[:-1]))
        flat = obs.reshape(rows, -1).astype(np.float32)
        x, _ = self.actor.inputs(NUMPY, weights, flat, state.reshape(rows, state.shape[-1]))
        return self.tensor(x.reshape(*obs.shape[:-1], -1))

    def next_inputs(self, obs: Array, state: Array, next_obs: Array) -> Tensor:
        """The networks' input after those steps."""
        if self.actor.history_size:
            flat = (x.reshape(-1, x.shape[-1]).astype(np.float32) for x in (obs, state))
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

    def state(self) -> dict[str, Any]:
        parts = {name: part.state() for name, part in self.parts.items()}
        return parts | {"updates": self.updates, "rng": self.rng.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.restore(state[name])
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
