"""What PPO and TRPO share: the networks, advantages and minibatches."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..learner import Request, Setup
from ..network import Network
from ..neural import NeuralLearner
from ..normalizer import Moments
from ..ops import Weights
from ..policy import Actor
from ..tape import taped
from .distribution import Distribution
from .sampling import Sampler
from .settings import OnPolicySettings

MAX_IMPORTANCE = 2.0


class Batch(NamedTuple):
    """One row for each step. With memory, each run of `sequence` rows is consecutive."""

    x: Tensor
    choice: Tensor
    log_std_shift: Tensor
    """What an episode's own deviation adds to the log deviation."""
    memory: Tensor
    ended: Tensor
    valid: Tensor
    log_prob: Tensor
    """Under the policy as it was when the update began."""
    advantage: Tensor
    target: Tensor
    """For the critic, standardized."""
    secrets: Tensor


def advantages(
    gamma: float,
    gae_lambda: float,
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    cut: Array,
) -> Array:
    """Generalized advantage estimates over `[time, env]`.

    Only a termination drops the next value. A time limit just cuts the sum, as `cut` marks.
    """
    result: Array = reward + gamma * np.where(terminated, 0, next_value) - value
    carry = gamma * gae_lambda * ~cut
    for t in reversed(range(len(result) - 1)):
        result[t] += carry[t] * result[t + 1]
    return result


class OnPolicy(NeuralLearner):
    weights: Weights
    """The actor's and the critic's."""

    def __init__(self, settings: OnPolicySettings, setup: Setup, sequence: int = 1) -> None:
        super().__init__(setup, Actor(setup.policy, setup.env.observations, setup.env.actions))
        self.settings, self.lag = settings, int(settings.overlap)
        self._recurrent = setup.policy.memory != "none"
        self._sequence = sequence if self._recurrent else 1
        # Workers run only the actor, so the critic reads the actor's memory and has none itself.
        layers = setup.policy.for_critic().model_copy(update={"memory": "none"})
        extra = setup.policy.memory_size if self._recurrent else 0
        self.critic = Network("critic", layers, setup.env.observations, 1, extra + setup.secrets)
        self.parts["returns"] = self.returns = Moments(1)
        self._log_std = np.full(setup.env.actions.continuous, np.log(settings.std), np.float32)
        self._fixed_log_std = self.tensor(self._log_std)

    def initial_weights(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The actor's and the critic's."""
        actor = self.actor.network.initial_weights(self.rng, 2**0.5, 0.01)
        if self.settings.std_mode == "learned" and len(self._log_std):
            actor["actor.log_std"] = self._log_std
        return actor, self.critic.initial_weights(self.rng, 2**0.5, 1.0)

    def request(self) -> Request:
        settings, policy = self.settings, self.policy()
        std = np.exp(policy.weights.get("actor.log_std", self._log_std))
        policy = replace(policy, explorer=Sampler(std, settings.std_mode, settings.std_spread))
        return Request(policy, -(-settings.batch // self.setup.envs), version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        self.observe(fragments)
        batch, figures = self.prepare(fragments)
        figures |= self.improve(batch, 1 - progress if self.settings.anneal else 1.0)
        self.updates += 1
        if "actor.log_std" in self.weights:
            figures["std"] = self.weights["actor.log_std"].exp().mean().item()
        return figures

    @abstractmethod
    def improve(self, batch: Batch, step_scale: float) -> dict[str, float]: ...

    def distribution(self, output: Tensor, batch: Batch) -> Distribution:
        log_std = self.weights.get("actor.log_std", self._fixed_log_std)
        if batch.log_std_shift.numel():
            log_std = log_std + batch.log_std_shift
        return Distribution(self.actor, output, log_std)

    def value(self, x: Tensor, secrets: Tensor, hidden: Tensor | None = None) -> Tensor:
        """The critic's standardized estimate."""
        features = self.critic.encode(self.ops, self.weights, x)
        if hidden is not None:
            features = self.ops.concat((features, hidden[:, -self.setup.policy.memory_size :]))
        if self.setup.secrets:
            features = self.ops.concat((features, secrets))
        return taped(self.critic, self.weights, features).view(-1)

    def evaluate(self, batch: Batch) -> tuple[Distribution, Tensor, Tensor]:
        """For each step: the policy, the standardized value and the next memory."""
        network, hidden, memory = self.actor.network, None, batch.memory
        if self._recurrent:
            x, memory, ended = (
                part.unflatten(0, (-1, self._sequence)) for part in (batch.x, memory, batch.ended)
            )
            hidden, memory = self.unroll(self.weights, x, memory[:, 0], ended)
        features = network.encode(self.ops, self.weights, batch.x) if hidden is None else hidden
        output = taped(network, self.weights, features)
        return self.distribution(output, batch), self.value(batch.x, batch.secrets, hidden), memory

    @torch.no_grad()
    def prepare(self, fragments: Sequence[Fragment]) -> tuple[Batch, dict[str, float]]:
        length = max(len(fragment.obs) for fragment in fragments)
        length += -length % self._sequence

        def rows(name: str) -> Array:
            """One field of all fragments, one environment after another, padded with zeros."""
            arrays = [f.extras[name] if name in f.extras else getattr(f, name) for f in fragments]
            shape = arrays[0].shape[2:]
            padded = [np.pad(a, [(0, length - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays]
            joined = np.concatenate([array.swapaxes(0, 1) for array in padded])
            return joined.reshape(len(joined) * length, *shape)

        obs, state, valid = rows("obs"), rows("state"), rows("valid")
        terminated, drawn = rows("terminated"), "std_factor" in fragments[0].extras
        ended, unset = terminated | rows("truncated"), torch.empty(0)
        shift = np.log(np.where(valid[:, None], rows("std_factor"), 1)) if drawn else state[:, :0]
        memory = state[:, self.actor.history_size : self.actor.state_size]
        arrays = map(self.tensor, (rows("choice"), shift, memory, ended, valid))
        batch = Batch(self.inputs(obs, state), *arrays, unset, unset, unset, self.secrets(obs))  # type: ignore[call-arg]

        policy, value, next_memory = self.evaluate(batch)
        next_obs = rows("next_obs")
        next_x, hidden = self.next_inputs(obs, state, next_obs), None
        if self._recurrent:
            features = self.actor.network.encode(self.ops, self.weights, next_x)
            hidden, _ = self.actor.network.remember(self.ops, self.weights, features, next_memory)
        next_value = self.value(next_x, self.secrets(next_obs), hidden)
        values = torch.stack((value, next_value)).cpu().numpy()
        values = values * self.returns.deviation + self.returns.mean
        cut = ended | ~np.roll(valid, -1)
        by_time = [x.reshape(-1, length).T for x in (rows("reward"), *values, terminated, cut)]
        advantage = advantages(self.settings.gamma, self.settings.gae_lambda, *by_time).T.ravel()
        target = advantage + values[0]
        unexplained = advantage[valid].var() / (target[valid].var() + 1e-12)
        self.returns.update(target[valid, None])

        # Steps from an older policy are reweighted, and the trust region is centred on the present
        # one (Hilton, Cobbe and Schulman, "Batch size-invariance for policy optimization", 2021).
        log_prob = policy.log_prob(batch.choice)
        log_ratio = log_prob - self.tensor(rows("log_prob"))
        advantage = (advantage - advantage[valid].mean()) / (advantage[valid].std() + 1e-8)
        batch = batch._replace(
            log_prob=log_prob,
            advantage=self.tensor(advantage * valid) * log_ratio.exp().clamp(max=MAX_IMPORTANCE),
            target=self.tensor((target - self.returns.mean) / self.returns.deviation),
        )
        if not self._recurrent and not valid.all():
            batch = Batch(*(column[batch.valid > 0] for column in batch))
        return batch, {"explained_variance": float(1 - unexplained)}

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """All epochs' shuffled minibatches."""
        sequences = len(batch.x) // self._sequence
        count = min(max(round(len(batch.x) / self.settings.minibatch), 1), sequences)
        edges = (np.arange(1, count) * sequences // count * self._sequence).tolist()
        for _ in range(self.settings.epochs):
            starts = self.rng.permutation(sequences)[:, None] * self._sequence
            order = torch.from_numpy(starts + np.arange(self._sequence)).view(-1).to(self.device)
            columns = (column.index_select(0, order).tensor_split(edges) for column in batch)
            yield from map(Batch._make, zip(*columns, strict=True))
