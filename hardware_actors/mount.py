"""Where a force sensor sits on an arm."""

import numpy as np

from ..envs.body import Array
from ..envs.kinematics import Skeleton, rotation
from .settings import ForceSensor


class Mount:
    """Between the sensor's wrench and the same load in the base's axes, about the tip."""

    def __init__(self, skeleton: Skeleton, settings: ForceSensor) -> None:
        self._skeleton, self._position = skeleton, np.array(settings.position)
        self._rotation = rotation(np.array(settings.rotation))

    def _frame(self, pose: Array) -> tuple[Array, Array]:
        """The sensor's axes, and the way from the tip to it."""
        turn = self._skeleton.tip_frame(pose[None])[1][0]
        return turn @ self._rotation, turn @ self._position

    def at_tip(self, pose: Array, wrench: Array) -> Array:
        axes, lever = self._frame(pose)
        force = axes @ wrench[:3]
        return np.concatenate([force, axes @ wrench[3:] + np.cross(lever, force)])

    def at_sensor(self, pose: Array, wrench: Array) -> Array:
        axes, lever = self._frame(pose)
        force = wrench[:3]
        return np.concatenate([force @ axes, (wrench[3:] - np.cross(lever, force)) @ axes])
