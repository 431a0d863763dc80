"""TD3, and DDPG as its case of one critic, no delay and no target noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from ...envs.fragment import Fragment
from ..learner import Setup
from ..policy import NetworkPolicy
from .actor_critic import ActorCritic, Proposal
from .core import Batch
from .exploration import ActionNoise
from .parameter_noise import ParameterNoise
from .settings import Td3Settings

TARGET_NOISE_LIMIT = 2.5


class Td3(ActorCritic):
    settings: Td3Settings
    replayable = True

    def __init__(self, settings: Td3Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.actor_target = self.target("actor_target", self.actor_parameters)
        self._perturbation: ParameterNoise | None = None
        if settings.noise == "parameter":
            noise = ParameterNoise(self.newest(), setup.envs, settings.noise_scale, self.rng)
            self.parts["parameter_noise"] = self._perturbation = noise

    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        if self._perturbation:
            return self._perturbation.perturb(policy)
        settings, size = self.settings, self.actor.actions.size
        noise = ActionNoise(settings.noise, settings.noise_scale, size, settings.ou_theta)
        return replace(policy, explorer=noise)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        figures = super().update(fragments, progress)
        if self._perturbation and self.updates:
            figures |= self._perturbation.adapt(self.newest(), fragments)
        return figures

    def propose(self, batch: Batch) -> Proposal:
        x = batch.next_x
        action = self.actor.network(self.ops, self.actor_target.weights, x)[0].tanh()
        if self.settings.target_noise:
            noise = self.noise(len(x)).clamp(-TARGET_NOISE_LIMIT, TARGET_NOISE_LIMIT)
            action = action.add(noise, alpha=self.settings.target_noise).clamp(-1, 1)
        return Proposal(action, None, partial(self.improve_actor, batch))

    def improve_actor(self, batch: Batch) -> None:
        settings, x = self.settings, batch.x
        actor = self.run(self.actor.network, self.actor_parameters.weights, x)
        action = actor.output.tanh()
        first = self.critic.members(self.critic_parameters.frozen, slice(1))
        critic = self.run(self.critic, first, x, batch.secrets, action)
        # The loss is minus the first critic's mean value.
        slope = self.action_slope(critic, torch.full_like(critic.output, -1 / len(x)))
        actor.train(slope * (1 - action * action))
        self.actor_parameters.step(settings.lr)
        self.actor_target.follow(1 - (1 - settings.tau) ** settings.policy_delay)
