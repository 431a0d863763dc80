"""The replay buffer, with n-step returns, priorities and hindsight relabelling."""

from typing import Any, NamedTuple

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.spec import EnvSpec
from .priorities import SumTree
from .settings import OffPolicySettings


class Transitions(NamedTuple):
    obs: Array
    state: Array
    choice: Array
    reward: Array
    """The discounted sum over up to `n_step` steps."""
    discount: Array
    """The weight of the value that follows. 0 after a termination."""
    last_obs: Array
    last_state: Array
    next_obs: Array
    """What the last of those steps, taken from `last_obs`, led to."""


class Replay:
    """One ring for each environment, so that the steps of an episode lie side by side.

    A row number is `lane * length + slot`.
    """

    def __init__(
        self,
        settings: OffPolicySettings,
        env: EnvSpec,
        lanes: int,
        state_size: int,
        secrets: int = 0,
    ):
        self._settings, self._goals = settings, env.goals
        self._length = settings.buffer // lanes
        layout = env.observations.with_part("privileged", secrets) if secrets else env.observations
        size, observation = lanes * self._length, (layout.size, layout.dtype)
        vectors: dict[str, tuple[int, Any]] = {
            "obs": observation,
            "next_obs": observation,
            "state": (state_size, np.float32),
            "choice": (env.actions.size, np.float32),
        }
        self._steps = {name: np.zeros((size, n), dtype) for name, (n, dtype) in vectors.items()}
        self._steps |= {"reward": np.zeros(size, np.float32), "terminated": np.zeros(size, bool)}
        # Each step points to its episode's entry, which holds the episode's newest row.
        self._episode, self._newest = np.zeros((2, size), np.int64)
        self._written, self._episodes = np.zeros((2, lanes), np.int64)
        self._closed = np.ones(lanes, bool)
        self._tree = SumTree(size) if settings.prioritized else None
        self._top_priority = 1.0

    def __len__(self) -> int:
        return int(self._written.clip(max=self._length).sum())

    @property
    def mass(self) -> float:
        """The sum of the priorities, or else the number of steps."""
        return self._tree.total if self._tree else len(self)

    def add(self, fragment: Fragment) -> None:
        length, valid = self._length, fragment.valid
        # A gap in the data ends an episode as far as returns are concerned.
        ended = fragment.terminated | fragment.truncated | ~valid
        added = []
        for column in range(valid.shape[1]):
            lane = (fragment.first_env + column) % len(self._written)
            begins = np.append(fragment.fresh or self._closed[lane], ended[:-1, column])
            self._closed[lane] = ended[-1, column]
            times = valid[:, column].nonzero()[0]
            begins, times = begins[times][-length:], times[-length:]
            rows = lane * length + (self._written[lane] + np.arange(len(times))) % length
            for name, array in self._steps.items():
                values = getattr(fragment, name)[times, column]
                array[rows] = values[:, : array.shape[1]] if name == "state" else values
            # A lane holds at most `length` episodes, so their entries can be reused in turn.
            numbers = self._episodes[lane] + begins.cumsum()
            self._episode[rows] = entries = lane * length + numbers % length
            self._newest[entries] = rows
            self._written[lane] += len(times)
            self._episodes[lane] += begins.sum()
            added.append(rows)
        if self._tree:
            self._tree.set(np.concatenate(added), self._top_priority)

    def pick(self, count: int, rng: np.random.Generator, progress: float) -> tuple[Array, Array]:
        """Rows to learn from, and their importance weights."""
        if self._tree:
            rows = self._tree.find((np.arange(count) + rng.random(count)) / count)
            start = self._settings.priority_correction
            weights = self._tree.leaves[rows] ** -(start + (1 - start) * progress)
            return rows, weights / weights.max()
        filled = self._written.clip(max=self._length)
        ends = filled.cumsum()
        picks = rng.integers(ends[-1], size=count)
        lanes = ends.searchsorted(picks, side="right")
        return lanes * self._length + picks - (ends - filled)[lanes], np.ones(count)

    def prioritize(self, rows: Array, errors: Array) -> None:
        assert self._tree
        priorities = (np.abs(errors, dtype=float) + 1e-6) ** self._settings.priority_exponent
        self._top_priority = max(self._top_priority, float(priorities.max()))
        self._tree.set(rows, priorities)

    def remaining(self, rows: Array) -> Array:
        """How many later steps of each row's episode are stored."""
        return np.asarray((self._newest[self._episode[rows]] - rows) % self._length)

    def later(self, rows: Array, steps: Array) -> Array:
        return np.asarray(rows - rows % self._length + (rows + steps) % self._length)

    def follow(self, rows: Array, count: int) -> tuple[Array, Array]:
        """`[row, count]` consecutive rows, and which exist. Past its episode a row repeats."""
        offsets, remaining = np.arange(count), self.remaining(rows)[:, None]
        return self.later(rows[:, None], np.minimum(offsets, remaining)), offsets <= remaining

    def transitions(self, rows: Array, rng: np.random.Generator) -> Transitions:
        settings, steps = self._settings, self._steps
        chain, exists = self.follow(rows, settings.n_step)
        if settings.one_step_share:
            short = rng.random(len(rows)) < settings.one_step_share
            chain[short], exists[short, 1:] = rows[short, None], False
        last, rewards = chain[:, -1], steps["reward"][chain]
        obs, next_obs = steps["obs"].take(rows, axis=0), steps["next_obs"].take(last, axis=0)
        if settings.hindsight and (goals := self._goals):
            (chosen,) = (rng.random(len(rows)) < settings.hindsight).nonzero()
            future = self.later(rows[chosen], rng.integers(self.remaining(rows[chosen]) + 1))
            goal, visited = steps["next_obs"][future, goals.achieved], chain[chosen].ravel()
            rewards[chosen] = goals.reward(
                steps["next_obs"][visited, goals.achieved],
                goal.repeat(settings.n_step, axis=0),
                steps["choice"][visited],
            ).reshape(-1, settings.n_step)
            obs[chosen], next_obs[chosen] = (
                goals.relabel(x[chosen], goal) for x in (obs, next_obs)
            )
        return Transitions(
            obs=obs,
            state=steps["state"][rows],
            choice=steps["choice"].take(rows, axis=0),
            reward=(rewards * exists) @ settings.gamma ** np.arange(settings.n_step),
            discount=settings.gamma ** exists.sum(axis=1) * ~steps["terminated"][last],
            last_obs=steps["obs"].take(last, axis=0),
            last_state=steps["state"][last],
            next_obs=next_obs,
        )

    def _lanes(self) -> dict[str, Array]:
        """Views of the used part of every array, as `[lane, slot, ...]`."""
        arrays = self._steps | {"episode": self._episode, "newest": self._newest}
        if self._tree:
            arrays["priority"] = self._tree.leaves[: len(self._episode)]
        used = self._written.max() + 1
        return {
            name: array.reshape(len(self._written), self._length, *array.shape[1:])[:, :used]
            for name, array in arrays.items()
        }

    def state(self) -> dict[str, Any]:
        counters = {"written": self._written, "episodes": self._episodes}
        return self._lanes() | counters | {"top_priority": self._top_priority}

    def restore(self, state: dict[str, Any]) -> None:
        self._written[:], self._episodes[:] = state["written"], state["episodes"]
        self._top_priority = state["top_priority"]
        for name, view in self._lanes().items():
            view[:] = state[name]
        if self._tree:
            self._tree.set(np.arange(len(self._tree.leaves)), self._tree.leaves.copy())
