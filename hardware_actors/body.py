"""A robot as a Body: a batch of one that runs in real time, behind its guard."""

import getpass
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..envs.batch import BatchEnv
from ..envs.body import Array, Body, Readings
from ..envs.kinematics import rotation
from ..envs.task import TaskEnv
from ..tracking.errors import UserError
from .client import Client
from .faults import LostSight
from .robot import Robot
from .settings import RunLimits

log = logging.getLogger("rollyard")
PER_JOINT = ("command", "position", "velocity", "load")
FIRST_SIGHT, NEXT_SIGHT = 2.0, 0.05
HOMING_SECONDS = 300


def require_fit(robot: Robot, env: BatchEnv) -> TaskEnv:
    """Refuse an environment that this robot cannot stand in for."""
    if not (isinstance(env, TaskEnv) and env.body.takes == "angles"):
        raise UserError("env: a robot needs a Task whose body takes joint positions")
    if not set(env.body.joints) <= set(robot.joints):
        raise UserError(
            f"the task moves the joints {', '.join(env.body.joints)}, "
            f"but {robot.name} has {', '.join(robot.joints)}"
        )
    if missing := set(env.task.sensors) - robot.sensors:
        remedy = ": give it a camera and calibrate that" if missing == {"tip"} else ""
        raise UserError(f"{robot.name} does not sense {', '.join(sorted(missing))}{remedy}")
    robot.check_rate(1 / env.body.dt)
    return env


class RobotBody(Body):
    """Readings are `command`, `tip`, and `position`, `velocity` and `load` where servos sense."""

    size, takes = 1, "angles"

    def __init__(
        self,
        robot: Robot,
        joints: list[str],
        dt: float,
        limits: RunLimits | None = None,
        trainer: dict[str, Any] | None = None,
        holder: str = "",
    ) -> None:
        """Joints that are not in `joints` stay at zero."""
        self.robot, self.joints, self.dt, self.parameters = robot, joints, dt, {}
        self._columns = robot.columns(joints)
        self._terms: dict[str, Any] = {
            "holder": holder or f"{getpass.getuser()}@{socket.gethostname()} (pid {os.getpid()})",
            "rate": 1 / dt,
            "limits": (limits or RunLimits()).model_dump(),
            "trainer": trainer,
        }
        self.on_wait: Callable[[], None] = self._announce_wait
        """Called before each wait for the operator."""
        self.raw: dict[str, Any] = {}
        """The last readings of all joints, with their times."""
        self.tracker = None
        if robot.file.sensors.camera:
            from .camera import Tracker

            self.tracker = Tracker(robot.file.sensors.camera)
        try:
            self.connect()
        except BaseException:
            if self.tracker:
                self.tracker.close()
            raise

    def connect(self) -> None:
        """Take the lease."""
        guard = Client.to_guard(self.robot.name)
        try:
            guard.request("lease", **self._terms)
        except BaseException:
            guard.close()
            raise
        self.guard = guard

    def _announce_wait(self) -> None:
        log.info("set the scene, then run `rollyard robot ready %s`", self.robot.name)

    def _pose(self, values: Array) -> list[float]:
        pose = np.zeros(len(self.robot.joints))
        pose[self._columns] = values
        return list(pose.tolist())

    def go_to(self, position: Array) -> None:
        """Move slowly, and return on arrival."""
        self.guard.request("home", HOMING_SECONDS, pose=self._pose(position))

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        if self.robot.file.reset == "operator":
            self.guard.notify("pause")
            self.on_wait()
            self.guard.request("ask", None)
        self.go_to(position[0])
        self._look(FIRST_SIGHT)
        self._take(self.guard.request("step", command=None))

    def step(self, command: Array, ids: Array | None = None) -> None:
        self._take(self.guard.request("step", command=self._pose(command[0])))

    def _take(self, reply: dict[str, Any]) -> None:
        sighting, before = self._look(NEXT_SIGHT), self.raw or reply
        if "position" in reply:
            earlier, reply["tip"] = self.robot.skeleton.tip(
                np.array([before["position"], reply["position"]])
            )
        if sighting:
            seen_at, tip = sighting
            if "position" in reply and (period := reply["time"] - before["time"]) > 0:
                # A picture is up to a frame old, and the joints tell how the tip has moved since.
                tip = tip + (reply["tip"] - earlier) * (reply["time"] - seen_at) / period
            reply["tip"] = tip
        self.raw = reply | {"duration": reply["time"] - before["time"]}

    def _look(self, wait: float) -> tuple[float, Array] | None:
        """When the camera last saw the tip, and where in the base's frame."""
        if not (self.tracker and (pose := self.robot.file.calibration.camera)):
            return None
        try:
            seen_at, point = self.tracker.look(wait)
        except LostSight:
            self.guard.notify("pause")
            raise
        return seen_at, rotation(np.array(pose.rotation)) @ point + pose.position

    def read(self) -> Readings:
        raw = self.raw
        readings = {
            name: np.array([raw[name]])[:, self._columns] for name in PER_JOINT if name in raw
        }
        return readings | ({"tip": np.array([raw["tip"]])} if "tip" in raw else {})

    def stop(self, reason: str) -> None:
        """Go to the safe state and disarm, unless the lease has ended. Any thread may call this."""
        self.guard.notify("abort", reason=reason)

    def close(self) -> None:
        """End the lease. The robot stays armed."""
        self.guard.notify("end")
        self.guard.close()
        if self.tracker:
            self.tracker.close()


class StillBody(RobotBody):
    """For a dry run: it reads the robot, and works out the commands that it would be sent."""

    def connect(self) -> None:
        self.guard = Client.to_guard(self.robot.name)

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self._command = self.robot.envelope.clip(np.array(self._pose(position[0])))
        self._look(FIRST_SIGHT)
        self.step(position)

    def step(self, command: Array, ids: Array | None = None) -> None:
        wanted = np.array(self._pose(command[0]))
        reach = self.robot.file.limits.speed * self.dt
        self._command = self.robot.envelope.step(self._command, wanted, reach)
        time.sleep(self.dt)
        sensed = self.guard.request("status")["readings"]
        reply = {name: list(values.values()) for name, values in sensed.items()}
        self._take(reply | {"command": self._command.tolist(), "time": time.monotonic()})

    def stop(self, reason: str) -> None:
        """It has moved nothing."""
