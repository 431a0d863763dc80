"""The planner: UCT(λ) (Kocsis and Szepesvári, 2006; Hester and Stone, 2013) on a tree model."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numba import njit

from ...envs.body import Array
from .table import Table, highest, move, uniform, value
from .trees import Tree, predict

TRUSTED_TRIES = 10
"""A new model caps each action's count here, so that its values can move again."""
INSIDE = 1 - 1e-9


class Model(NamedTuple):
    """From a place on the grid and an action: each coordinate's change, and the ending.

    The last two outputs are the reward if the episode goes on, and the reward if it ends.
    """

    trees: Tree
    roots: Array
    """`[output, tree]`. Drawing one tree for each prediction samples the forest's average."""
    cells: Array
    options: Array
    """`[action, part]`: the model's inputs for each action."""
    relative: bool


class Counts(NamedTuple):
    """They last from one search to the next, as do the values."""

    visits: Array
    tries: Array

    def cap(self) -> None:
        seen = np.flatnonzero(self.visits)
        self.tries[seen] = capped = np.minimum(self.tries[seen], TRUSTED_TRIES)
        self.visits[seen] = capped.sum(axis=1)


@njit(cache=True, fastmath=True, error_model="numpy")
def _bounds(q: Array, tries: Array, bonus: np.float32, result: Array) -> None:
    for action in range(len(q)):
        result[action] = q[action] + bonus / np.sqrt(tries[action] + np.float32(1))


@njit(cache=True)
def search(
    table: Table,
    counts: Counts,
    model: Model,
    start: Array,
    rollouts: int,
    depth: int,
    exploration: float,
    gamma: float,
    trace: float,
) -> None:
    """Improve the table by rollouts from `start`, a place in units of cells."""
    (visits, tries), (trees, roots, cells, options, relative) = counts, model
    size, random = len(cells), table.random
    x, outcome = np.zeros(size + options.shape[1]), np.zeros(size + 2)
    path, rewards = np.zeros((depth + 1, 2), np.int64), np.zeros(depth)
    bounds = np.zeros(len(options), np.float32)
    for _ in range(rollouts):
        for i in range(size):
            outcome[i] = start[i]
        step, ended = 0, False
        while True:
            state = 0
            for i in range(size):
                x[i] = min(max(outcome[i], 0.0), cells[i] * INSIDE)
                state = state * cells[i] + int(x[i])
            if ended or step == depth:
                break
            bonus = np.float32(exploration * sqrt(log(visits[state] + 1.0)))
            _bounds(table.q[state], tries[state], bonus, bounds)
            action = highest(bounds, random)
            visits[state] += 1
            tries[state, action] += 1
            for i in range(options.shape[1]):
                x[size + i] = options[action, i]
            for i in range(size + 2):
                root = roots[i + ended, int(uniform(random) * roots.shape[1])]
                outcome[i] = predict(trees, root, x, random)
                if relative and i < size:
                    outcome[i] += x[i]
                ended |= i == size and uniform(random) < outcome[i]
            path[step, 0], path[step, 1], rewards[step] = state, action, outcome[size + 1]
            step += 1
        ahead = 0.0 if ended else value(table, state)
        for back in range(step - 1, -1, -1):
            state, action, sample = path[back, 0], path[back, 1], rewards[back] + gamma * ahead
            move(table, state, action, sample, 10 / (tries[state, action] + 9.0))
            ahead = trace * sample + (1 - trace) * value(table, state)
