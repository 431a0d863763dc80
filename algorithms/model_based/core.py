"""What the model-based learners share: play whole episodes, keep every step, and learn anew."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..experts import Random
from ..learner import Learner, Request, Setup
from ..policy import Extras, Policy
from .settings import ModelSettings

LONGEST_STEP = 1.25
"""In periods. Longer steps of a robot would pass for noise in all of its motion."""


@dataclass(frozen=True)
class Held:
    """Keeps each random action for `steps` steps. The state is a count and that action."""

    random: Random
    steps: int

    @property
    def state_size(self) -> int:
        return 1 + self.random.actions.size

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        count, last = state[:, :1], state[:, 1:]
        action = np.where(count % self.steps, last, self.random.act(obs, state, rng)[0])
        return action, np.hstack((count + 1, action)), {}

    def share(self, envs: slice) -> Policy:
        return self


class ModelLearner(Learner):
    def __init__(self, settings: ModelSettings, setup: Setup) -> None:
        self.settings, self.env, self.cost = settings, setup.env, settings.cost_on(setup.env)
        self.rng, self.updates = np.random.default_rng(setup.seed), 0
        size = setup.env.observations.size
        self.steps = {
            "obs": np.zeros((0, size)),
            "action": np.zeros((0, setup.env.actions.size)),
            "next_obs": np.zeros((0, size)),
            "age": np.zeros(0, int),
            "previous": np.zeros(0, int),
            "start": np.zeros(0, bool),
            "slow": np.zeros(0, bool),
        }
        """`age` counts the steps that lead up to one, and `previous` is the row of the last of
        them, or its own. `start` begins an episode."""
        self._open: dict[str, int] = {}
        """The last row of each environment within an episode: robots send theirs in pieces."""
        for fragment in setup.data:
            self._keep(fragment)
        self._given = len(self.steps["age"])

    @abstractmethod
    def learn(self) -> dict[str, float]:
        """Fit the model to `steps`, and improve the policy."""

    def explorer(self) -> Policy:
        return self.policy()

    def _keep(self, fragment: Fragment) -> None:
        for env in range(fragment.valid.shape[1]):
            if not len(rows := np.flatnonzero(fragment.valid[:, env])):
                continue
            ended = (fragment.terminated | fragment.truncated)[rows, env]
            start, index = np.append(fragment.fresh, ended[:-1]), np.arange(len(rows))
            name, first = f"{fragment.source} {fragment.first_env + env}", len(self.steps["age"])
            age = index - np.maximum.accumulate(index * start)
            previous = first + index - (age > 0)
            if (last := self._open.pop(name, None)) is not None and not fragment.fresh:
                age[age == index] += self.steps["age"][last] + 1
                previous[0] = last
            if not ended[-1]:
                self._open[name] = first + len(rows) - 1
            took = fragment.readings.get("duration", np.zeros((*fragment.valid.shape, 1)))
            new = {
                "obs": fragment.obs[rows, env],
                "action": self.env.actions.encode(fragment.action[rows, env]).clip(-1, 1),
                "next_obs": fragment.next_obs[rows, env],
                "age": age,
                "previous": previous,
                "start": start,
                "slow": took[rows, env, 0] > LONGEST_STEP * (self.env.dt or np.inf),
            }
            self.steps = {k: np.concatenate((old, new[k])) for k, old in self.steps.items()}

    def earlier(self, back: int) -> tuple[Array, Array]:
        """The observation and the action `back` steps before each step.

        Before an episode its first observation stands in, with the middle action.
        """
        steps, age = self.steps, self.steps["age"]
        then = np.arange(len(age))
        for _ in range(back):
            then = steps["previous"][then]
        return steps["obs"][then], steps["action"][then] * (back <= age)[:, None]

    def timely(self) -> Array:
        """Which steps a model should learn from: not the slow ones, unless that is the rule."""
        slow = self.steps["slow"]
        return np.asarray(~slow | (slow.mean() > 0.5))

    def changes(self) -> Array:
        """What a model predicts."""
        reached, angles = self.steps["next_obs"], list(self.cost.angles)
        change = reached - self.steps["obs"]
        if np.abs(reached[:, angles]).max(initial=0) <= 2 * np.pi + 1e-6:
            # An environment may wrap its angles, which must not look like a jump.
            change[:, angles] = (change[:, angles] + np.pi) % (2 * np.pi) - np.pi
        return np.asarray(change)

    def request(self) -> Request | None:
        if self._given and not self.updates:
            return None
        if self.steps["start"].sum() < self.settings.random_episodes:
            random = Random(self.env.observations, self.env.actions)
            return Request(Held(random, self.settings.hold), version=self.updates)
        return Request(self.explorer(), version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        began = time.thread_time()
        for fragment in fragments:
            self._keep(fragment)
        self.updates += 1
        enough = len(self.steps["age"]) > 1 and self.steps["start"].any()
        # SciPy brings a BLAS of its own, whose threads only slow down matrices of this size.
        with threadpool_limits(1, "blas"):
            figures = self.learn() if enough else {}
        return figures | {"compute_seconds": time.thread_time() - began}

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "open": dict(self._open),
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self._open, self.updates = state["steps"], dict(state["open"]), state["updates"]
        self.rng.bit_generator.state = state["rng"]
