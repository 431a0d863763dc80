"""Collecting resting poses of an arm, and the base of the learners that fit a model to them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.soft.offers import HOME, TipControl
from ..learner import Learner, Request, Setup
from ..stored import Extras, StoredPolicy
from .regressors import Regressor
from .servo import ArmPolicy, Shapes
from .settings import FEWEST_SAMPLES, BabblingSettings

MOVING = 0.6
"""The share of each sample's time that goes into the move. The rest is averaged."""
STUCK = 1e-3
POSES = 32
"""The most that one request asks of an arm, so that checkpoints keep what a robot has done."""
GOAL_NOISE, OVERSHOOT, GOAL_SCATTER = 0.25, 2.0, 0.04


@dataclass(frozen=True)
class Babbler(ArmPolicy):
    """Moves smoothly to one pose after another. The extra `sample` is set when `sampled` is."""

    kind = "soft.babbler"

    period: int
    spread: float
    pattern: Literal["random", "tied", "probe"]
    """`tied` gives all segments the same commands. `probe` moves one actuator at a time."""
    inverse: Regressor | None = None
    """With this it babbles goals (Rolf et al. 2010), on lines from home through the task's."""

    def shapes(self) -> Shapes:
        count, dims = self.control.actuators, self.control.dims
        own = {"origin": (count,), "target": (count,), "home": (dims,), "total": (count + dims,)}
        return super().shapes() | own | {"turn": (1,)}

    def _targets(self, home: Array, goal: Array, turn: Array, rng: np.random.Generator) -> Array:
        arm, count = self.control.arm, self.control.actuators
        offsets = self.spread * rng.uniform(-1, 1, (len(home), count))
        if self.pattern == "tied":
            offsets = np.tile(offsets[:, : arm.actuators], arm.segments)
        elif self.pattern == "probe":
            offsets = self.spread * np.sign(offsets) * (np.arange(count) == turn % count)
        if self.inverse is None:
            return np.asarray(HOME + offsets)
        aim = home + (goal - home) * rng.uniform(0, OVERSHOOT, (len(home), 1))
        aim += rng.normal(0, GOAL_SCATTER, home.shape)
        return np.asarray(self.inverse(aim) + GOAL_NOISE * offsets).clip(0, 1)

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        tip, goal, _, command, _ = self.sense(obs)
        state, memory = self.recall(state)
        fresh, phase = memory.steps[:, 0] == 0, memory.steps[:, 0] % self.period
        memory.home[fresh] = tip[fresh]
        if rng is None:
            return 0 * command, state, {}
        # Probes go round the actuators. Episodes are short, so each begins the round anywhere.
        memory.turn[fresh, 0] = rng.integers(self.control.actuators, size=fresh.sum())
        if (due := phase == 0).any():
            memory.turn[due] += 1
            memory.origin[due], memory.total[due] = command[due], 0
            memory.target[due] = self._targets(memory.home[due], goal[due], memory.turn[due], rng)
        moving = max(int(MOVING * self.period), 1)
        memory.total += (phase >= moving)[:, None] * np.hstack((command, tip))
        way = np.sin(np.pi / 2 * np.minimum((phase + 1) / moving, 1))[:, None] ** 2
        memory.steps += 1
        extras = {
            "sample": memory.total / (self.period - moving),
            "sampled": phase == self.period - 1,
        }
        return (
            self.action(memory.origin + way * (memory.target - memory.origin), command),
            state,
            extras,
        )


class Babbling(Learner):
    """Collects `samples` pairs of commands and tip in `rounds`, and fits after each."""

    rounds = 1
    pattern: Literal["random", "tied", "probe"] = "random"

    def __init__(self, settings: BabblingSettings, setup: Setup) -> None:
        self.settings, self.setup = settings, setup
        self.control = control = setup.env.need(TipControl, settings.name)
        self.common = ((setup.env.observations, setup.env.actions), control)
        self._period = max(round(settings.sample_seconds / control.dt), 2)
        self._samples = np.zeros((0, control.actuators + control.dims))
        self._policy: StoredPolicy = self.babbler()

    @abstractmethod
    def fit(self, commands: Array, tips: Array) -> StoredPolicy: ...

    def babbler(self) -> Babbler:
        return Babbler(*self.common, self._period, self.settings.spread, self.pattern)

    def request(self) -> Request:
        wanted = self.settings.samples
        batch = min(max(wanted / self.rounds, FEWEST_SAMPLES), wanted - len(self._samples))
        poses = min(ceil(max(batch, 1) / self.setup.envs), POSES)
        return Request(self.babbler(), self._period * poses)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        new = [f.extras["sample"][(f.extras["sampled"] > 0) & f.valid] for f in fragments]
        self._take(np.vstack((self._samples, *new)))
        return {"samples": len(self._samples)}

    def _take(self, samples: Array) -> None:
        self._samples, (commands, tips) = samples, np.split(samples, [self.control.actuators], 1)
        # Nothing can be learned about an actuator that has not moved.
        if len(samples) >= FEWEST_SAMPLES and np.ptp(commands, axis=0).min() > STUCK:
            self._policy = self.fit(commands, tips)
            self.finished = len(samples) >= self.settings.samples

    def policy(self) -> StoredPolicy:
        return self._policy

    def state(self) -> dict[str, Any]:
        return {"samples": self._samples}

    def restore(self, state: dict[str, Any]) -> None:
        # Fitting is deterministic, so the samples are all that there is to keep.
        self._take(state.get("samples", self._samples))
