"""Conservative Q-learning: SAC on fixed data, with critics that distrust actions outside it."""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor

from ...envs.fragment import Fragment
from ..off_policy.core import Batch
from ..off_policy.sac import Sac, Sample
from .settings import CqlSettings


class Cql(Sac):
    settings: CqlSettings
    replayable = True

    def request(self) -> None:  # type: ignore[override]
        return None

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return self.practise(self.settings.gradient_steps, progress)

    def train_critics(self, batch: Batch, target: Tensor) -> Tensor:
        """The loss gains the soft maximum of Q over all actions, minus Q of the recorded one."""
        settings, rows, size = self.settings, len(batch.x), self.actor.actions.size
        drawn = settings.samples * rows
        output = self.run(self.actor.network, self.actor_parameters.frozen, batch.x).output
        own = Sample.draw(output.repeat(settings.samples, 1), self.noise(drawn))
        uniform = self.graphs.fed(lambda: self.rng.uniform(-1, 1, (drawn, size)).astype("f4"))
        surprise = torch.cat((own.surprise, own.surprise.new_full((drawn,), size * log(2))))
        x = batch.x.repeat(1 + 2 * settings.samples, 1)
        actions = torch.cat((batch.choice, own.action, uniform))
        critics = self.run(self.critic, self.critic_parameters.weights, x, actions)
        recorded, others = critics.output.squeeze(2).split([rows, 2 * drawn], dim=1)
        # Importance sampling: a draw counts in inverse proportion to its density.
        shares = (others + surprise).view(len(others), -1, rows).softmax(dim=1)
        errors: Tensor = recorded - target
        slopes = torch.cat(
            ((errors - settings.conservatism)[:, None], settings.conservatism * shares), dim=1
        )
        critics.train((slopes * batch.weight).view(len(others), -1, 1))
        self.figures["conservative_gap"] = recorded.mean() - others.mean()
        return errors
