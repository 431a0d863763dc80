"""RLlib's PPO."""

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets
from torch import Tensor

from ..learner import Setup
from ..on_policy.core import MAX_IMPORTANCE
from .settings import RllibPpoSettings
from .trajectories import TrajectoryLearner


class Ppo(TrajectoryLearner):
    def __init__(self, settings: RllibPpoSettings, setup: Setup) -> None:
        super().__init__(settings, setup, -(-settings.train_batch_size_per_learner // setup.envs))
        self.settings = settings

    def learn(self, columns: dict[str, Tensor]) -> None:
        batch = self.prepare(columns)
        self.engine.update(batch, len(batch[Columns.OBS]), self.steps)

    @torch.no_grad()
    def prepare(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """The real steps, with their advantages."""
        module, real = self.engine.module, columns[Columns.LOSS_MASK]
        values = module.compute_values(columns)
        outcomes = (columns[k] for k in (Columns.REWARDS, Columns.TERMINATEDS, Columns.TRUNCATEDS))
        value, reward, terminated, truncated = (x.cpu().numpy() for x in (values, *outcomes))
        gamma, lambda_ = self.settings.gamma, self.settings.lambda_
        targets = compute_value_targets(value, reward, terminated, truncated, gamma, lambda_)
        targets = self.tensor(targets)[real]
        advantages = targets - values[real]
        advantages = (advantages - advantages.mean()) / advantages.std(correction=0).clamp(min=1e-4)

        # The policy may have moved since it acted, through the normalizer or a robot's lag. As in
        # our own PPO, such steps are reweighted and the trust region is centred on the present one.
        batch = {key: columns[key][real] for key in (Columns.OBS, Columns.ACTIONS)}
        logits = module.forward_train(batch)[Columns.ACTION_DIST_INPUTS]
        policy = module.get_train_action_dist_cls().from_logits(logits)
        log_prob = policy.logp(batch[Columns.ACTIONS])
        importance = (log_prob - columns[Columns.ACTION_LOGP][real]).exp().clamp(max=MAX_IMPORTANCE)
        return batch | {
            Columns.ACTION_DIST_INPUTS: logits,
            Columns.ACTION_LOGP: log_prob,
            Columns.ADVANTAGES: advantages * importance,
            Columns.VALUE_TARGETS: targets,
        }
