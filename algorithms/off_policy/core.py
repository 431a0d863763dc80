"""What the off-policy learners share: replay, warm-up and the ratio of updates to steps."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..demonstrations import adopted
from ..learner import Request, Setup
from ..neural import NeuralLearner
from ..parameters import Parameters
from ..policy import Actor, NetworkPolicy
from .exploration import EpsilonGreedy
from .mixed_replay import MixedReplay
from .settings import OffPolicySettings

PREFETCH_VALUES = 250_000
"""Batches are drawn several at a time, up to this many observation values, to spread the cost."""


class Batch(NamedTuple):
    """One row for each transition. With memory, each run of `sequence` rows is consecutive."""

    x: Tensor
    choice: Tensor
    reward: Tensor
    discount: Tensor
    next_x: Tensor
    weight: Tensor
    """Of each row in the loss. Without priorities, they sum to 1."""
    memory: Tensor
    secrets: Tensor = torch.empty(0)
    next_secrets: Tensor = torch.empty(0)


class Target:
    """A slowly moving average of some parameters."""

    def __init__(self, source: Parameters) -> None:
        self._source, self._flat = source, source.flat.clone()
        self.weights = source.views(self._flat)

    def follow(self, tau: float) -> None:
        self._flat.lerp_(self._source.flat, tau)

    def state(self) -> Array:
        return self._flat.to("cpu", copy=True).numpy()

    def restore(self, state: Array) -> None:
        self._flat.copy_(torch.from_numpy(np.array(state)))


class OffPolicy(NeuralLearner):
    lag = 1

    def __init__(self, settings: OffPolicySettings, setup: Setup, actor: Actor, sequence: int = 1):
        super().__init__(setup, actor)
        self.settings, self.sequence, self.steps, self._owed = settings, sequence, 0, 0.0
        data = [adopted(fragment, actor) for fragment in setup.data]
        self.observe(data)
        self.replay = MixedReplay(settings, setup, actor.state_size, data)
        self.has_start = False
        self.parts["replay"] = self.replay
        self.figures: dict[str, Tensor | float] = {}

    @abstractmethod
    def explore(self, policy: NetworkPolicy) -> NetworkPolicy:
        """The policy that collects data."""

    @abstractmethod
    def learn(self, batch: Batch) -> Tensor:
        """Make one update, note its `figures`, and return the `[critic, row]` errors."""

    def target(self, name: str, source: Parameters) -> Target:
        self.parts[name] = target = Target(source)
        return target

    def urgency(self, batch: Batch, errors: Tensor) -> Tensor:
        """What each row's priority is made from."""
        return errors.abs().mean(dim=0)

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        super().start_from(policy, state)
        self.has_start = True
        for part in self.parts.values():
            if isinstance(part, Target):
                part.follow(1.0)

    def newest(self) -> NetworkPolicy:
        """The greedy policy from which exploration starts."""
        return self.policy()

    def request(self) -> Request:
        if self.steps < self.settings.warmup and not self.has_start:
            policy = replace(self.newest(), explorer=EpsilonGreedy(1.0))
        else:
            policy = self.explore(self.newest())
        return Request(policy, -(-self.settings.collect // self.setup.envs), version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        self.observe(fragments)
        for fragment in fragments:
            self.replay.add(fragment)
        steps = sum(fragment.steps for fragment in fragments)
        self.steps += steps
        past_warmup = min(steps, max(self.steps - self.settings.warmup, 0))
        count, self._owed = divmod(self._owed + past_warmup * self.settings.update_ratio, 1)
        return self.practise(int(count), progress)

    @property
    def actors_turn(self) -> bool:
        """Whether the coming update improves the actor too."""
        return True

    def _learn_columns(self, *columns: Tensor) -> tuple[Tensor, dict[str, Tensor | float]]:
        """A replay notes no figures, so they are part of the result."""
        self.figures = {}
        return self.learn(Batch(*columns)), self.figures

    def practise(self, count: int, progress: float) -> dict[str, float]:
        """Make `count` updates from the replay buffer."""
        errors = None
        for rows, batch in self.batches(count, progress):
            earlier = self.figures
            errors, noted = self.graphs.run(self._learn_columns, batch, self.actors_turn)
            self.figures = earlier | noted
            self.updates += 1
            if self.settings.prioritized:
                worst = self.urgency(batch, errors).view(len(rows), -1).amax(dim=1)
                self.replay.prioritize(rows, worst.cpu().numpy())
        if errors is not None:
            self.figures["critic_loss"] = errors.square()
        self.figures |= self.replay.shares
        figures = {
            name: torch.as_tensor(value).mean().item() for name, value in self.figures.items()
        }
        return figures | {"gradient_steps": self.updates}

    def batches(self, count: int, progress: float) -> Iterator[tuple[Array, Batch]]:
        """`count` batches, each with the replay rows at which its sequences start."""
        size = max(self.settings.batch // self.sequence, 1)
        values = self.settings.batch * self.actor.observations.size * self.setup.policy.history
        # Priorities change with every update, so those batches cannot be drawn ahead.
        ahead = 1 if self.settings.prioritized else max(PREFETCH_VALUES // values, 1)
        for done in range(0, count, ahead):
            number = min(ahead, count - done)
            starts, weight = self.replay.pick(number * size, self.rng, progress)
            rows, exists = self.replay.follow(starts, self.sequence)
            drawn = self.replay.transitions(rows.ravel(), self.rng)
            batch = Batch(
                x=self.inputs(drawn.obs, drawn.state),
                choice=self.tensor(drawn.choice),
                reward=self.tensor(drawn.reward),
                discount=self.tensor(drawn.discount),
                next_x=self.next_inputs(drawn.last_obs, drawn.last_state, drawn.next_obs),
                weight=self.tensor((weight[:, None] * exists).ravel() / (size * self.sequence)),
                memory=self.tensor(drawn.state[:, self.actor.history_size :]),
                secrets=self.secrets(drawn.obs),
                next_secrets=self.secrets(drawn.next_obs),
            )
            columns = zip(*(column.chunk(number) for column in batch), strict=True)
            yield from zip(starts.reshape(number, size), map(Batch._make, columns), strict=True)

    def state(self) -> dict[str, Any]:
        return super().state() | {"steps": self.steps, "owed": self._owed}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.steps, self._owed = state["steps"], state["owed"]
