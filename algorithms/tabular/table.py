"""The tabular core: action values that keep track of their maxima, and the backups on them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ...envs.body import Array
from ...envs.kernel_cache import drop_stale

CONVERGED = 1e-5
MAX_SWEEPS = 10_000


class Table(NamedTuple):
    q: Array
    """`[state, action]`."""
    best: Array
    """Each state's greedy action, with ties broken at random."""
    random: Array
    """The state of its random stream, which a checkpoint can hold."""


class Steps(NamedTuple):
    """Transitions as one agent sees them."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array


@njit(cache=True)
def uniform(random: Array) -> float:
    """The next number in [0, 1) from a SplitMix64 stream."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    z = random[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@njit(cache=True, fastmath=True)
def highest(values: Array, random: Array) -> int:
    """The position of a maximum: the first one after a random place."""
    top = values[0]
    for i in range(len(values)):
        top = values[i] if values[i] > top else top
    begin = int(uniform(random) * len(values))
    for i in range(begin, len(values)):
        if values[i] == top:
            return i
    for i in range(begin):
        if values[i] == top:
            return i
    return begin


@njit(cache=True, inline="always")
def value(table: Table, state: int) -> float:
    return float(table.q[state, table.best[state]])


@njit(cache=True, inline="always")
def move(table: Table, state: int, action: int, target: float, rate: float) -> None:
    """Move one value towards `target`. Only a fall of the best one needs a search."""
    q, top = table.q, value(table, state)
    q[state, action] += rate * (target - q[state, action])
    if q[state, action] > top:
        table.best[state] = action
    elif action == table.best[state] and q[state, action] < top:
        table.best[state] = highest(q[state], table.random)


@njit(cache=True, inline="always")
def _target(table: Table, steps: Steps, row: int, gamma: float, then: int) -> float:
    if steps.terminated[row]:
        return float(steps.reward[row])
    reached = steps.next_state[row]
    ahead = value(table, reached) if then < 0 else float(table.q[reached, then])
    return float(steps.reward[row] + gamma * ahead)


@njit(cache=True)
def back_up(
    table: Table, steps: Steps, row: int, then: int, replays: int, gamma: float, rate: float
) -> None:
    """Learn from one step, and then from `replays` random ones up to it.

    Its target is the value of the next action `then`, or of the best one if that is negative.
    """
    known = row + 1
    for _ in range(replays + 1):
        target = _target(table, steps, row, gamma, then)
        move(table, steps.state[row], steps.action[row], target, rate)
        row, then = int(uniform(table.random) * known), -1


@njit(cache=True)
def iterate_values(table: Table, steps: Steps, pairs: Array, gamma: float) -> None:
    """Value iteration, after the last of `pairs` was added to a solved model.

    Each row of `pairs` lists the steps that are one state and action's equally likely outcomes.
    """
    first = len(pairs) - 1
    for _ in range(MAX_SWEEPS):
        change = 0.0
        for pair in range(len(pairs) - 1, first - 1, -1):
            total = 0.0
            for outcome in range(pairs.shape[1]):
                total += _target(table, steps, pairs[pair, outcome], gamma, -1)
            state, action = steps.state[pairs[pair, 0]], steps.action[pairs[pair, 0]]
            before = value(table, state)
            move(table, state, action, total / pairs.shape[1], 1.0)
            change = max(change, abs(value(table, state) - before) / (1 + abs(before)))
        if change < CONVERGED:
            return
        first = 0


drop_stale(uniform)
