"""A replay buffer in which robots' steps and prior data each have a set share of each batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.fragment import SIMULATED, Fragment
from ...tracking.errors import UserError
from ..learner import Setup
from .replay import Replay, Transitions
from .settings import OffPolicySettings

PRIOR = 1
"""The number of the buffer for prior data. The simulators' is 0, and robots' follow."""


class MixedReplay:
    """One buffer for each source, so that none pushes another's steps out.

    A row number is `buffer's number * settings.buffer + row in that buffer`.
    """

    def __init__(
        self, settings: OffPolicySettings, setup: Setup, state_size: int, data: Sequence[Fragment]
    ) -> None:
        self._settings, self._setup, self._state_size = settings, setup, state_size
        self.simulated, self.prior = self._buffer(setup.envs), self._buffer(1)
        self.robots: dict[str, Replay] = {}
        self.shares: dict[str, float] = {}
        """Of the rows that were picked last."""
        if (steps := sum(fragment.steps for fragment in data)) > settings.buffer:
            raise UserError(f"algorithm.buffer: too small for the {steps:,} steps of prior data")
        for fragment in data:
            self.prior.add(fragment)

    def _buffer(self, lanes: int) -> Replay:
        return Replay(self._settings, self._setup.env, lanes, self._state_size, self._setup.secrets)

    def _robot(self, name: str) -> Replay:
        if name not in self.robots:
            self.robots[name] = self._buffer(1)
        return self.robots[name]

    @property
    def _buffers(self) -> tuple[Replay, ...]:
        return self.simulated, self.prior, *self.robots.values()

    @property
    def _unmixed(self) -> bool:
        return not (self.robots or len(self.prior))

    def _split(self, rows: Array) -> Iterator[tuple[Replay, Array, int]]:
        """Each buffer that owns some of `rows`, which those are, and its first row number."""
        size = self._settings.buffer
        for number, replay in enumerate(self._buffers):
            if (own := rows // size == number).any():
                yield replay, own, number * size

    def __len__(self) -> int:
        return sum(map(len, self._buffers))

    def add(self, fragment: Fragment) -> None:
        simulated = fragment.source == SIMULATED
        (self.simulated if simulated else self._robot(fragment.source)).add(fragment)

    def _chances(self) -> Array:
        """Of each buffer, to supply a row."""
        masses = np.array([replay.mass for replay in self._buffers])
        simulated, prior, real = masses[0], masses[PRIOR], masses[PRIOR + 1 :]
        # The same few steps in every batch would only be learnt by heart.
        enough = sum(map(len, self.robots.values())) >= self._settings.batch
        robots = (self._setup.robot_share * enough) if simulated else 1.0
        share = self._settings.prior_share
        if share is None or not prior or prior == masses.sum():
            share = prior / masses.sum()
        live = (1 - share) * np.array([1 - robots, *(robots * real / (real.sum() or 1))])
        return np.insert(live, PRIOR, share)

    def pick(self, count: int, rng: np.random.Generator, progress: float) -> tuple[Array, Array]:
        if self._unmixed:
            return self.simulated.pick(count, rng, progress)
        # Multiples of the golden ratio spread evenly over each of the batches cut from one pick.
        places = (rng.random() + np.arange(count) * (5**0.5 - 1) / 2) % 1
        edges = self._chances().cumsum()
        owners = (edges / edges[-1]).searchsorted(places, side="right")
        if self.robots:
            self.shares["robot_batch_share"] = float((owners > PRIOR).mean())
        if len(self.prior):
            self.shares["prior_batch_share"] = float((owners == PRIOR).mean())
        rows, weights = owners * self._settings.buffer, np.ones(count)
        for replay, own, first in self._split(rows.copy()):
            picked, weights[own] = replay.pick(int(own.sum()), rng, progress)
            rows[own] = first + picked
        return rows, weights

    def prioritize(self, rows: Array, errors: Array) -> None:
        for replay, own, first in self._split(rows):
            bonus = self._settings.prior_priority if replay is self.prior else 0.0
            replay.prioritize(rows[own] - first, np.hypot(errors[own], bonus**0.5))

    def follow(self, rows: Array, count: int) -> tuple[Array, Array]:
        if self._unmixed:
            return self.simulated.follow(rows, count)
        chains, exists = np.empty((len(rows), count), int), np.empty((len(rows), count), bool)
        for replay, own, first in self._split(rows):
            chain, exists[own] = replay.follow(rows[own] - first, count)
            chains[own] = first + chain
        return chains, exists

    def transitions(self, rows: Array, rng: np.random.Generator) -> Transitions:
        if self._unmixed:
            return self.simulated.transitions(rows, rng)
        parts = [r.transitions(rows[own] - first, rng) for r, own, first in self._split(rows)]
        order = np.argsort(np.argsort(rows // self._settings.buffer, kind="stable"))
        return Transitions(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))

    def state(self) -> dict[str, Any]:
        """Prior data is read anew at each start, so only its priorities are kept."""
        robots = {name: replay.state() for name, replay in self.robots.items()}
        state = self.simulated.state() | ({"robots": robots} if robots else {})
        if self._settings.prioritized and len(self.prior):
            state["prior_priority"] = self.prior.state()["priority"]
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self.simulated.restore(state)
        for name, saved in state.get("robots", {}).items():
            self._robot(name).restore(saved)
        if "prior_priority" in state and self._settings.prioritized and len(self.prior):
            own = self.prior.state()
            # Data that was added or removed since starts again at the highest priority.
            if own["priority"].shape == state["prior_priority"].shape:
                self.prior.restore(own | {"priority": state["prior_priority"]})
