"""The physics behind an emulator: servos that lag, sag, stall, warm up and go limp."""

import time
from collections import deque
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.bullet import BulletBody, Servo
from ..robot import Robot

STEP = 0.01
FRICTION = 0.12
"""The share of a servo's torque with which its gears resist when it has no power."""
STALL_ERROR = 0.15
"""The error, in radians, at which a servo gives its full effort."""
COMPLIANCE, SMOOTHING = 0.02, 0.1
"""A joint yields by this many rad/(N m), to a torque that is averaged over about ten steps."""
AMBIENT, STALL_RISE, THERMAL_SECONDS = 25.0, 120.0, 400.0
_FIRST = np.zeros(1, int)


class Plant:
    """Angles in its methods are the servos' own. Those in its log are the model's."""

    def __init__(self, robot: Robot) -> None:
        self._gain, self._zero = robot.gain, robot.zero
        servo = Servo(lag=0.04)
        self._body = BulletBody(
            robot.urdf,
            dt=STEP,
            substeps=1,
            joints=robot.joints,
            tip=robot.skeleton.tip_link,
            servo=servo,
        )
        self.low, self.high = robot.skeleton.low, robot.skeleton.high
        self._full_torque = self._body.parameters["max_torque"].nominal
        count = len(robot.joints)
        self.powered, self.blocked = np.zeros((2, count), bool)
        self.temperature, self.load = np.full(count, AMBIENT), np.zeros(count)
        self._goal, self._speed, self._setpoint, self._strain = np.zeros((4, count))
        self._time = self.now = time.monotonic()
        """When the bytes that are being handled arrived, which dates the log."""
        self.log: deque[dict[str, Any]] = deque(maxlen=200_000)
        self.place(np.zeros(count) if robot.park is None else robot.park)

    def place(self, pose: Array) -> None:
        """Put the arm somewhere, as a hand would."""
        self._body.reset(_FIRST, pose[None])
        self.readings = {name: row[0] for name, row in self._body.read().items()}

    def own(self, pose: Array) -> Array:
        return np.asarray(pose / self._gain + self._zero)

    @property
    def position(self) -> Array:
        return self.own(self.readings["position"])

    @property
    def velocity(self) -> Array:
        velocity: Array = self.readings["velocity"] / self._gain
        return velocity

    @property
    def setpoint(self) -> Array:
        return self.own(self._setpoint)

    def aim(self, joint: int, angle: float, speed: float) -> None:
        self._goal[joint] = self._gain[joint] * (angle - self._zero[joint])
        self._speed[joint] = abs(self._gain[joint]) * speed

    def power(self, joint: int, on: bool) -> None:
        if on and not self.powered[joint]:
            self._setpoint[joint] = self.readings["position"][joint]
        self.powered[joint] = on

    def note(self, kind: str, **details: Any) -> None:
        self.log.append({"time": self.now, "kind": kind, **details})

    def note_goal(self, kind: str = "goal") -> None:
        self.note(kind, pose=self._goal.tolist(), speed=self._speed.tolist())

    def advance(self) -> None:
        now = time.monotonic()
        # After a long pause of the machine the world skips ahead, to stay responsive.
        self._time = max(self._time, now - 20 * STEP)
        while self._time + STEP / 2 <= now:
            self._time += STEP
            self._step()

    def _step(self) -> None:
        before, reach = self.readings["position"], self._speed * STEP
        self._setpoint += np.clip(self._goal - self._setpoint, -reach, reach)
        torque = np.where(self.powered | self.blocked, 1, FRICTION) * self._full_torque
        self._body.set("max_torque", _FIRST, torque[None])
        free = self.powered & ~self.blocked
        self._body.step(np.where(free, self._setpoint - COMPLIANCE * self._strain, before)[None])
        self.readings = {name: row[0] for name, row in self._body.read().items()}
        if not free.all():
            # A motor cannot quite stand in for friction, which does not creep.
            held = self.blocked | (~free & (np.abs(self.readings["torque"]) < 0.99 * torque))
            pose = np.where(held, before, self.readings["position"])
            velocity = np.where(held, 0, self.readings["velocity"])
            self._body.reset(_FIRST, pose[None], velocity[None])
            self.readings |= {"position": pose, "velocity": velocity}
        self._strain += SMOOTHING * (self.readings["torque"] - self._strain)
        effort = self._strain / self._full_torque
        stalled = ((self._setpoint - before) / STALL_ERROR).clip(-1, 1)
        self.load = np.where(self.blocked, stalled, effort) * self.powered * np.sign(self._gain)
        heat = AMBIENT + STALL_RISE * self.load**2 - self.temperature
        self.temperature += heat * STEP / THERMAL_SECONDS
