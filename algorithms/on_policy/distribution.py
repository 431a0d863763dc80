"""The distribution that `Sampler` draws from, in torch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..policy import Actor
from .sampling import LOG_SQRT_TAU


@dataclass(frozen=True)
class Distribution:
    actor: Actor
    output: Tensor
    log_std: Tensor

    @property
    def mean(self) -> Tensor:
        return self.output[:, : self.actor.actions.continuous] if self.actor.scores else self.output

    def _log_softmaxes(self) -> list[Tensor]:
        return [self.output[:, span].log_softmax(dim=1) for span in self.actor.scores]

    def log_prob(self, choice: Tensor) -> Tensor:
        count = self.actor.actions.continuous
        z = (choice[:, :count] - self.mean) / self.log_std.exp()
        total = torch.addcmul(self.log_std + LOG_SQRT_TAU, z, z, value=0.5).sum(dim=1).neg()
        for column, table in enumerate(self._log_softmaxes(), count):
            total = total + table.gather(1, choice[:, column, None].long())[:, 0]
        return total

    def entropy(self) -> Tensor:
        total = (self.log_std + (0.5 + LOG_SQRT_TAU)).sum(dim=-1)
        for table in self._log_softmaxes():
            total = total - (table.exp() * table).sum(dim=1)
        return total

    def divergence(self, other: "Distribution") -> Tensor:
        """KL(self || other)."""
        shift, gap = (self.mean - other.mean) / other.log_std.exp(), self.log_std - other.log_std
        total = (0.5 * ((2 * gap).exp() + shift**2 - 1) - gap).sum(dim=1)
        for own, theirs in zip(self._log_softmaxes(), other._log_softmaxes(), strict=True):
            total = total + (own.exp() * (own - theirs)).sum(dim=1)
        return total
