"""The physics behind an emulator: servos that ramp, stall, warm up and go limp."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ...envs.body import Array, Body
from ..mechanisms import Links
from ..robot import Robot

STEP = 0.01
FRICTION = 0.12
"""The share of a servo's torque with which its gears resist when it has no power."""
STALL_ERROR = 0.15
"""The error, in radians, at which a servo gives its full effort."""
COMPLIANCE, SMOOTHING = 0.02, 0.1
"""A joint yields by this many rad/(N m), to a torque that is averaged over about ten steps."""
AMBIENT, STALL_RISE, THERMAL_SECONDS = 25.0, 120.0, 400.0
FIRST = np.zeros(1, int)


class Plant:
    """Any body behind the servos. It does its own lag and sag, and stays put without power.

    Angles in the methods are the servos' own. Those in the log are the model's.
    """

    def __init__(self, robot: Robot, body: Body) -> None:
        self._gain, self._zero, self._body = robot.gain, robot.zero, body
        count, self._span = len(robot.joints), robot.mechanism.span
        self._full_torque = robot.skeleton.effort if robot.skeleton else np.ones(count)
        self.surroundings: Callable[[Array], Array] | None = None
        """The force on the tip at a point."""
        self.contact = np.zeros(3)
        self.powered, self.blocked = np.zeros((2, count), bool)
        self.temperature, self.load = np.full(count, AMBIENT), np.zeros(count)
        self._goal, self._speed, self._setpoint, self._strain = np.zeros((4, count))
        self._time = self.now = time.monotonic()
        """When the bytes that are being handled arrived, which dates the log."""
        self.log: deque[dict[str, Any]] = deque(maxlen=200_000)
        self.place(np.zeros(count) if robot.park is None else robot.park)

    def place(self, pose: Array) -> None:
        """Put the arm somewhere, as a hand would."""
        self._body.reset(FIRST, pose[None])
        self._command = pose
        self._read()

    def _read(self) -> None:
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
        now, dt = time.monotonic(), self._body.dt
        # After a long pause of the machine the world skips ahead, to stay responsive.
        self._time = max(self._time, now - 20 * dt)
        while self._time + dt / 2 <= now:
            self._time += dt
            self._step(dt)

    def _step(self, dt: float) -> None:
        before, reach = self.readings["position"], self._speed * dt
        self._setpoint += np.clip(self._goal - self._setpoint, -reach, reach)
        self._move(self.powered & ~self.blocked)
        if self.surroundings:
            self.contact = self.surroundings(self.readings["tip"])
        self._strain += SMOOTHING * (self.readings.get("torque", 0) - self._strain)
        effort = (self._strain / self._full_torque).clip(-1, 1)
        stalled = ((self._setpoint - before) / (STALL_ERROR * self._span)).clip(-1, 1)
        self.load = np.where(self.blocked, stalled, effort) * self.powered * np.sign(self._gain)
        heat = AMBIENT + STALL_RISE * self.load**2 - self.temperature
        self.temperature += heat * dt / THERMAL_SECONDS

    def _move(self, free: Array) -> None:
        """Advance the body, in which only the joints that are `free` follow their setpoints."""
        if free.any():
            self._command = np.where(free, self._setpoint, self._command)
            self._body.step(self._command[None])
            self._read()
        else:
            self.readings |= {"velocity": np.zeros(len(free))}


class BulletPlant(Plant):
    """The robot's own URDF in PyBullet, with servos that lag, sag, and fall when limp."""

    def __init__(self, robot: Robot) -> None:
        from ...envs.bullet import BulletBody, Servo

        arm = robot.mechanism
        assert isinstance(arm, Links)
        options: dict[str, Any] = {"joints": robot.joints, "tip": arm.skeleton.tip_link}
        body = BulletBody(arm.urdf, dt=STEP, substeps=1, servo=Servo(lag=0.04), **options)
        super().__init__(robot, body)

    def _move(self, free: Array) -> None:
        before = self.readings["position"]
        torque = np.where(self.powered | self.blocked, 1, FRICTION) * self._full_torque
        self._body.set("max_torque", FIRST, torque[None])
        if self.surroundings:
            self._body.push(self.contact[None])
        self._body.step(np.where(free, self._setpoint - COMPLIANCE * self._strain, before)[None])
        self._read()
        if not free.all():
            # A motor cannot quite stand in for friction, which does not creep.
            held = self.blocked | (~free & (np.abs(self.readings["torque"]) < 0.99 * torque))
            pose = np.where(held, before, self.readings["position"])
            velocity = np.where(held, 0, self.readings["velocity"])
            self._body.reset(FIRST, pose[None], velocity[None])
            self.readings |= {"position": pose, "velocity": velocity}
