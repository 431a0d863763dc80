"""A robot as a Body: a batch of one that runs in real time, behind its guard."""

import getpass
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..envs.body import Array, Body, Readings
from ..envs.kinematics import rotation
from .client import Client
from .faults import Fault, LostSight
from .mount import Mount
from .robot import Robot
from .settings import RunLimits

log = logging.getLogger("rollyard")
FIRST_SIGHT, NEXT_SIGHT = 2.0, 0.05
HOMING_SECONDS = 300


class RobotBody(Body):
    """Its readings are the robot's `sensors`. `force` is in the base's axes, about the tip."""

    size = 1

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
        self.takes, self._columns = robot.mechanism.takes, robot.mechanism.columns(joints)
        force = robot.file.sensors.force
        self._mount = Mount(robot.skeleton, force) if force and robot.skeleton else None
        self._wrench = self._tare = np.zeros(6)
        self._terms: dict[str, Any] = {
            "holder": holder or f"{getpass.getuser()}@{socket.gethostname()} (pid {os.getpid()})",
            "rate": 1 / dt,
            "limits": (limits or RunLimits()).model_dump(),
            "trainer": trainer,
        }
        self.on_wait: Callable[[str], None] = log.info
        """Is given the operator's instruction before each wait."""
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
        # A guard counts bad replies for each lease, and a run that outlives its guard has several.
        self.guard, self._bad_before = guard, self.raw.get("bad_replies", 0)

    def _pose(self, values: Array) -> list[float]:
        pose = np.zeros(len(self.robot.joints))
        pose[self._columns] = values
        return list(pose.tolist())

    def go_to(self, position: Array) -> None:
        """Move slowly, and return on arrival."""
        self.guard.request("home", HOMING_SECONDS, pose=self._pose(position))

    def wait_for_operator(self) -> None:
        if self.robot.file.reset == "operator":
            self.guard.notify("pause")
            self.on_wait(f"set the scene, then run `rollyard robot ready {self.robot.name}`")
            self.guard.request("ask", None)

    def observe(self) -> None:
        """Take readings without a command. The guard then expects one within its deadline."""
        self._look(FIRST_SIGHT)
        self._take(self.guard.request("step", command=None))

    def tare(self) -> None:
        """Count `force` from its last reading. The guard's limit is not affected."""
        self._tare = self._wrench
        self.raw["force"] = np.zeros(6)

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self.wait_for_operator()
        self.go_to(position[0])
        self.observe()
        if self._mount:
            self.tare()

    def step(self, command: Array, ids: Array | None = None) -> None:
        self._take(self.guard.request("step", command=self._pose(command[0])))

    def _take(self, reply: dict[str, Any]) -> None:
        sighting, before, skeleton = self._look(NEXT_SIGHT), self.raw or reply, self.robot.skeleton
        period, motion = reply["time"] - before["time"], np.zeros(3)
        if skeleton and "position" in reply:
            earlier, reply["tip"] = skeleton.tip(np.array([before["position"], reply["position"]]))
            motion = (reply["tip"] - earlier) / period if period else motion
        if sighting:
            # A picture is up to a frame old, and the joints tell how the tip has moved since.
            seen_at, tip = sighting
            reply["tip"] = tip + motion * (reply["time"] - seen_at)
        if self._mount:
            if "force" not in reply:
                raise Fault("the force sensor is silent")
            self._wrench, pose = np.array(reply["force"]), reply.get("position", reply["command"])
            reply["force"] = self._mount.at_tip(np.array(pose), self._wrench - self._tare)
        if "bad_replies" in reply:
            reply["bad_replies"] += self._bad_before
        self.raw = reply | {"duration": period}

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
        rows = {name: np.array([self.raw[name]]) for name in self.robot.sensors if name in self.raw}
        whole = "tip", "force"
        return {name: row if name in whole else row[:, self._columns] for name, row in rows.items()}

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
        self._envelope = self.robot.envelope_for(RunLimits(**self._terms["limits"]))
        self.guard = Client.to_guard(self.robot.name)

    def wait_for_operator(self) -> None:
        """There is no scene to set."""

    def go_to(self, position: Array) -> None:
        self._command = self._envelope.clip(np.array(self._pose(position)))

    def observe(self) -> None:
        self._look(FIRST_SIGHT)
        time.sleep(self.dt)
        status = self.guard.request("status")
        reply = {name: list(values.values()) for name, values in status["readings"].items()}
        reply |= {"force": status["force"]} if "force" in status else {}
        self._take(reply | {"command": self._command.tolist(), "time": time.monotonic()})

    def step(self, command: Array, ids: Array | None = None) -> None:
        wanted, reach = np.array(self._pose(command[0])), self._envelope.speed * self.dt
        self._command = self._envelope.step(self._command, wanted, reach)
        self.observe()

    def stop(self, reason: str) -> None:
        """It has moved nothing."""
