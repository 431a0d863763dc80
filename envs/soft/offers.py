"""What the soft arms' tasks tell their controllers."""

from dataclasses import dataclass

import numpy as np

from ..body import Array
from .design import SoftArm

HOME = 0.5
"""Episodes begin with every actuator at this share of its range."""
FOCAL, CENTRE, DISTANCE, TILT = 600.0, (320.0, 240.0), 2.6, 0.15
"""The image task's camera, in pixels. It faces the base, `DISTANCE` arm lengths away."""


@dataclass(frozen=True)
class TipControl:
    """An observation holds the tip, the goal, their difference and the goal's velocity, and then
    the commands and the measured pressures or pulls as shares of their range."""

    arm: SoftArm
    """As designed: without any load, and before randomization."""
    dt: float
    seconds: float
    """An episode's length."""
    stride: float
    """The share of its range by which a full action moves a command."""
    image: bool = False
    """Whether points are a camera's two pixel coordinates, not three in metres."""

    @property
    def dims(self) -> int:
        return 2 if self.image else 3

    @property
    def actuators(self) -> int:
        return self.arm.segments * self.arm.actuators

    @property
    def metre(self) -> float:
        """About how many of the points' units make a metre at the tip."""
        return FOCAL / ((DISTANCE - 1.1) * self.arm.length) if self.image else 1.0

    @property
    def unit(self) -> float:
        """The arm's length, in the points' units."""
        return self.metre * self.arm.length

    @property
    def across(self) -> Array:
        """The projection of a point's motion onto the directions in which the arm bends."""
        axis = np.zeros(2) if self.image else self.arm.axes[0]
        return np.asarray(np.eye(self.dims) - np.outer(axis, axis))

    def split(self, obs: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The tip, the goal, the goal's velocity, the commands and their measurements."""
        d, end = self.dims, 4 * self.dims + self.actuators
        obs = obs.astype(float)
        points = obs[..., :d], obs[..., d : 2 * d], obs[..., 3 * d : 4 * d]
        return *points, obs[..., 4 * d : end], obs[..., end:]

    def seen(self, points: Array) -> Array:
        """`[..., 3]` points in metres, as the observation holds them."""
        if not self.image:
            return points
        along, left, third = self.arm.axes
        back = np.cos(TILT) * along + np.sin(TILT) * left
        right = np.cross(third, back)
        depth = DISTANCE * self.arm.length - points @ back
        return np.asarray(CENTRE + FOCAL * (points @ np.array([right, third]).T) / depth[..., None])


@dataclass(frozen=True)
class ShapeControl:
    """An observation holds the free strains, their rates and their targets, strains counted from
    rest. An action is the moment or force that drives each."""

    arm: SoftArm
    """As designed, with its load."""
    dt: float
