"""RLlib's IMPALA and APPO, which take the same batches."""

from itertools import pairwise

import numpy as np
from ray.rllib.core.columns import Columns
from torch import Tensor

from ..learner import Setup
from .settings import RllibImpalaSettings
from .trajectories import TrajectoryLearner

NEVER_CHOSEN = 1e4
"""A behaviour log-probability that makes a row's importance weight 0.

V-trace gives a closing row a target between its value and its reward of 0, according to that
weight. Only at 0 do the steps before it bootstrap from its whole value.
"""


class Impala(TrajectoryLearner):
    lag = 1

    def __init__(self, settings: RllibImpalaSettings, setup: Setup) -> None:
        length = settings.rollout_fragment_length
        rounds = -(-settings.train_batch_size_per_learner // (length * setup.envs))
        super().__init__(settings, setup, rounds * length)
        self.settings = settings

    def learn(self, columns: dict[str, Tensor]) -> None:
        if self.settings.full_bootstrap:
            columns[Columns.ACTION_LOGP][~columns[Columns.LOSS_MASK]] = NEVER_CHOSEN
        # Many environments bring several batches' worth, which is cut between trajectories.
        real = columns[Columns.LOSS_MASK].cpu().numpy()
        count = max(real.sum() // self.settings.train_batch_size_per_learner, 1)
        ends = np.flatnonzero(~real) + 1
        shares = np.arange(1, count + 1) * real.sum() // count
        cuts = np.unique(ends[real.cumsum()[ends - 1].searchsorted(shares)])
        for start, stop in pairwise([0, *cuts.tolist()]):
            batch = {key: column[start:stop] for key, column in columns.items()}
            for _ in range(self.settings.uses_per_batch):
                self.engine.update(batch, int(real[start:stop].sum()), self.steps)
