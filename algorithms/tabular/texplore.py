"""The agents that learn trees and plan with UCT: TEXPLORE, and the continuous variants."""

from typing import Any

import numpy as np

from ...envs.body import Array
from ..learner import Setup
from .core import Tabular
from .settings import PlanningSettings
from .trees import Tree, grow, merged
from .uct import Counts, Model, search

SAMPLE_SHARE, WITHHELD_FEATURES = 0.55, 0.2
"""What makes the trees of a forest differ. A lone tree sees everything."""


class TreeAgent(Tabular):
    """After each step it plans from where that led, so acting is only a look-up."""

    settings: PlanningSettings

    def __init__(self, settings: PlanningSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._counts = [
            Counts(np.zeros(len(table.q)), np.zeros(table.q.shape, np.float32))
            for table in self.tables
        ]
        self._options = [np.array(list(np.ndindex(parts)), float) for parts in self.parts]
        self._models: list[Model] = []
        self._fitted = self._start = 0
        """The steps that the models know, and the first step of the latest episode."""
        self._reward_range = 0.0

    def _seen(self, place: Array) -> Array:
        return np.array(place) if self.settings.continuous else np.floor(place)

    def _model(self, agent: int, trees: Tree, roots: Array) -> Model:
        return Model(trees, roots, self.cells.counts, self._options[agent], self.settings.relative)

    def _fit(self, agent: int) -> Model:
        settings, steps, trees = self.settings, self.record.filled(), []
        place, reached = self._seen(steps["place"]), self._seen(steps["next_place"])
        x = np.hstack((place.T, self._options[agent][steps["action"][agent]]))
        change = reached - place if settings.relative else reached
        share, withheld = (SAMPLE_SHARE, WITHHELD_FEATURES) if settings.trees > 1 else (1.0, 0.0)
        ended, every = steps["terminated"], np.ones(len(x), bool)
        # Drawn apart from the ending, a goal's reward could be earned again and again.
        rewards = [(steps["reward"], kind if kind.any() else every) for kind in (~ended, ended)]
        for y, among in (*((y, every) for y in (*change, ended.astype(float))), *rewards):
            for _ in range(settings.trees):
                draws = np.where(among, self.rng.random(len(y)), 2)
                rows = np.flatnonzero(draws <= max(share, draws.min()))
                random = self.tables[agent].random
                trees.append(grow(x[rows], y[rows], settings.continuous, withheld, random))
        forest, roots = merged(trees)
        self._counts[agent].cap()
        return self._model(agent, forest, roots.reshape(-1, settings.trees))

    def learn(self, row: int, previous: int | None, ended: bool) -> None:
        s, columns = self.settings, self.record.columns
        if self.record.size > self._fitted * (1 + s.refit):
            self._models = [self._fit(agent) for agent in range(len(self.tables))]
            self._fitted = self.record.size
            self._reward_range = float(np.ptp(columns["reward"][: self._fitted])) or 1.0
        if previous is None:
            self._start = row
        place = columns["place"][:, self._start] if ended else columns["next_place"][:, row]
        place, bonus = self._seen(place), s.exploration * self._reward_range / (1 - s.gamma)
        for table, counts, model in zip(self.tables, self._counts, self._models, strict=True):
            search(table, counts, model, place, s.rollouts, s.depth, bonus, s.gamma, s.trace)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "counts": self._counts,
            "models": [(model.trees, model.roots) for model in self._models],
            "marks": (self._fitted, self._start, self._reward_range),
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._counts = [Counts(*map(np.array, counts)) for counts in state["counts"]]
        self._models = [
            self._model(agent, Tree(*map(np.array, trees)), np.array(roots))
            for agent, (trees, roots) in enumerate(state["models"])
        ]
        self._fitted, self._start, self._reward_range = state["marks"]
