"""The physics behind emulated soft arms: tendons on servos' spools, and chambers behind valves."""

import math

import numpy as np

from ...envs.body import Array, Body
from ..robot import Robot
from .plant import FIRST, Plant

SPOOL_TORQUE = 1.4
"""The stall torque of an XL430-W250, in N m."""
VALVE_SECONDS = 0.04
"""The time constant with which a chamber fills and vents."""
SUPPLY, LEAKED = 1.5, 0.1
"""Shares of the pressure limit: the supply's, and the most that a burst chamber keeps."""


class SoftPlant(Plant):
    """The actuators' state, kept here as `position`, is the body's command."""

    def __init__(self, robot: Robot, body: Body) -> None:
        super().__init__(robot, body)
        # A body that compiles its physics must not do that while the driver waits.
        self._drive(self._command)

    def place(self, pose: Array) -> None:
        self._body.reset(FIRST, pose[None])
        self._command = pose
        self._report(np.zeros(len(pose)))

    def _drive(self, command: Array) -> None:
        before, self._command = self._command, command
        self._body.step(command[None])
        self._report((command - before) / self._body.dt)

    def _report(self, velocity: Array) -> None:
        sensed = self._body.read()
        tension = sensed["tension"][0] if "tension" in sensed else 0 * velocity
        self.readings = {
            "position": self._command,
            "velocity": velocity,
            "torque": tension * np.abs(self._gain),
            "tip": sensed["tip"][0],
        }


class TendonPlant(SoftPlant):
    def __init__(self, robot: Robot, body: Body) -> None:
        super().__init__(robot, body)
        self._full_torque = np.full(len(robot.joints), SPOOL_TORQUE)

    def _move(self, free: Array) -> None:
        self._drive(np.where(free, self._setpoint, self._command))


class PressurePlant(SoftPlant):
    """A chamber without power vents. One that is `blocked` has both its valves stuck shut."""

    def __init__(self, robot: Robot, body: Body) -> None:
        self.supply = SUPPLY * robot.mechanism.span
        self._leaked = LEAKED * robot.mechanism.span
        self.burst, self.stuck_open = np.zeros((2, len(robot.joints)), bool)
        if "lag" in body.parameters:
            # The valves are here, and must not be counted twice.
            body.set("lag", FIRST, np.zeros((1, len(robot.joints))))
        super().__init__(robot, body)

    def _move(self, free: Array) -> None:
        # An inlet that is stuck open cannot keep up with an open vent.
        wanted = np.where(self.stuck_open, self.supply, self._setpoint) * self.powered
        wanted = wanted.clip(0, np.where(self.burst, self._leaked, self.supply))
        share = -math.expm1(-self._body.dt / VALVE_SECONDS) * ~self.blocked
        self._drive(self._command + share * (wanted - self._command))
