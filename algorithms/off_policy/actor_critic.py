"""The update that SAC, TD3 and DDPG share. They differ in how they draw actions."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..learner import Setup
from ..network import Network
from ..ops import Weights
from ..policy import Actor
from .core import Batch, OffPolicy
from .settings import ActorCriticSettings

HIDDEN_GAIN = 0.8


class ActorCritic(OffPolicy):
    settings: ActorCriticSettings

    def __init__(self, settings: ActorCriticSettings, setup: Setup, extra_outputs: int = 0) -> None:
        env = setup.env
        actor = Actor(setup.policy, env.observations, env.actions, "tanh", extra_outputs)
        super().__init__(settings, setup, actor)
        layers = setup.policy.for_critic()
        self.critic = Network("critic", layers, env.observations, 1, extra=env.actions.size)
        initial = actor.network.initial_weights(self.rng, HIDDEN_GAIN, 0.01)
        self.actor_parameters = self.trainable("actor", initial)
        initial = self.critic.initial_weights(self.rng, HIDDEN_GAIN, 0.3, settings.critics)
        self.critic_parameters = self.trainable("critics", initial)
        self.critic_target = self.target("critic_targets", self.critic_parameters)

    @abstractmethod
    def next_action(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The action that targets assume, and the bonus that comes with it."""

    @abstractmethod
    def improve_actor(self, x: Tensor) -> None: ...

    def noise(self, rows: int) -> Tensor:
        return self.tensor(self.rng.standard_normal((rows, self.actor.actions.size), np.float32))

    def q(self, weights: Weights, x: Tensor, action: Tensor) -> Tensor:
        """`[critic, row]` action values."""
        features = self.ops.concat((self.critic.encode(self.ops, weights, x), action))
        values: Tensor = self.critic.dense(self.ops, weights, features)
        return values.squeeze(2)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        settings = self.settings
        action, bonus = self.next_action(batch.next_x)
        weights = self.critic_target.weights
        if settings.target_critics < settings.critics:
            drawn = self.rng.permutation(settings.critics)[: settings.target_critics].tolist()
            weights = self.critic.members(weights, drawn)
        value = self.q(weights, batch.next_x, action).amin(dim=0) + bonus
        return torch.addcmul(batch.reward, batch.discount, value)

    def learn(self, batch: Batch) -> Tensor:
        settings, target = self.settings, self.targets(batch)
        errors = self.q(self.critic_parameters.weights, batch.x, batch.choice) - target
        loss = (errors * errors * batch.weight).mean()
        self.critic_parameters.descend(loss, settings.lr)
        self.critic_target.follow(settings.tau)
        if self.updates % settings.policy_delay == 0:
            self.improve_actor(batch.x)
        self.figures |= {"critic_loss": loss.detach(), "value": target}
        return errors.detach().abs().mean(dim=0)
