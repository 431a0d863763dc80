"""RLlib's SAC on our replay buffer, which draws batches as arrays and not as episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import TD_ERROR_KEY
from torch import Tensor

from ...envs.fragment import Fragment
from ..learner import Setup
from ..off_policy.core import Batch, OffPolicy
from ..off_policy.exploration import SquashedGaussian
from ..off_policy.settings import SacSettings
from ..policy import Actor, NetworkPolicy
from .engine import Engine
from .sampling import CATEGORICAL
from .settings import RllibSacSettings


def replay_settings(settings: RllibSacSettings, envs: int) -> SacSettings:
    """RLlib's keys for collecting and replaying, in the terms of our off-policy core."""
    buffer, batch = settings.replay_buffer_config, settings.train_batch_size_per_learner
    length, intensity = settings.rollout_fragment_length, settings.training_intensity
    collect = envs * (settings.n_step if length == "auto" else length)
    return SacSettings(
        name=settings.name,
        gamma=settings.gamma,
        n_step=settings.n_step,
        batch=batch,
        collect=collect,
        update_ratio=intensity / batch if intensity else 1 / collect,
        warmup=settings.num_steps_sampled_before_learning_starts,
        buffer=buffer.capacity,
        prioritized=buffer.type.startswith("Prioritized"),
        priority_exponent=buffer.alpha,
        priority_correction=buffer.beta,
    )


class Sac(OffPolicy):
    def __init__(self, settings: RllibSacSettings, setup: Setup) -> None:
        env = setup.env
        actor = Actor(setup.policy, env.observations, env.actions, "tanh", env.actions.continuous)
        super().__init__(replay_settings(settings, setup.envs), setup, actor)
        self.parts["rllib"] = self.engine = Engine(settings, self)

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(self.actor, self.engine.actor_weights() | self.normalizer.weights())

    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        return replace(policy, explorer=CATEGORICAL if self.actor.scores else SquashedGaussian())

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        with self.engine.seeded():
            # Without progress the importance exponent stays at `beta`, as it does in RLlib.
            return super().update(fragments, 0.0) | self.engine.figures()

    def learn(self, batch: Batch) -> Tensor:
        columns = {
            Columns.OBS: batch.x,
            Columns.ACTIONS: self.engine.actions(batch.choice),
            Columns.REWARDS: batch.reward,
            Columns.NEXT_OBS: batch.next_x,
            # RLlib discounts by (1 - terminated) * gamma ** n_step, which this makes our discount.
            Columns.TERMINATEDS: 1 - batch.discount,
            "n_step": torch.zeros_like(batch.discount),
            # RLlib averages over the rows, which our weights already do.
            "weights": batch.weight * len(batch.x),
        }
        self.engine.update(columns, len(batch.x), self.steps)
        (errors,) = self.engine.take(TD_ERROR_KEY)
        return self.tensor(np.asarray(errors)[None])
