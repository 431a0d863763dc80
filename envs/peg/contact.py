"""Contact forces with Coulomb friction, by projected Gauss-Seidel on the contacts that matter."""

import math

from numba import njit

from ..body import Array
from .geometry import APART, GAP, NORMAL, POINT, SLOTS

GIVE = 5e-9
"""How far a contact yields, in m/N: about that of a small patch of steel."""
SWEEPS = 300


@njit(cache=True)
def _prepare(contact: Array, mobility: Array, rows: Array) -> None:
    """Fill `[3, 7]`: the wrench of a unit force along the normal and two tangents, and a step."""
    x, y, z = contact[NORMAL], contact[NORMAL + 1], contact[NORMAL + 2]
    # The normal never points down, so this basis (Duff et al., 2017) has no singular case.
    a = -1 / (1 + z)
    rows[0, 0], rows[0, 1], rows[0, 2] = x, y, z
    rows[1, 0], rows[1, 1], rows[1, 2] = 1 + a * x * x, a * x * y, -x
    rows[2, 0], rows[2, 1], rows[2, 2] = a * x * y, 1 + a * y * y, -y
    for r in range(3):
        total = GIVE
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            rows[r, 3 + i] = contact[POINT + j] * rows[r, k] - contact[POINT + k] * rows[r, j]
            total += mobility[i] * rows[r, i] ** 2 + mobility[3 + i] * rows[r, 3 + i] ** 2
        rows[r, 6] = total
    # One step for both tangents keeps friction opposite to the slip.
    rows[1, 6] = rows[2, 6] = max(rows[1, 6], rows[2, 6])


@njit(cache=True)
def _worst(contacts: Array, move: Array, active: Array, count: int, settled: float) -> int:
    """The idle contact that `move` would push in furthest, or -1."""
    found, least = -1, -settled
    for slot in range(SLOTS):
        gap = contacts[slot, GAP]
        if gap == APART:
            continue
        x, y, z = contacts[slot, POINT], contacts[slot, POINT + 1], contacts[slot, POINT + 2]
        gap += contacts[slot, NORMAL] * (move[0] + move[4] * z - move[5] * y)
        gap += contacts[slot, NORMAL + 1] * (move[1] + move[5] * x - move[3] * z)
        gap += contacts[slot, NORMAL + 2] * (move[2] + move[3] * y - move[4] * x)
        if gap < least:
            idle = True
            for i in range(count):
                idle &= active[i] != slot
            if idle:
                found, least = slot, gap
    return found


@njit(cache=True, inline="always")
def _along(rows: Array, c: int, r: int, move: Array) -> float:
    total = 0.0
    for i in range(6):
        total += rows[c, r, i] * move[i]
    return total


@njit(cache=True)
def resolve(
    contacts: Array,
    mobility: Array,
    friction: float,
    settled: float,
    move: Array,
    forces: Array,
    rows: Array,
    active: Array,
) -> bool:
    """Turn the free `move` into one that the contacts allow, and return whether any touches.

    A wrench adds `mobility` times itself to the move. Sweeps end when none shifts a contact by
    more than `settled` metres. `forces` holds each slot's normal and tangential forces: a first
    guess, then the answer. `rows` and `active` are room to work in.
    """
    count = 0
    for slot in range(SLOTS):
        if forces[slot, 0] > 0 and contacts[slot, GAP] < APART:
            _prepare(contacts[slot], mobility, rows[count])
            for r in range(3):
                for i in range(6):
                    move[i] += mobility[i] * rows[count, r, i] * forces[slot, r]
            active[count], count = slot, count + 1
        else:
            forces[slot, 0] = forces[slot, 1] = forces[slot, 2] = 0.0
    for sweep in range(SWEEPS):
        change = 0.0
        for c in range(count):
            slot = active[c]
            gap = contacts[slot, GAP] + _along(rows, c, 0, move) + GIVE * forces[slot, 0]
            push = max(-gap / rows[c, 0, 6], -forces[slot, 0])
            if push == 0 and forces[slot, 0] == 0:
                continue
            forces[slot, 0] += push
            for i in range(6):
                move[i] += mobility[i] * rows[c, 0, i] * push
            a = forces[slot, 1] - _along(rows, c, 1, move) / rows[c, 1, 6]
            b = forces[slot, 2] - _along(rows, c, 2, move) / rows[c, 2, 6]
            size, most = math.sqrt(a * a + b * b), friction * forces[slot, 0]
            if size > most:
                a, b = a * most / size, b * most / size
            da, db = a - forces[slot, 1], b - forces[slot, 2]
            forces[slot, 1], forces[slot, 2] = a, b
            for i in range(6):
                move[i] += mobility[i] * (rows[c, 1, i] * da + rows[c, 2, i] * db)
            change = max(change, abs(push) * rows[c, 0, 6], (abs(da) + abs(db)) * rows[c, 1, 6])
        if change < settled or sweep % 4 == 3:
            slot = _worst(contacts, move, active, count, settled)
            if slot >= 0:
                _prepare(contacts[slot], mobility, rows[count])
                active[count], count = slot, count + 1
            elif change < settled:
                break
    return count > 0
