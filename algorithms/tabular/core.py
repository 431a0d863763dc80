"""What the tabular learners share: a table for each agent, and the record of every step."""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..learner import Learner, Request, Setup
from .policy import TablePolicy, strides
from .settings import TabularSettings
from .table import Steps, Table


class Record:
    """Named columns whose last axis grows. Only the first `size` entries mean anything."""

    def __init__(self, columns: dict[str, Array]) -> None:
        self.columns, self.size = columns, len(columns["reward"])
        self._widen()

    def _widen(self) -> None:
        self.columns = c = {
            name: np.pad(column, [(0, 0)] * (column.ndim - 1) + [(0, self.size + 64)])
            for name, column in self.columns.items()
        }
        self.views = [
            Steps(c["state"], action, c["reward"], c["next_state"], c["terminated"])
            for action in c["action"]
        ]
        """One for each agent."""

    def append(self, **step: Any) -> int:
        if self.size == len(self.columns["reward"]):
            self._widen()
        for name, entry in step.items():
            self.columns[name][..., self.size] = entry
        self.size += 1
        return self.size - 1

    def filled(self) -> dict[str, Array]:
        return {name: column[..., : self.size] for name, column in self.columns.items()}


class Tabular(Learner):
    """Each agent sees the whole state and the same reward, and picks its own part of the action."""

    def __init__(self, settings: TabularSettings, setup: Setup) -> None:
        self.settings, self.env, self.cells = settings, setup.env, settings.cells_of(setup.env)
        self.rng, self.updates, self._progress = np.random.default_rng(setup.seed), 0, 0.0
        self.parts = settings.parts_of(setup.env)
        """For each agent, how many options each of its parts of the action has."""
        choices = np.array(setup.env.actions.choices)
        single = strides(choices)[:, None]
        self._numbering = single if len(self.parts) == 1 else np.eye(len(choices), dtype=int)
        self.tables = [self._table(prod(parts)) for parts in self.parts]
        places, whole = np.zeros((len(self.cells.counts), 0)), np.zeros(0, np.int64)
        columns = {"place": places, "next_place": places, "state": whole, "next_state": whole}
        columns |= {"action": np.zeros((len(self.parts), 0), np.int64), "reward": np.zeros(0)}
        self.record = Record(columns | {"terminated": np.zeros(0, bool)})
        self._open: dict[str, int] = {}
        """The last step of each environment that is within an episode."""
        self._given = setup.data

    def _table(self, actions: int) -> Table:
        states = self.cells.counts.prod()
        q = np.full((states, actions), self.settings.first_value(), np.float32)
        stream = self.rng.integers(2**63, size=1, dtype=np.uint64)
        return Table(q, self.rng.integers(actions, size=states), stream)

    @abstractmethod
    def learn(self, row: int, previous: int | None, ended: bool) -> None:
        """From the newest step. `previous` is the one before it in the same episode."""

    def policy(self, epsilon: float = 0.0) -> TablePolicy:
        best = np.array([table.best for table in self.tables]).T
        return TablePolicy(self.env.observations, self.env.actions, self.cells, best, epsilon)

    def request(self) -> Request:
        settings = self.settings
        epsilon = settings.epsilon * (max(1 - self._progress, 0) if settings.anneal else 1)
        return Request(self.policy(epsilon), settings.steps, version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        for fragment in (*self._given, *fragments):
            self._take(fragment)
        self.updates, self._progress, self._given = self.updates + 1, progress, ()
        return {}

    def _take(self, fragment: Fragment) -> None:
        places = self.cells.place(np.array((fragment.obs, fragment.next_obs)))
        states = self.cells.state(places)
        actions = (fragment.action.astype(np.int64) - self.env.actions.first) @ self._numbering
        for at in zip(*fragment.valid.nonzero(), strict=True):
            row = self.record.append(
                place=places[0][at],
                next_place=places[1][at],
                state=states[0][at],
                next_state=states[1][at],
                action=actions[at],
                reward=fragment.reward[at],
                terminated=fragment.terminated[at],
            )
            env = f"{fragment.source} {fragment.first_env + at[1]}"
            previous = self._open.pop(env, None)
            if not (ended := bool(fragment.terminated[at] or fragment.truncated[at])):
                self._open[env] = row
            self.learn(row, None if fragment.fresh and not at[0] else previous, ended)

    def state(self) -> dict[str, Any]:
        return {
            "tables": [table._asdict() for table in self.tables],
            "record": self.record.filled(),
            "open": dict(self._open),
            "updates": self.updates,
            "progress": self._progress,
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.tables = [Table(*(np.array(t[k]) for k in Table._fields)) for t in state["tables"]]
        self.record, self._open = Record(state["record"]), dict(state["open"])
        self.updates, self._progress = state["updates"], state["progress"]
        self._given = () if self.updates else self._given
        self.rng.bit_generator.state = state["rng"]
