"""What every simulator of the peg shares: the wrist's parameters, its commands and its readings."""

from abc import abstractmethod

import numpy as np

from ..body import Array, Body, Parameter, Readings
from .drawing import sections

AXES = ("x", "y", "z", "rx", "ry", "rz")
RADIUS = 0.005
"""Half the peg's diameter, or half its side."""
STIFFNESS = np.repeat([4000.0, 1.5], 3)
"""In N/m and N m/rad, about the peg's tip."""
DAMPING = 0.025 * STIFFNESS
SENSOR_LAG = 0.005
"""The time constant of the force sensor's filter."""


class Wrist(Body):
    """A peg that yields to contact: damping * velocity = stiffness * (reference - pose) + force.

    A pose is the tip's position and a rotation vector. Its origin is where the hole's mouth
    should be, with z up. A command is the reference pose, reached by a ramp over `dt`, and six
    stiffnesses. `reset` takes the peg's pose and then the hole's.

    Readings: `pose`, `velocity` and `force` (what the plate does to the peg, with moments about
    the tip). Only a simulator has `hole` and the step's `peak_force`.
    """

    takes = "pose"
    stiffness, damping = STIFFNESS, DAMPING
    noise = {"pose": (5e-6,) * 3 + (5e-5,) * 3, "force": (0.1,) * 3 + (0.003,) * 3}

    def __init__(self, size: int, dt: float, square: bool, clearance: float) -> None:
        self.size, self.dt, self.square, self.joints = size, dt, square, list(AXES)
        self.parameters = {
            "clearance": Parameter.of(clearance, "m", minimum=5e-6),
            "friction": Parameter.of(0.2, "ratio"),
            "stiffness": Parameter.of(STIFFNESS, "N/m, N m/rad", AXES, minimum=1e-9),
            "damping": Parameter.of(DAMPING, "N s/m, N m s/rad", AXES, minimum=1e-9),
        }
        self._values = {name: np.tile(p.nominal, (size, 1)) for name, p in self.parameters.items()}
        self._all, self._references = np.arange(size), np.zeros((2, size, 6))
        self._hole, self._pose, self._velocity, self._force = np.zeros((4, size, 6))
        self._peak = np.zeros(size)

    @abstractmethod
    def _place(self, ids: Array) -> None:
        """Begin anew from `_pose` and `_hole`."""

    @abstractmethod
    def _move(self, ids: Array, stiffness: Array) -> None:
        """Follow `_references` for `dt`, and update `_pose`, `_force` and `_peak`."""

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self._references[1, ids] = self._pose[ids] = position[:, :6]
        self._hole[ids] = position[:, 6:]
        self._velocity[ids] = self._force[ids] = self._peak[ids] = 0
        self._place(ids)

    def step(self, command: Array, ids: Array | None = None) -> None:
        ids, before = self._all if ids is None else ids, self._pose.copy()
        self._references[0] = self._references[1]
        self._references[1, ids] = command[ids, :6]
        # The true stiffness differs from the commanded one as its parameter does from nominal.
        self._move(ids, command[:, 6:] * self._values["stiffness"] / STIFFNESS)
        self._velocity[ids] = (self._pose - before)[ids] / self.dt

    def read(self) -> Readings:
        return {
            "pose": self._pose.copy(),
            "velocity": self._velocity.copy(),
            "force": self._force.copy(),
            "hole": self._hole.copy(),
            "peak_force": self._peak[:, None].copy(),
        }

    def render(self, marker: Array | None = None) -> Array:
        half = RADIUS + self._values["clearance"][0, 0] / 2
        return sections(self._pose[0], RADIUS, self._hole[0], half, self._force[0])
