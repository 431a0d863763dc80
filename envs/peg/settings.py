"""The insertion task's arguments, and what it tells controllers about itself."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...tracking.settings import Positive, Settings
from ..body import Array
from .wrist import STIFFNESS

DEPTH = 0.01
"""The peg is in when its tip is this far below the nominal mouth."""
SPEEDS = np.array([0.01, 0.01, 0.02, *np.radians([10, 10, 5])])
"""How fast a full action moves the reference."""
REACH = np.array([[-6e-3, -6e-3, -0.018], [6e-3, 6e-3, 4e-3]])
LOW, HIGH = np.hstack((REACH, np.radians([[-5] * 3, [5] * 3])))
"""Limits of the reference."""

Angle = Annotated[float, Field(ge=0, le=3)]


class PegSettings(Settings):
    """The task's `env_args`."""

    shape: Literal["round", "square"] = "round"
    """The peg's section, 10 mm across."""
    clearance: Annotated[float, Field(ge=2e-5, le=2e-4)] = 1e-4
    """The hole's width less the peg's, in metres."""
    offset: Annotated[float, Field(ge=0, le=0.004)] = 0.003
    """The hole lies anywhere in a disc of this radius, in metres."""
    height: Annotated[float, Field(ge=0, le=0.001)] = 0.0002
    """The plate lies up to this far above or below its nominal height, in metres."""
    tilt: Angle = 1.5
    """The hole's axis lies anywhere in a cone of this many degrees."""
    twist: Angle = 1.0
    """A square hole is turned by up to this many degrees."""
    hole: int | None = Field(default=None, ge=0)
    """Keep the hole that this number draws, in every episode."""
    actions: Literal["pose", "impedance", "discrete", "primitives"] = "pose"
    """Pose steps, the same with two stiffnesses, fixed moves, or moves with parameters."""
    sparse: bool = False
    """Reward 1 for success and nothing else."""
    rate: Annotated[float, Field(ge=10, le=200)] = 10
    """Commands per second."""
    seconds: Positive = 20
    """The time limit."""
    force_limit: Positive = 30
    """An episode fails above this many N. On a robot, keep it below the guard's limit."""
    engine: Literal["bullet", "exact"] = "bullet"
    """The simulator. `exact` knows only these shapes, and is about 100 times as fast."""


@dataclass(frozen=True)
class PoseSteps:
    """Offered where an action starts with a step of the reference pose, in strides.

    An observation starts with the pose, the force and the last step's motion, each `axes` long.
    """

    axes: int
    """5 for a round peg, whose twist does not matter, and 6 for a square one."""
    dt: float

    @property
    def strides(self) -> Array:
        return np.asarray(SPEEDS[: self.axes] * self.dt)

    @property
    def stiffness(self) -> Array:
        """The wrist's nominal one."""
        return STIFFNESS[: self.axes]

    def split(self, obs: Array) -> list[Array]:
        """Pose, force and motion."""
        return np.split(obs[..., : 3 * self.axes], 3, axis=-1)

    def pressing(
        self, force: Array, wanted: Array | float, side: Array | float, turn: Array | float
    ) -> Array:
        """The step to a downward force of `wanted` that sheds shares of side force and moments."""
        step = force[:, : self.axes] / self.stiffness
        step[:, :2] *= np.c_[side]
        step[:, 3:] *= np.c_[turn]
        step[:, 2] -= wanted / self.stiffness[2]
        return np.asarray(step)

    def action(self, step: Array, size: int) -> Array:
        """The action of `size` values for a step in metres and radians, at nominal stiffness."""
        action = np.zeros((len(step), size), np.float32)
        action[:, : self.axes] = (step / self.strides).clip(-1, 1)
        return action
