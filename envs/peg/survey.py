"""What PyBullet is told about the ideal shapes: how close they are, and where blocks are needed.

A block that is tangent to the hole lies wholly within the true plate, so no choice made here can
add a contact. A missing block shows as penetration.
"""

import math

import numpy as np
from numba import njit

from ..body import Array
from .geometry import COLUMNS, GAP, KNOTS, POINT, SLOTS, round_contacts, square_contacts
from .motion import locate, rotation
from .wrist import RADIUS

FACET = 0.04
"""A block serves the bearings at which its face is within this share of the clearance."""
NEAR, TOUCHING = 1.5e-4, 0.1
"""The gap at which a contact gets a block: metres for a likely one, clearances for any other."""
PATIENCE = 4
"""Substeps after which a block that serves no contact is taken away."""
_ROW = KNOTS + 3
_LIKELY = np.array([*range(3 * _ROW, 3 * _ROW + 4), _ROW + KNOTS, 3 * _ROW - 1, KNOTS + 1, KNOTS])
"""The slots of edge on edge, tip on wall, side on mouth, and lowest and outermost point on top."""
_ORDER = np.concatenate((_LIKELY, np.setdiff1d(np.arange(SLOTS), _LIKELY)))


@njit(cache=True)
def _pose(joints: Array) -> Array:
    """With the rotation vector of three hinges about x, y and z."""
    cx, cy, cz = math.cos(joints[3] / 2), math.cos(joints[4] / 2), math.cos(joints[5] / 2)
    sx, sy, sz = math.sin(joints[3] / 2), math.sin(joints[4] / 2), math.sin(joints[5] / 2)
    x, y, z = sx * cy * cz + cx * sy * sz, cx * sy * cz - sx * cy * sz, cx * cy * sz + sx * sy * cz
    sine = max(math.sqrt(x * x + y * y + z * z), 1e-30)
    pose, factor = joints.copy(), 2 * math.asin(sine) / sine
    pose[3], pose[4], pose[5] = factor * x, factor * y, factor * z
    return pose


@njit(cache=True)
def _arrange(found: Array, half: float, bearings: Array, idle: Array) -> None:
    clearance = 2 * (half - RADIUS)
    within = 1 - FACET * clearance / half
    idle += 1
    for rank, slot in enumerate(_ORDER):
        if found[slot, GAP] > (NEAR if rank < len(_LIKELY) else TOUCHING * clearance):
            continue
        angle = math.atan2(found[slot, POINT + 1], found[slot, POINT])
        nearest, best, spare = -1, within, np.argmax(idle)
        for block, bearing in enumerate(bearings):
            match = math.cos(bearing - angle) if bearing < math.inf else 0.0
            if match > best:
                nearest, best = block, match
        if nearest >= 0:
            idle[nearest] = 0
        elif idle[spare]:
            bearings[spare], idle[spare] = angle, 0
    for block in range(len(bearings)):
        if idle[block] > PATIENCE:
            bearings[block] = math.inf


@njit(cache=True)
def survey(
    joints: Array, hole: Array, square: bool, half: float, bearings: Array, idle: Array
) -> tuple[float, float]:
    """The least gap, and how far the peg overlaps the plate in plan.

    For a round hole it also updates the blocks' `bearings`, which are infinite where a block is
    not needed, and for how many calls each has been `idle`.
    """
    frames, found = np.empty((3, 3, 4)), np.empty((SLOTS, COLUMNS))
    rotation(hole, frames[0])
    locate(_pose(joints), hole, frames, found)
    if square:
        return square_contacts(frames[2], half, found)
    result = round_contacts(frames[2], half, found, np.empty((_ROW, 6)))
    _arrange(found, half, bearings, idle)
    return result
