"""One control period of a peg on an admittance-controlled wrist, in substeps that adapt."""

import math

import numpy as np
from numba import njit

from ..body import Array
from ..kernel_cache import drop_stale
from .contact import resolve
from .geometry import (
    APART,
    COLUMNS,
    GAP,
    KNOTS,
    NORMAL,
    POINT,
    SLOTS,
    round_contacts,
    square_contacts,
)
from .wrist import RADIUS, SENSOR_LAG

LONGEST, SHORTEST = 0.025, 2e-4
"""Substeps, in seconds."""


@njit(cache=True)
def rotation(pose: Array, matrix: Array) -> None:
    """Rodrigues's formula as a series, which is exact to 1e-10 at the wrist's small angles."""
    x, y, z = pose[3], pose[4], pose[5]
    square = x * x + y * y + z * z
    a = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    b = 0.5 - square / 24 * (1 - square / 30 * (1 - square / 56))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        matrix[i, i] = 1 + b * (pose[3 + i] ** 2 - square)
        matrix[i, j] = b * pose[3 + i] * pose[3 + j] - a * pose[3 + k]
        matrix[j, i] = b * pose[3 + i] * pose[3 + j] + a * pose[3 + k]


@njit(cache=True)
def locate(pose: Array, hole: Array, frames: Array, found: Array) -> None:
    """From the hole's axes in `frames[0]`, put the peg in `frames[2]`, and empty `found`."""
    axes, peg, frame = frames[0], frames[1], frames[2]
    rotation(pose, peg)
    for i in range(3):
        peg[i, 3] = pose[i] - hole[i]
    for i in range(3):
        for j in range(4):
            frame[i, j] = axes[0, i] * peg[0, j] + axes[1, i] * peg[1, j] + axes[2, i] * peg[2, j]
    for slot in range(SLOTS):
        found[slot, GAP] = APART


@njit(cache=True)
def _detect(
    pose: Array, hole: Array, square: bool, half: float, frames: Array, knots: Array, found: Array
) -> tuple[float, float]:
    """Fill `found` in the task's axes, with points relative to the peg's tip.

    `frames[0]` holds the hole's axes.
    """
    axes, peg, frame = frames[0], frames[1], frames[2]
    locate(pose, hole, frames, found)
    if square:
        result = square_contacts(frame, half, found)
    else:
        result = round_contacts(frame, half, found, knots)
    for slot in range(SLOTS):
        if found[slot, GAP] < APART:
            for start in (NORMAL, POINT):
                x, y, z = found[slot, start], found[slot, start + 1], found[slot, start + 2]
                for i in range(3):
                    found[slot, start + i] = axes[i, 0] * x + axes[i, 1] * y + axes[i, 2] * z
            for i in range(3):
                found[slot, POINT + i] -= peg[i, 3]
    return result


@njit(cache=True)
def advance(
    ids: Array,
    dt: float,
    square: bool,
    references: Array,
    stiffness: Array,
    damping: Array,
    friction: Array,
    clearance: Array,
    holes: Array,
    poses: Array,
    wrenches: Array,
    forces: Array,
    peaks: Array,
) -> None:
    """Integrate damping * velocity = stiffness * (reference - pose) + contact, implicitly.

    The reference moves from `references[0]` to `references[1]`. `poses`, the sensor's `wrenches`
    and the contacts' `forces` are updated. `peaks` gets the largest force.
    """
    frames, knots = np.empty((3, 3, 4)), np.empty((KNOTS + 3, 6))
    contacts, ahead = np.empty((SLOTS, COLUMNS)), np.empty((SLOTS, COLUMNS))
    rows, active, tried = np.empty((SLOTS, 3, 7)), np.empty(SLOTS, np.int64), np.empty((SLOTS, 3))
    mobility, free, move, trial = np.empty(6), np.empty(6), np.empty(6), np.empty(6)
    for n in ids:
        pose, hole, half = poses[n], holes[n], RADIUS + clearance[n, 0] / 2
        allowed = min(clearance[n, 0] / 10, 5e-6)
        rotation(hole, frames[0])
        gap, overlap = _detect(pose, hole, square, half, frames, knots, contacts)
        time, h, peaks[n] = 0.0, LONGEST, 0.0
        while time < dt - 1e-9:
            may_refuse = h > SHORTEST
            h = (dt - time) / math.ceil((dt - time) / h - 1e-6)
            for i in range(6):
                start, end = references[0, n, i], references[1, n, i]
                lead = start + (end - start) * (time + h) / dt - pose[i]
                mobility[i] = h / (damping[n, i] + h * stiffness[n, i])
                move[i] = free[i] = mobility[i] * stiffness[n, i] * lead
            for slot in range(SLOTS):
                for r in range(3):
                    tried[slot, r] = forces[n, slot, r]
            touching = resolve(
                contacts, mobility, friction[n, 0], allowed / 10, move, tried, rows, active
            )
            # A peg that slides over the plate must not jump across the place where it would fit.
            slide, limit = math.hypot(move[0], move[1]), max(overlap, clearance[n, 0])
            if touching and overlap > allowed and slide > limit and may_refuse:
                h = max(0.8 * h * limit / slide, SHORTEST)
                continue
            for i in range(6):
                trial[i] = pose[i] + move[i]
            next_gap, next_overlap = _detect(trial, hole, square, half, frames, knots, ahead)
            if next_gap < min(-allowed, gap) and may_refuse:
                h = max(h / 3, SHORTEST)
                continue
            gap, overlap, contacts, ahead = next_gap, next_overlap, ahead, contacts
            for slot in range(SLOTS):
                for r in range(3):
                    forces[n, slot, r] = tried[slot, r]
            share = 1 - math.exp(-h / SENSOR_LAG)
            for i in range(6):
                pose[i] = trial[i]
                wrenches[n, i] += share * ((move[i] - free[i]) / mobility[i] - wrenches[n, i])
            force = math.sqrt(wrenches[n, 0] ** 2 + wrenches[n, 1] ** 2 + wrenches[n, 2] ** 2)
            peaks[n] = max(peaks[n], force)
            time, h = time + h, min(2 * h, LONGEST)


drop_stale(advance)
