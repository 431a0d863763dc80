"""The policy of every tabular agent: look up the observation's cell."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout, ObservationLayout
from ...tracking.errors import TrainingError
from ..ops import Ops, one_hot
from ..stored import Extras, StoredPolicy


def strides(counts: Array) -> Array:
    """The place values of digits that run to `counts`."""
    return np.asarray(counts.prod() // counts.cumprod())


@dataclass(frozen=True)
class Cells:
    """A place is `obs @ matrix + offset`, in units of cells. It leaves out values of one cell."""

    matrix: Array
    offset: Array
    counts: Array
    one_hot: bool

    @cached_property
    def _limits_and_strides(self) -> tuple[Array, Array]:
        return self.counts * (1 - 1e-9), strides(self.counts)

    def place(self, obs: Array) -> Array:
        if self.one_hot and not (np.count_nonzero(obs, axis=-1) == obs.sum(axis=-1)).all():
            raise TrainingError("algorithm.one_hot: the observation is not a Discrete space")
        place = np.maximum(obs @ self.matrix + self.offset, 0)
        return np.asarray(np.minimum(place, self._limits_and_strides[0]))

    def state(self, place: Array) -> Array:
        return np.asarray(place.astype(np.int64) @ self._limits_and_strides[1])


@dataclass(frozen=True)
class TablePolicy(StoredPolicy):
    kind = "table"

    observations: ObservationLayout
    actions: ActionLayout
    cells: Cells
    best: Array
    """`[state, agent]`. A single agent numbers all combinations of the action's parts."""
    epsilon: float = 0.0
    """How often each agent acts at random."""

    def _decode(self, chosen: Array) -> Array:
        choices = self.actions.choices
        if chosen.shape[1] < len(choices):
            chosen = np.array(np.unravel_index(chosen[:, 0], choices)).T
        return np.add(chosen, self.actions.first, dtype=np.float32)

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        chosen = self.best[self.cells.state(self.cells.place(obs))]
        if self.epsilon and rng and (astray := rng.random(chosen.shape) < self.epsilon).any():
            choices = self.actions.choices
            counts = choices if chosen.shape[1] > 1 else prod(choices)
            chosen = np.where(astray, rng.integers(counts, size=chosen.shape), chosen)
        return self._decode(chosen), state, {}

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        cells, scores = self.cells, []
        place = ops.linear(obs, ops.constant(cells.matrix), ops.constant(cells.offset))
        for i, count in enumerate(cells.counts):
            # A place on an edge belongs to the upper cell, as in `Cells.state`.
            centres = ops.constant(np.arange(count) + 0.5 - 1e-4)
            gap = ops.clip(place[:, i : i + 1], 0.0, float(count)) - centres
            scores.append(ops.argmax(gap * gap * -1.0))
        digits = ops.constant(strides(cells.counts)[:, None])
        index = ops.linear(ops.concat(scores), digits, ops.constant(np.zeros(1)))
        chosen = one_hot(ops, index, np.arange(len(self.best)))
        zeros = ops.constant(np.zeros(self.actions.size))
        return ops.linear(chosen, ops.constant(self._decode(self.best)), zeros), state
