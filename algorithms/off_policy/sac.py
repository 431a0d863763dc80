"""Soft actor-critic."""

from dataclasses import replace
from functools import partial
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..learner import Setup
from ..policy import NetworkPolicy
from ..tape import Tape
from .actor_critic import ActorCritic, Proposal
from .core import Batch
from .exploration import LOG_STD_RANGE, SquashedGaussian
from .settings import SacSettings


class Sample(NamedTuple):
    """A tanh-squashed Gaussian action."""

    action: Tensor
    surprise: Tensor
    """The negative log density."""
    spread: Tensor
    """What the noise added before squashing."""
    steepness: Tensor
    """The slope of tanh there."""
    free: Tensor
    """Where the log deviation is inside its limits."""

    @classmethod
    def draw(cls, output: Tensor, noise: Tensor) -> "Sample":
        mean, asked = output.chunk(2, dim=1)
        log_std = asked.clamp(*LOG_STD_RANGE)
        spread = log_std.exp() * noise
        action = (mean + spread).tanh_()
        # The small excess keeps the logarithm finite where tanh saturates.
        steepness = torch.full_like(action, 1 + 1e-6).addcmul_(action, action, value=-1)
        terms = steepness.log().add_(log_std).addcmul_(noise, noise, value=0.5)
        surprise = terms.sum(dim=1).add_(0.5 * log(2 * pi) * noise.shape[1])
        return cls(action, surprise, spread, steepness, log_std == asked)

    def gradient(self, value_slope: Tensor, temperature: Tensor) -> Tensor:
        """Of `value + temperature * surprise` at the network's output."""
        at_mean = (value_slope * self.steepness).addcmul_(self.action, temperature, value=-2)
        at_log_std = (at_mean * self.spread).add_(temperature).mul_(self.free)
        return torch.cat((at_mean, at_log_std), dim=1)


class Sac(ActorCritic):
    settings: SacSettings
    replayable = True

    def __init__(self, settings: SacSettings, setup: Setup) -> None:
        super().__init__(settings, setup, extra_outputs=setup.env.actions.size)
        self.temperature = self.trainable("temperature", {"log": np.log([settings.temperature])})

    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        return replace(policy, explorer=SquashedGaussian())

    def propose(self, batch: Batch) -> Proposal:
        # The actor stays the same until the end of the update, so one pass serves both its uses.
        rows, both = len(batch.x), torch.cat((batch.x, batch.next_x))
        actor = self.run(self.actor.network, self.actor_parameters.weights, both)
        sample = Sample.draw(actor.output, self.noise(2 * rows))
        temperature = self.temperature.flat.exp()
        now = Sample(*(part[:rows] for part in sample))
        improve = partial(self.improve_actor, batch, actor, now, temperature)
        return Proposal(sample.action[rows:], temperature * sample.surprise[rows:], improve)

    def improve_actor(self, batch: Batch, actor: Tape, sample: Sample, temperature: Tensor) -> None:
        """The loss is minus the mean of value + temperature * surprise."""
        settings, x = self.settings, batch.x
        weights = self.critic_parameters.frozen
        critics = self.run(self.critic, weights, x, batch.secrets, sample.action)
        values = critics.output
        if settings.critics > settings.target_critics:
            # A large ensemble's minimum is too pessimistic; REDQ (Chen et al., 2021) averages.
            shares = torch.full_like(values, 1 / settings.critics)
        else:
            shares = (values == values.amin(dim=0)).float()
        ascent = sample.gradient(self.action_slope(critics, shares), temperature)
        actor.train(ascent.mul_(-1 / len(x)))
        self.actor_parameters.step(settings.lr)

        entropy = sample.surprise.mean(dim=0, keepdim=True)
        wanted = settings.target_entropy * self.actor.actions.size
        torch.sub(entropy, wanted, out=self.temperature.grad)
        self.temperature.step(settings.lr)
        self.figures |= {"entropy": entropy, "temperature": temperature}
