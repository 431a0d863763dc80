"""Proximal policy optimization."""

import torch
from torch import Tensor

from ..learner import Setup
from .core import Batch, OnPolicy
from .distribution import Distribution
from .settings import PpoSettings


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


class Ppo(OnPolicy):
    settings: PpoSettings
    replayable = True

    def __init__(self, settings: PpoSettings, setup: Setup) -> None:
        super().__init__(settings, setup, settings.sequence)
        actor, critic = self.initial_weights()
        self.actor_parameters = self.trainable("networks", actor | critic, eps=1e-5)
        self.weights = self.actor_parameters.weights
        self._step_scale = 1.0

    def _descend(self, *columns: Tensor) -> tuple[Distribution, Tensor, Tensor, Tensor]:
        settings, sample = self.settings, Batch(*columns)
        policy, value, _ = self.evaluate(sample)
        ratio = (policy.log_prob(sample.choice) - sample.log_prob).exp()
        objective = clipped_objective(ratio, sample.advantage, settings.clip)
        error = (value - sample.target) * sample.valid
        value_loss = error.dot(error) / len(error)
        loss = settings.value_weight * value_loss - objective
        if settings.entropy:
            loss = loss - settings.entropy * policy.entropy().mean()
        lr = self.graphs.number(lambda: settings.lr * self._step_scale)
        self.actor_parameters.descend(loss, lr, settings.max_grad_norm)
        return policy, ratio, objective, value_loss

    def improve(self, batch: Batch, step_scale: float) -> dict[str, float]:
        self._step_scale = step_scale
        for sample in self.minibatches(batch):
            policy, ratio, objective, value_loss = self.graphs.run(self._descend, sample)
        ratio = ratio.detach().clamp(1e-6, 1e6)
        return {
            "policy_loss": -objective.item(),
            "value_loss": value_loss.item(),
            "entropy": policy.entropy().mean().item(),
            "kl": (ratio - 1 - ratio.log()).mean().item(),
        }
