"""What RLlib's PPO, IMPALA and APPO share: fragments laid end to end, as RLlib's losses expect."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..learner import Request, Setup
from ..neural import NeuralLearner
from ..policy import Actor, NetworkPolicy
from .engine import Engine
from .sampling import CATEGORICAL, Gaussian
from .settings import TrajectorySettings


def last_steps(fragment: Fragment) -> Array:
    """Where the next row does not carry on from this one."""
    follows = np.zeros_like(fragment.valid)
    follows[:-1] = fragment.valid[1:] & (fragment.next_obs[:-1] == fragment.obs[1:]).all(axis=-1)
    return np.asarray(fragment.terminated | fragment.truncated | ~follows)


class TrajectoryLearner(NeuralLearner):
    def __init__(self, settings: TrajectorySettings, setup: Setup, length: int) -> None:
        """`length` is the steps of each environment in a request."""
        env = setup.env
        actor = Actor(setup.policy, env.observations, env.actions, "clip", env.actions.continuous)
        super().__init__(setup, actor)
        self.parts["rllib"] = self.engine = Engine(settings, self)
        self._explorer = CATEGORICAL if actor.scores else Gaussian(settings.log_std_clip_param)
        self._length, self.steps = length, 0

    @abstractmethod
    def learn(self, columns: dict[str, Tensor]) -> None: ...

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(self.actor, self.engine.actor_weights() | self.normalizer.weights())

    def request(self) -> Request:
        policy = replace(self.policy(), explorer=self._explorer)
        return Request(policy, self._length, version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        if fragments := [fragment for fragment in fragments if fragment.steps]:
            self.observe(fragments)
            self.steps += sum(fragment.steps for fragment in fragments)
            with self.engine.seeded():
                self.learn(self.columns(fragments))
            self.updates += 1
        return self.engine.figures()

    def columns(self, fragments: Sequence[Fragment]) -> dict[str, Tensor]:
        """Each run of consecutive steps, closed by a masked row with the observation it led to.

        As in RLlib's own batches, that row repeats the last action and has no reward.
        """

        def fields(f: Fragment) -> list[Array]:
            history, log_prob = f.state[..., : self.actor.history_size], f.extras["log_prob"]
            arrays = f.obs, history, f.next_obs, f.choice, log_prob, f.reward, f.terminated
            return [array.swapaxes(0, 1)[f.valid.T] for array in (*arrays, last_steps(f))]

        obs, state, next_obs, choice, log_prob, reward, terminated, last = map(
            np.concatenate, zip(*map(fields, fragments), strict=True)
        )
        (closings,) = last.nonzero()

        def closed(values: Array, filler: Array | int = 0) -> Tensor:
            return self.tensor(np.insert(values, closings + 1, filler, axis=0))

        real, x = closed(np.ones(len(obs))) > 0, self.inputs(obs, state)
        inputs = torch.empty(len(real), x.shape[1], device=self.device)
        inputs[real], inputs[~real] = x, self.next_inputs(obs[last], state[last], next_obs[last])
        return {
            Columns.OBS: inputs,
            Columns.ACTIONS: self.engine.actions(closed(choice, choice[last])),
            Columns.ACTION_LOGP: closed(log_prob, log_prob[last]),
            Columns.REWARDS: closed(reward),
            Columns.TERMINATEDS: closed(terminated),
            Columns.TRUNCATEDS: closed(last & ~terminated),
            Columns.LOSS_MASK: real,
        }

    def state(self) -> dict[str, Any]:
        return super().state() | {"steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.steps = state["steps"]
