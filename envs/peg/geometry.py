"""Where a peg can touch its hole, from the exact shapes: there is no mesh and no margin.

All is in the hole's frame. A point lies in the plate if it is below the top (z < 0) and outside
the opening (s > 0), so its gap is max(z, -s). Only the peg's bottom edge and its side lines can
touch first. Along them the gap is least on the top face, on a wall, or where z = -s: edge on edge.
"""

import math

import numpy as np
from numba import njit

from ..body import Array
from .wrist import RADIUS

Vector = tuple[float, float, float]

KNOTS = 12
"""Evenly spaced points on a round peg's edge. Three more follow the likeliest contacts."""
SLOTS = 52
"""Each possible contact keeps its row, so that its force carries over to the next substep."""
GAP, NORMAL, POINT, COLUMNS = 0, 1, 4, 7
APART = 1.0
"""The gap in a row without a contact."""
DEEP = 1e-4
"""A point this far below the top cannot leave the hole within one substep."""


@njit(cache=True)
def _put(contacts: Array, slot: int, gap: float, normal: Vector, point: Vector) -> None:
    scale = 1 / math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
    contacts[slot, GAP] = gap * scale
    for axis in range(3):
        contacts[slot, NORMAL + axis] = normal[axis] * scale
        contacts[slot, POINT + axis] = point[axis]


@njit(cache=True)
def _place(frame: Array, a: float, b: float, origin: float = 1.0) -> Vector:
    """A point of the peg's bottom face or, with `origin` 0, a direction in it."""
    return (
        a * frame[0, 0] + b * frame[0, 1] + origin * frame[0, 3],
        a * frame[1, 0] + b * frame[1, 1] + origin * frame[1, 3],
        a * frame[2, 0] + b * frame[2, 1] + origin * frame[2, 3],
    )


@njit(cache=True)
def _at_mouth(frame: Array, p: Vector) -> Vector:
    """Where the line along the peg through `p` passes the top face."""
    length = p[2] / frame[2, 2]
    return p[0] - length * frame[0, 2], p[1] - length * frame[1, 2], 0.0


@njit(cache=True)
def _side(
    contacts: Array, slot: int, frame: Array, p: Vector, nx: float, ny: float, gap: float
) -> None:
    """The hole's edge, whose wall lies towards `n`, against a side line that leans on it."""
    lean = (nx * frame[0, 2] + ny * frame[1, 2]) / frame[2, 2]
    if lean > 0:
        _put(contacts, slot, gap, (-nx, -ny, lean), p)


@njit(cache=True)
def _edges(
    contacts: Array, slot: int, p: Vector, tangent: Vector, nx: float, ny: float, s: float
) -> None:
    """The peg's edge across the hole's. `tangent` leads from the opening onto the plate."""
    up, inward = max(nx * tangent[0] + ny * tangent[1], 1e-15), max(tangent[2], 0.0)
    _put(contacts, slot, up * p[2] - inward * s, (-inward * nx, -inward * ny, up), p)


@njit(cache=True)
def _bearing(frame: Array, x: float, y: float) -> float:
    """The angle around the peg that points along (x, y)."""
    angle = math.atan2(x * frame[0, 1] + y * frame[1, 1], x * frame[0, 0] + y * frame[1, 0])
    return angle % math.tau


@njit(cache=True)
def round_contacts(frame: Array, half: float, contacts: Array, knots: Array) -> tuple[float, float]:
    """Fill `contacts`. Return the least gap, and how far the peg overlaps the plate in plan.

    `frame` holds the peg's axes and its tip as columns. `half` is the hole's radius.
    """
    count, mouth = KNOTS + 3, _at_mouth(frame, _place(frame, 0.0, 0.0))
    for i in range(count):
        angle = i * math.tau / KNOTS
        if i == KNOTS:
            angle = _bearing(frame, frame[0, 3], frame[1, 3])
        elif i == KNOTS + 1:
            angle = _bearing(frame, frame[0, 2], frame[1, 2])
        elif i == KNOTS + 2:
            angle = _bearing(frame, mouth[0], mouth[1])
        j = i
        while j and knots[j - 1, 0] > angle:
            knots[j, 0], knots[j, 1] = knots[j - 1, 0], knots[j - 1, 1]
            j -= 1
        knots[j, 0], knots[j, 1] = angle, i
    for i in range(count):
        p = _place(frame, RADIUS * math.cos(knots[i, 0]), RADIUS * math.sin(knots[i, 0]))
        knots[i, 2], knots[i, 3], knots[i, 4] = p
        knots[i, 5] = math.sqrt(p[0] ** 2 + p[1] ** 2) - half
    least, overlap, crossings = APART, -APART, 0
    for i in range(count):
        p, s, slot = (knots[i, 2], knots[i, 3], knots[i, 4]), knots[i, 5], int(knots[i, 1])
        after, above = (i + 1) % count, p[2] + s > 0
        least, overlap = min(least, max(p[2], -s)), max(overlap, s)
        if above and s > 0:
            _put(contacts, slot, p[2], (0.0, 0.0, 1.0), p)
        elif not above and p[2] < 0:
            # A shallow point that is not the nearest to the wall will be lifted over it.
            walled = p[2] < -DEEP or s >= max(knots[i - 1 if i else count - 1, 5], knots[after, 5])
            if walled:
                _put(contacts, count + slot, -s, (-p[0] / (s + half), -p[1] / (s + half), 0.0), p)
            top = _at_mouth(frame, p)
            reach = math.sqrt(top[0] ** 2 + top[1] ** 2)
            least = min(least, half - reach)
            if walled or slot == KNOTS + 2:
                nx, ny = top[0] / reach, top[1] / reach
                _side(contacts, 2 * count + slot, frame, top, nx, ny, half - reach)
        first, last = p[2] + s, knots[after, 4] + knots[after, 5]
        if above != (last > 0) and crossings < 4:
            low, high = knots[i, 0], knots[after, 0] + (0.0 if after else math.tau)
            cos = sin = 0.0
            for _ in range(4):
                angle = low + (high - low) * first / (first - last)
                cos, sin = math.cos(angle), math.sin(angle)
                p = _place(frame, RADIUS * cos, RADIUS * sin)
                s = math.sqrt(p[0] ** 2 + p[1] ** 2) - half
                if abs(p[2] + s) < 1e-8:
                    break
                if (p[2] + s > 0) == above:
                    low, first = angle, p[2] + s
                else:
                    high, last = angle, p[2] + s
            tangent = _place(frame, sin, -cos, 0.0) if above else _place(frame, -sin, cos, 0.0)
            slot = 3 * count + 2 * (crossings // 2) + int(above)
            _edges(contacts, slot, p, tangent, p[0] / (s + half), p[1] / (s + half), s)
            least, crossings = min(least, max(p[2], -s)), crossings + 1
    return least, overlap


_SIGNS = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
_WALLS = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])


@njit(cache=True)
def square_contacts(frame: Array, half: float, contacts: Array) -> tuple[float, float]:
    """As `round_contacts`. The plate is four overlapping blocks, each behind one wall."""
    least, overlap = APART, -APART
    for corner in range(4):
        after = (corner + 1) % 4
        p = _place(frame, RADIUS * _SIGNS[corner, 0], RADIUS * _SIGNS[corner, 1])
        q = _place(frame, RADIUS * _SIGNS[after, 0], RADIUS * _SIGNS[after, 1])
        top = _at_mouth(frame, p)
        for wall in range(4):
            nx, ny, slot = _WALLS[wall, 0], _WALLS[wall, 1], 4 * corner + wall
            s, next_s = nx * p[0] + ny * p[1] - half, nx * q[0] + ny * q[1] - half
            first, last = p[2] + s, q[2] + next_s
            least, overlap = min(least, max(p[2], -s)), max(overlap, s)
            if first > 0 and s > 0:
                _put(contacts, 48 + corner, p[2], (0.0, 0.0, 1.0), p)
            elif first <= 0 and p[2] < 0 and s > -RADIUS:
                gap = half - nx * top[0] - ny * top[1]
                _put(contacts, slot, -s, (-nx, -ny, 0.0), p)
                _side(contacts, 16 + slot, frame, top, nx, ny, gap)
                least = min(least, gap)
            if (first > 0) != (last > 0):
                share, sign = first / (first - last), 1.0 if last > 0 else -1.0
                dx, dy, dz = q[0] - p[0], q[1] - p[1], q[2] - p[2]
                at = (p[0] + share * dx, p[1] + share * dy, p[2] + share * dz)
                _edges(contacts, 32 + slot, at, (sign * dx, sign * dy, sign * dz), nx, ny, -at[2])
                least = min(least, at[2])
    return least, overlap
