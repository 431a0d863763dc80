"""TD3, and DDPG as its case of one critic, no delay and no target noise."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...envs.fragment import Fragment
from ..learner import Setup
from ..ops import Weights
from ..policy import NetworkPolicy
from .actor_critic import ActorCritic
from .exploration import ActionNoise
from .parameter_noise import ParameterNoise
from .settings import Td3Settings

TARGET_NOISE_LIMIT = 2.5


class Td3(ActorCritic):
    settings: Td3Settings

    def __init__(self, settings: Td3Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.actor_target = self.target("actor_target", self.actor_parameters)
        self._perturbation: ParameterNoise | None = None
        if settings.noise == "parameter":
            noise = ParameterNoise(self.policy(), setup.envs, settings.noise_scale, self.rng)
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
            figures |= self._perturbation.adapt(self.policy(), fragments)
        return figures

    def _action(self, weights: Weights, x: Tensor) -> Tensor:
        action: Tensor = self.actor.greedy(self.ops, self.actor.network(self.ops, weights, x)[0])
        return action

    def next_action(self, x: Tensor) -> tuple[Tensor, float]:
        action = self._action(self.actor_target.weights, x)
        if self.settings.target_noise:
            noise = self.noise(len(x)).clamp(-TARGET_NOISE_LIMIT, TARGET_NOISE_LIMIT)
            action = action.add(noise, alpha=self.settings.target_noise).clamp(-1, 1)
        return action, 0.0

    def improve_actor(self, x: Tensor) -> None:
        settings, action = self.settings, self._action(self.actor_parameters.weights, x)
        first = self.critic.members(self.critic_parameters.frozen, slice(1))
        loss = -self.q(first, x, action).mean()
        self.actor_parameters.descend(loss, settings.lr)
        self.actor_target.follow(1 - (1 - settings.tau) ** settings.policy_delay)
        self.figures["actor_loss"] = loss.detach()
