"""The peg on exact geometry, in Numba."""

import numpy as np

from ..body import Array
from .geometry import SLOTS
from .motion import advance
from .wrist import Wrist


class ExactPeg(Wrist):
    """The wrist has no inertia: under admittance control at these speeds, damping dominates."""

    def __init__(self, size: int, dt: float, square: bool, clearance: float) -> None:
        super().__init__(size, dt, square, clearance)
        self._contact_forces = np.zeros((size, SLOTS, 3))

    def _place(self, ids: Array) -> None:
        self._contact_forces[ids] = 0

    def _move(self, ids: Array, stiffness: Array) -> None:
        values = self._values["damping"], self._values["friction"], self._values["clearance"]
        state = (self._hole, self._pose, self._force, self._contact_forces, self._peak)
        advance(ids, self.dt, self.square, self._references, stiffness, *values, *state)
