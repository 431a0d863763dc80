"""A replay buffer in which robots' steps have a set share of each batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.fragment import SIMULATED, Fragment
from ..learner import Setup
from .replay import Replay, Transitions
from .settings import OffPolicySettings


class MixedReplay:
    """One buffer for the simulators and one for each robot, so they never push its steps out.

    A row number is `buffer's number * settings.buffer + row in that buffer`.
    """

    def __init__(self, settings: OffPolicySettings, setup: Setup, state_size: int) -> None:
        self._settings, self._setup, self._state_size = settings, setup, state_size
        self.simulated = Replay(settings, setup.env, setup.envs, state_size)
        self.robots: dict[str, Replay] = {}
        self.robot_share = 0.0
        """Of the rows that were picked last."""

    def _robot(self, name: str) -> Replay:
        if name not in self.robots:
            self.robots[name] = Replay(self._settings, self._setup.env, 1, self._state_size)
        return self.robots[name]

    def _split(self, rows: Array) -> Iterator[tuple[Replay, Array, int]]:
        """Each buffer that owns some of `rows`, which those are, and its first row number."""
        size = self._settings.buffer
        for number, replay in enumerate((self.simulated, *self.robots.values())):
            if (own := rows // size == number).any():
                yield replay, own, number * size

    def __len__(self) -> int:
        return len(self.simulated) + sum(map(len, self.robots.values()))

    def add(self, fragment: Fragment) -> None:
        simulated = fragment.source == SIMULATED
        (self.simulated if simulated else self._robot(fragment.source)).add(fragment)

    def pick(self, count: int, rng: np.random.Generator, progress: float) -> tuple[Array, Array]:
        sizes = np.array([len(replay) for replay in self.robots.values()])
        # The same few steps in every batch would only be learnt by heart.
        if sizes.sum() < self._settings.batch:
            return self.simulated.pick(count, rng, progress)
        # Spread evenly, because the caller cuts several batches from one pick.
        real = np.diff(np.floor(np.arange(count + 1) * self._setup.robot_share + rng.random())) > 0
        self.robot_share = float(real.mean())
        owners = real * (1 + rng.choice(len(sizes), count, p=sizes / sizes.sum()))
        rows, weights = owners * self._settings.buffer, np.ones(count)
        for replay, own, first in self._split(rows.copy()):
            picked, weights[own] = replay.pick(int(own.sum()), rng, progress)
            rows[own] = first + picked
        return rows, weights

    def prioritize(self, rows: Array, errors: Array) -> None:
        for replay, own, first in self._split(rows):
            replay.prioritize(rows[own] - first, errors[own])

    def follow(self, rows: Array, count: int) -> tuple[Array, Array]:
        if not self.robots:
            return self.simulated.follow(rows, count)
        chains, exists = np.empty((len(rows), count), int), np.empty((len(rows), count), bool)
        for replay, own, first in self._split(rows):
            chain, exists[own] = replay.follow(rows[own] - first, count)
            chains[own] = first + chain
        return chains, exists

    def transitions(self, rows: Array, rng: np.random.Generator) -> Transitions:
        if not self.robots:
            return self.simulated.transitions(rows, rng)
        parts = [r.transitions(rows[own] - first, rng) for r, own, first in self._split(rows)]
        order = np.argsort(np.argsort(rows // self._settings.buffer, kind="stable"))
        return Transitions(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))

    def state(self) -> dict[str, Any]:
        robots = {name: replay.state() for name, replay in self.robots.items()}
        return self.simulated.state() | ({"robots": robots} if robots else {})

    def restore(self, state: dict[str, Any]) -> None:
        self.simulated.restore(state)
        for name, saved in state.get("robots", {}).items():
            self._robot(name).restore(saved)
