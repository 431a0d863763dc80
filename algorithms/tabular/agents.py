"""The agents that back up the steps themselves: Q-learning, SARSA, Dyna and R-max."""

from typing import Any

import numpy as np

from ..learner import Setup
from .core import Tabular
from .settings import DifferenceSettings, RmaxSettings
from .table import back_up, iterate_values


class QLearning(Tabular):
    """With replays, this is Dyna."""

    settings: DifferenceSettings

    def learn(self, row: int, previous: int | None, ended: bool) -> None:
        settings, replays = self.settings, getattr(self.settings, "replays", 0)
        for table, steps in zip(self.tables, self.record.views, strict=True):
            back_up(table, steps, row, -1, replays, settings.gamma, settings.lr)


class Sarsa(Tabular):
    """A step is backed up once the next action is known. After a time limit, that is the best."""

    settings: DifferenceSettings

    def learn(self, row: int, previous: int | None, ended: bool) -> None:
        gamma, lr = self.settings.gamma, self.settings.lr
        for table, steps in zip(self.tables, self.record.views, strict=True):
            if previous is not None and steps.next_state[previous] == steps.state[row]:
                back_up(table, steps, previous, int(steps.action[row]), 0, gamma, lr)
            if ended:
                back_up(table, steps, row, -1, 0, gamma, lr)


class Rmax(Tabular):
    """A pair keeps the highest possible value until it is known. Its first visits are its model."""

    settings: RmaxSettings

    def __init__(self, settings: RmaxSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._visits = [np.zeros(table.q.shape, np.int32) for table in self.tables]
        self._known = [np.zeros((0, settings.known), np.int64) for _ in self.tables]

    def learn(self, row: int, previous: int | None, ended: bool) -> None:
        for agent, steps in enumerate(self.record.views):
            state, action = steps.state[row], steps.action[row]
            self._visits[agent][state, action] += 1
            if self._visits[agent][state, action] == self.settings.known:
                same = (steps.state[: row + 1] == state) & (steps.action[: row + 1] == action)
                self._known[agent] = np.vstack((self._known[agent], np.flatnonzero(same)))
                iterate_values(self.tables[agent], steps, self._known[agent], self.settings.gamma)

    def state(self) -> dict[str, Any]:
        return super().state() | {"visits": self._visits, "known": self._known}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._visits, self._known = (list(map(np.array, state[k])) for k in ("visits", "known"))
