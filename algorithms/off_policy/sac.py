"""Soft actor-critic."""

from dataclasses import replace
from math import log, pi

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..learner import Setup
from ..policy import NetworkPolicy
from .actor_critic import ActorCritic
from .exploration import LOG_STD_RANGE, SquashedGaussian
from .settings import SacSettings


def squashed_sample(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A tanh-squashed Gaussian action, and its negative log density."""
    mean, log_std = output.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh(u)^2) = 2 (log 2 + u - softplus(2u)), which stays exact where tanh saturates.
    terms = log_std.add(raw, alpha=2).sub(softplus(raw, beta=2), alpha=4)
    constant = (0.5 * log(2 * pi) + 2 * log(2)) * noise.shape[1]
    return raw.tanh(), terms.addcmul(noise, noise, value=0.5).sum(dim=1) + constant


class Sac(ActorCritic):
    settings: SacSettings

    def __init__(self, settings: SacSettings, setup: Setup) -> None:
        super().__init__(settings, setup, extra_outputs=setup.env.actions.size)
        self.temperature = self.trainable("temperature", {"log": np.log([settings.temperature])})

    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        return replace(policy, explorer=SquashedGaussian())

    def _sample(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output, _ = self.actor.network(self.ops, self.actor_parameters.weights, x)
        return squashed_sample(output, self.noise(len(x)))

    def next_action(self, x: Tensor) -> tuple[Tensor, Tensor]:
        action, surprise = self._sample(x)
        return action, self.temperature.flat.exp() * surprise

    def improve_actor(self, x: Tensor) -> None:
        settings, temperature = self.settings, self.temperature.flat.exp()
        action, surprise = self._sample(x)
        values = self.q(self.critic_parameters.frozen, x, action)
        # A large ensemble's minimum is too pessimistic, so REDQ (Chen et al., 2021) takes the mean.
        value = values.mean(0) if settings.critics > settings.target_critics else values.amin(0)
        loss = -torch.addcmul(value, temperature, surprise).mean()
        self.actor_parameters.descend(loss, settings.lr)
        entropy = surprise.detach().mean(dim=0, keepdim=True)
        self.temperature.step(entropy - settings.target_entropy * action.shape[1], settings.lr)
        self.figures |= {
            "actor_loss": loss.detach(),
            "entropy": entropy,
            "temperature": temperature,
        }
