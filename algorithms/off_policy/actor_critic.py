"""The update that SAC, TD3 and DDPG share. They differ in how they draw actions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..learner import Setup
from ..network import Network
from ..ops import Weights
from ..policy import Actor, NetworkPolicy
from ..tape import Tape
from .core import Batch, OffPolicy
from .settings import ActorCriticSettings

HIDDEN_GAIN = 0.8


class Proposal(NamedTuple):
    """What an algorithm adds to the shared update."""

    next_action: Tensor
    """The action that the targets assume."""
    bonus: Tensor | None
    """What that action earns besides its value."""
    improve_actor: Callable[[], None]
    """Called once the critics have been updated."""


class ActorCritic(OffPolicy):
    """The losses' gradients are written out by hand, and `Tape` carries them to the weights."""

    settings: ActorCriticSettings

    def __init__(self, settings: ActorCriticSettings, setup: Setup, extra_outputs: int = 0) -> None:
        env = setup.env
        actor = Actor(setup.policy, env.observations, env.actions, "tanh", extra_outputs)
        super().__init__(settings, setup, actor)
        layers = setup.policy.for_critic()
        self.critic = Network(
            "critic", layers, env.observations, 1, setup.secrets + env.actions.size
        )
        initial = actor.network.initial_weights(self.rng, HIDDEN_GAIN, 0.01)
        self.actor_parameters = self.trainable("actor", initial)
        initial = self.critic.initial_weights(self.rng, HIDDEN_GAIN, 0.3, settings.critics)
        self.critic_parameters = self.trainable("critics", initial)
        self.critic_target = self.target("critic_targets", self.critic_parameters)
        self._mean = self.target("actor_mean", self.actor_parameters) if settings.average else None

    def newest(self) -> NetworkPolicy:
        return super().policy()

    def policy(self) -> NetworkPolicy:
        policy = self.newest()
        if not self._mean:
            return policy
        mean = {name: x.to("cpu", copy=True).numpy() for name, x in self._mean.weights.items()}
        return replace(policy, weights={**policy.weights, **mean})

    @abstractmethod
    def propose(self, batch: Batch) -> Proposal: ...

    def noise(self, rows: int) -> Tensor:
        shape = rows, self.actor.actions.size
        return self.graphs.fed(lambda: self.rng.standard_normal(shape, np.float32))

    @property
    def actors_turn(self) -> bool:
        return self.updates % self.settings.policy_delay == 0

    def run(self, network: Network, weights: Weights, x: Tensor, *more: Tensor) -> Tape:
        """A pass through the actor or, with any secrets and an action, the critics.

        The critics' output is `[critic, row, 1]`.
        """
        with torch.set_grad_enabled(network.has_images):
            features = network.encode(self.ops, weights, x)
            features = self.ops.concat((features, *more)) if more else features
        return Tape(network, weights, features)

    def action_slope(self, critics: Tape, shares: Tensor) -> Tensor:
        """How the sum of the critics' values, weighted by `shares`, rises with the action."""
        slope: Tensor = critics.backward(shares, slice(-self.actor.actions.size, None))
        return slope

    def targets(self, batch: Batch, proposal: Proposal) -> Tensor:
        settings, weights = self.settings, self.critic_target.weights
        if settings.target_critics < settings.critics:
            count = settings.target_critics
            drawn = self.graphs.fed(lambda: self.rng.permutation(settings.critics)[:count])
            weights = self.critic.members(weights, drawn)
        critics = self.run(
            self.critic, weights, batch.next_x, batch.next_secrets, proposal.next_action
        )
        value = critics.output.amin(dim=0).view(-1)
        if proposal.bonus is not None:
            value += proposal.bonus
        return torch.addcmul(batch.reward, batch.discount, value)

    def train_critics(self, batch: Batch, target: Tensor) -> Tensor:
        """Fill the critics' gradients, and return their errors."""
        weights = self.critic_parameters.weights
        critics = self.run(self.critic, weights, batch.x, batch.secrets, batch.choice)
        errors = critics.output.squeeze(2) - target
        # Each critic's loss is half the weighted mean of its squared errors.
        critics.train((errors * batch.weight).unsqueeze(2))
        return errors

    def learn(self, batch: Batch) -> Tensor:
        # Only an image encoder needs autograd. Inference mode makes every other call cheaper.
        with torch.no_grad() if self.critic.has_images else torch.inference_mode():
            settings, proposal = self.settings, self.propose(batch)
            self.figures["value"] = target = self.targets(batch, proposal)
            errors = self.train_critics(batch, target)
            self.critic_parameters.step(settings.lr)
            self.critic_target.follow(settings.tau)
            if self.actors_turn:
                proposal.improve_actor()
            if self._mean:
                self._mean.follow(1 / settings.average)
            return errors
