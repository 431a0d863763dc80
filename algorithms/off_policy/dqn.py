"""Deep Q-learning, with double and dueling options and an optional memory."""

from dataclasses import replace

import torch
from torch import Tensor

from ..learner import Setup
from ..ops import Weights
from ..policy import Actor, NetworkPolicy
from ..tape import Tape
from .core import Batch, OffPolicy
from .exploration import EpsilonGreedy
from .settings import DqnSettings

MAX_GRAD_NORM = 10.0


class Dqn(OffPolicy):
    """The actor's network is the Q network. When dueling, its last output is the state value."""

    settings: DqnSettings
    replayable = True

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

    def _next_values(self, weights: Weights, batch: Batch, memory: Tensor | None) -> Tensor:
        network = self.actor.network
        features, _ = network.features(self.ops, weights, batch.next_x, memory)
        return self._values(Tape(network, weights, features).output)

    @torch.no_grad()
    def targets(self, batch: Batch, memory: Tensor | None) -> Tensor:
        """`memory` is the trained network's, after each step."""
        slow = self.network_target.weights
        slow_memory = None if memory is None else self._recall(slow, batch)[1]
        judge = values = self._next_values(slow, batch, slow_memory)
        if self.settings.double:
            judge = self._next_values(self.actor_parameters.frozen, batch, memory)
        value = values.gather(1, judge.argmax(dim=1, keepdim=True))[:, 0]
        return torch.addcmul(batch.reward, batch.discount, value)

    def learn(self, batch: Batch) -> Tensor:
        """The loss is the weighted Huber loss. Only a memory or an image encoder needs autograd."""
        network, weights = self.actor.network, self.actor_parameters.weights
        features, memory = self._recall(weights, batch)
        with torch.no_grad() if features.requires_grad else torch.inference_mode():
            tape, choice = Tape(network, weights, features), batch.choice.long()
            values = self._values(tape.output)
            self.figures["value"] = target = self.targets(batch, memory)
            error = values.gather(1, choice)[:, 0] - target
            slope = (error.clamp(-1, 1) * batch.weight)[:, None]
            gradient = torch.zeros_like(values).scatter_(1, choice, slope)
            if self.settings.dueling:
                gradient = torch.cat((gradient - slope / values.shape[1], slope), dim=1)
            tape.train(gradient)
            self.actor_parameters.step(self.settings.lr, MAX_GRAD_NORM)
            self.network_target.follow(self.settings.tau)
            return (error * (batch.weight > 0)).unsqueeze(0)
