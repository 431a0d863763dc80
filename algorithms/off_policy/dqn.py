"""Deep Q-learning, with double and dueling options and an optional memory."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from ..learner import Setup
from ..ops import Weights
from ..policy import Actor, NetworkPolicy
from ..tape import taped
from .core import Batch, OffPolicy
from .exploration import EpsilonGreedy
from .settings import DqnSettings

MAX_GRAD_NORM = 10.0


class Dqn(OffPolicy):
    """The actor's network is the Q network. When dueling, its last output is the state value."""

    settings: DqnSettings

    def __init__(self, settings: DqnSettings, setup: Setup) -> None:
        env = setup.env
        actor = Actor(setup.policy, env.observations, env.actions, "clip", int(settings.dueling))
        super().__init__(
            settings, setup, actor, settings.sequence if actor.network.memory_size else 1
        )
        initial = actor.network.initial_weights(self.rng, 2**0.5, 0.1)
        self.actor_parameters = self.trainable("network", initial)
        self.network_target = self.target("target", self.actor_parameters)

    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        left = 0 if self.has_start else max(1 - self.steps / self.settings.epsilon_steps, 0)
        return replace(policy, explorer=EpsilonGreedy(left + (1 - left) * self.settings.epsilon))

    def _values(self, output: Tensor) -> Tensor:
        if not self.settings.dueling:
            return output
        advantages = output[:, :-1]
        return output[:, -1:] + advantages - advantages.mean(dim=1, keepdim=True)

    def _recall(self, weights: Weights, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The dense layers' input at each step, and the memory after it."""
        if not self.actor.network.memory_size:
            return self.actor.network.encode(self.ops, weights, batch.x), None
        # A sequence starts from the memory that the worker had (Kapturowski et al., 2019).
        x, memory = (part.unflatten(0, (-1, self.sequence)) for part in (batch.x, batch.memory))
        return self.unroll(weights, x, memory[:, 0], x.new_zeros(x.shape[:2]))

    @torch.no_grad()
    def targets(self, batch: Batch, memory: Tensor | None) -> Tensor:
        """`memory` is the trained network's, after each step."""
        network, slow = self.actor.network, self.network_target.weights
        slow_memory = None if memory is None else self._recall(slow, batch)[1]
        judge = values = self._values(network(self.ops, slow, batch.next_x, slow_memory)[0])
        if self.settings.double:
            trained = self.actor_parameters.frozen
            judge = self._values(network(self.ops, trained, batch.next_x, memory)[0])
        value = values.gather(1, judge.argmax(dim=1, keepdim=True))[:, 0]
        return torch.addcmul(batch.reward, batch.discount, value)

    def learn(self, batch: Batch) -> Tensor:
        weights = self.actor_parameters.weights
        features, memory = self._recall(weights, batch)
        values = self._values(taped(self.actor.network, weights, features))
        value, target = values.gather(1, batch.choice.long())[:, 0], self.targets(batch, memory)
        loss = huber_loss(value, target, reduction="none").dot(batch.weight)
        self.actor_parameters.descend(loss, self.settings.lr, MAX_GRAD_NORM)
        self.network_target.follow(self.settings.tau)
        self.figures["value"] = target
        return ((value.detach() - target) * (batch.weight > 0)).unsqueeze(0)
