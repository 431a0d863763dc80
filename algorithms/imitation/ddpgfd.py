"""DDPG from demonstrations."""

import torch
from torch import Tensor

from ..learner import Setup
from ..off_policy.core import Batch
from ..off_policy.td3 import Td3
from .settings import DdpgfdSettings


class Ddpgfd(Td3):
    settings: DdpgfdSettings
    replayable = True

    def __init__(self, settings: DdpgfdSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.actor_parameters.decay = self.critic_parameters.decay = settings.weight_decay

    def urgency(self, batch: Batch, errors: Tensor) -> Tensor:
        """Steps also matter where the value is steep in the action."""
        settings = self.settings
        with torch.no_grad():
            weights = self.critic_parameters.frozen
            critics = self.run(self.critic, weights, batch.x, batch.secrets, batch.choice)
            slope = self.action_slope(critics, torch.full_like(critics.output, 1 / len(errors)))
        steepness = settings.slope_priority * slope.square().sum(dim=1)
        return (errors.square().mean(dim=0) + steepness).sqrt()
