"""C4.5 decision trees and M5 model trees (Quinlan, 1993 and 1992), on inputs in units of cells.

Splits lie on the edges between cells, so a counting sort finds them in linear time.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numba import njit

from ...envs.body import Array
from .table import uniform

FEATURE, EDGE, LEFT, BEGIN, END = range(5)
"""A node's columns. A leaf's feature is -1, and the right child follows the left one."""
CLASSES = 128
"""C4.5 sorts its targets into this many classes of equal width."""
MIN_GAIN = 1e-4
"""Of the gain ratio, or of the fall in deviation over the targets' range."""


class Tree(NamedTuple):
    nodes: Array
    outcomes: Array
    """The targets, ordered so that each node's lie between its `BEGIN` and `END`."""
    lines: Array
    """M5 only: each node's slopes, its intercept, and the limits of its prediction."""


@njit(cache=True)
def _sort(codes: Array, rows: Array, result: Array, tally: Array) -> None:
    low = high = codes[rows[0]]
    for row in rows:
        low, high = min(low, codes[row]), max(high, codes[row])
    for code in range(low, high + 2):
        tally[code] = 0
    for row in rows:
        tally[codes[row] + 1] += 1
    for code in range(low, high):
        tally[code + 1] += tally[code]
    for row in rows:
        result[tally[codes[row]]] = row
        tally[codes[row]] += 1


@njit(cache=True)
def _by_deviation(codes: Array, y: Array, rows: Array) -> tuple[float, int]:
    """The largest fall in standard deviation, and how many of the sorted rows go left for it."""
    count, origin, total, squares = len(rows), y[rows[0]], 0.0, 0.0
    for row in rows:
        total, squares = total + (y[row] - origin), squares + (y[row] - origin) ** 2
    whole, best, cut, part, part_squares = (
        sqrt(max(count * squares - total**2, 0)),
        0.0,
        0,
        0.0,
        0.0,
    )
    for left in range(1, count - 1):
        offset = y[rows[left - 1]] - origin
        part, part_squares = part + offset, part_squares + offset**2
        if left > 1 and codes[rows[left]] != codes[rows[left - 1]]:
            rest = (count - left) * (squares - part_squares) - (total - part) ** 2
            fall = whole - sqrt(max(left * part_squares - part**2, 0)) - sqrt(max(rest, 0))
            if fall > best:
                best, cut = fall, left
    return best / count, cut


@njit(cache=True)
def _by_entropy(
    codes: Array, y: Array, rows: Array, sides: Array, xlogx: Array
) -> tuple[float, int]:
    """The gain ratio of the cut with the most gain, and that cut. `sides` stays all zeros."""
    count, gain, best, cut = len(rows), 0.0, 1e-9, 0
    for row in rows:
        sides[1, int(y[row])] += 1
    for left in range(1, count + 1):
        kind = int(y[rows[left - 1]])
        here, there = sides[0, kind], sides[1, kind]
        gain += xlogx[here + 1] - xlogx[here] + xlogx[there - 1] - xlogx[there]
        sides[0, kind], sides[1, kind] = here + 1, there - 1
        if left < count and codes[rows[left]] != codes[rows[left - 1]]:
            information = gain + xlogx[count] - xlogx[left] - xlogx[count - left]
            if information > best:
                best, cut = information, left
    for row in rows:
        sides[0, int(y[row])] = 0
    return (best / (xlogx[count] - xlogx[cut] - xlogx[count - cut]) if cut else 0.0), cut


@njit(cache=True)
def _split(
    codes: Array, bins: int, y: Array, order: Array, linear: bool, withheld: float, random: Array
) -> Array:
    """Grow the nodes, and sort `order` to match. `codes` is `[feature, row]`."""
    count, features = len(order), len(codes)
    nodes, used = np.zeros((2 * count, 5), np.int64), 1
    trial, tally = np.zeros(count, np.int64), np.zeros(bins + 1, np.int64)
    sides, xlogx = np.zeros((2, CLASSES), np.int64), np.zeros(count + 1)
    for i in range(1, count + 1):
        xlogx[i] = i * log(i)
    nodes[0, END], node = count, 0
    while node < used:
        begin, end = nodes[node, BEGIN], nodes[node, END]
        rows, ranked, mixed = order[begin:end], trial[begin:end], False
        for row in rows:
            mixed |= y[row] != y[rows[0]]
        best, feature, cut = -np.inf, -1, 0
        for f in range(features if mixed else 0):
            _sort(codes[f], rows, ranked, tally)
            if linear:
                gain, left = _by_deviation(codes[f], y, ranked)
            else:
                gain, left = _by_entropy(codes[f], y, ranked, sides, xlogx)
            # Gains are at most 1, so a withheld feature is used only where no other splits.
            rank = gain - (2 if uniform(random) < withheld else 0)
            if gain > MIN_GAIN and rank > best:
                best, feature, cut = rank, f, left
        nodes[node, FEATURE] = feature
        if feature >= 0:
            _sort(codes[feature], rows, ranked, tally)
            for i in range(end - begin):
                rows[i] = ranked[i]
            nodes[node, EDGE] = (codes[feature, rows[cut - 1]] + codes[feature, rows[cut]] + 1) // 2
            nodes[node, LEFT] = used
            nodes[used, BEGIN], nodes[used, END] = begin, begin + cut
            nodes[used + 1, BEGIN], nodes[used + 1, END] = begin + cut, end
            used += 2
        node += 1
    return nodes[:used]


@njit(cache=True)
def _regress(moments: Array, tested: Array, work: Array, line: Array) -> None:
    """Least squares on the `tested` features, from the moments of [x, 1, y], by Gauss-Jordan."""
    size = len(tested)
    for i in range(size):
        for j in range(size + 1):
            work[i, j] = moments[i, j]
    for pivot in range(size - 1, -1, -1):
        # A feature that the others determine is left out.
        usable = tested[pivot] and work[pivot, pivot] > 1e-9 * moments[pivot, pivot]
        scale = 1 / work[pivot, pivot] if usable else 0.0
        for j in range(size + 1):
            work[pivot, j] *= scale
        for i in range(size):
            factor = work[i, pivot] if i != pivot else 0.0
            for j in range(size + 1):
                work[i, j] -= factor * work[pivot, j]
    for i in range(size):
        line[i] = work[i, size]


@njit(cache=True)
def _prune(nodes: Array, data: Array) -> Array:
    """Fit each node's line to its rows of [x, 1, y]. Where that is no worse, it becomes a leaf."""
    size = data.shape[1] - 1
    moments, work = np.zeros((len(nodes), size, size + 1)), np.zeros((size, size + 1))
    tested, errors = np.zeros((len(nodes), size), np.int64), np.zeros(len(nodes))
    lines = np.zeros((len(nodes), size + 2))
    for node in range(len(nodes) - 1, -1, -1):
        begin, end, left = nodes[node, BEGIN], nodes[node, END], nodes[node, LEFT]
        leaf, count, terms = nodes[node, FEATURE] < 0, end - begin, 0
        for i in range(size):
            below = not leaf and tested[left, i] + tested[left + 1, i] > 0
            tested[node, i] = below or i == nodes[node, FEATURE] or i == size - 1
            terms += tested[node, i]
            for j in range(size + 1):
                if leaf:
                    for row in range(begin, end):
                        moments[node, i, j] += data[row, i] * data[row, j]
                else:
                    moments[node, i, j] = moments[left, i, j] + moments[left + 1, i, j]
        _regress(moments[node], tested[node], work, lines[node])
        error = 0.0
        for row in range(begin, end):
            miss = data[row, size]
            for i in range(size):
                miss -= lines[node, i] * data[row, i]
            error += abs(miss)
        errors[node] = error * (count + terms) / (count - terms) if count > terms else np.inf
        if not leaf and errors[node] > errors[left] + errors[left + 1] + 1e-9:
            errors[node] = errors[left] + errors[left + 1]
        else:
            nodes[node, FEATURE] = -1
    return lines


def grow(x: Array, y: Array, linear: bool, withheld: float, random: Array) -> Tree:
    """An M5 tree if `linear`, else a C4.5 tree. Each split ignores a share of the features."""
    codes, order = np.ascontiguousarray(x.T, np.int64), np.arange(len(y))
    unit = (y - y.min()) / (np.ptp(y) or 1)
    target = unit if linear else np.rint(unit * (CLASSES - 1))
    nodes = _split(codes, int(codes.max()) + 1, target, order, linear, withheld, random)
    if not linear:
        return Tree(nodes, y[order], np.zeros((0, x.shape[1] + 3)))
    lines = _prune(nodes, np.column_stack((x, np.ones(len(y)), y))[order])
    lines[:, -2:] = y.min(), y.max()
    return Tree(nodes, y[:0], lines)


def merged(trees: list[Tree]) -> tuple[Tree, Array]:
    """Several trees in one set of arrays, and their roots."""
    roots, begins = (np.cumsum([0, *(len(tree[i]) for tree in trees[:-1])]) for i in (0, 1))
    shifted = [
        tree._replace(nodes=tree.nodes + np.array([0, 0, root, begin, begin]))
        for tree, root, begin in zip(trees, roots, begins, strict=True)
    ]
    return Tree(*map(np.concatenate, zip(*shifted, strict=True))), roots


@njit(cache=True, inline="always")
def predict(tree: Tree, node: int, x: Array, random: Array) -> float:
    """From the root `node`: an M5 leaf's line, or a random one of a C4.5 leaf's targets."""
    nodes, lines, size = tree.nodes, tree.lines, len(x)
    while nodes[node, FEATURE] >= 0:
        node = nodes[node, LEFT] + (x[nodes[node, FEATURE]] >= nodes[node, EDGE])
    if len(lines):
        y = lines[node, size]
        for i in range(size):
            y += lines[node, i] * x[i]
        y = min(max(y, lines[node, size + 1]), lines[node, size + 2])
    else:
        count = nodes[node, END] - nodes[node, BEGIN]
        y = tree.outcomes[nodes[node, BEGIN] + int(uniform(random) * count)]
    return float(y)
