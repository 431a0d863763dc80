"""A driver with a robot's calibration and limits: the only way from a pose to the wire."""

import statistics
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..envs.body import Array
from .drivers.base import Driver, Sample, retried
from .drivers.link import FIRST_PATIENCE, Link
from .envelope import Envelope
from .faults import BadReply, Disconnected, Fault
from .robot import Robot

BOOT_SECONDS = 3.0
"""Opening a port resets some boards, which then ignore what they are sent."""
RECOVERY = 0.12
"""How far outside its limits a joint may rest and still be brought in, slowly, in radians."""
PATIENCE = (0.01, 0.04)
POSSIBLE = {"temperature": (-40, 130), "voltage": (2, 36), "velocity": (-60, 60)}
JUMPS = {"position": (0.05, 15), "temperature": (5, 5)}
"""The most that a reading can change: at once, and in each second."""


class Device:
    def __init__(self, robot: Robot, port: str, memory: Array | None = None) -> None:
        """`memory` holds the last target. It can be shared with a process that takes over."""
        self.robot, self.port, self.envelope = robot, port, robot.envelope
        self._memory = np.full(len(robot.joints), np.nan) if memory is None else memory
        self._driver: Driver | None = None
        self.identity, self.sample, self.sensed_at = "", Sample(), -np.inf
        self.replies = self.bad_replies = 0
        self._doubted: Sample | None = None
        self._round_trips: deque[float] = deque(maxlen=15)

    @property
    def connected(self) -> bool:
        return self._driver is not None

    @property
    def driver(self) -> Driver:
        if self._driver is None:
            raise Disconnected(f"{self.port} is disconnected")
        return self._driver

    @property
    def target(self) -> Array | None:
        """Where the servos were last sent, or nothing if they have no power."""
        return None if np.isnan(self._memory).any() else self._memory.copy()

    @property
    def position(self) -> Array | None:
        return self.sample.values.get("position")

    @property
    def calibrated(self) -> bool:
        fitted = self.robot.file.calibration.joints.keys()
        return self.driver.calibrated or fitted >= set(self.robot.joints)

    @property
    def round_trip(self) -> float:
        return statistics.median(self._round_trips or [0.0])

    def connect(self, patience: float = BOOT_SECONDS) -> None:
        """Open the port and identify the robot. Nothing moves."""
        robot, deadline = self.robot, time.monotonic() + patience
        link = Link(self.port, robot.baud)
        try:
            self._driver = robot.model.driver(link, robot.servos, robot.file)
            while True:
                try:
                    return self.identify()
                except BadReply:
                    if time.monotonic() > deadline:
                        raise
        except BaseException:
            link.close()
            self._driver = None
            raise

    def identify(self) -> None:
        """Learn what is on the wire and whether it holds a pose, as both may have changed."""
        robot, driver = self.robot, self._unhurried()
        self.identity = driver.connect()
        if driver.travel is not None:
            travel = np.sort(robot.gain * (driver.travel - robot.zero), axis=0)
            self.envelope = Envelope(robot.skeleton, robot.joints, robot.file.limits, travel)
        holding = driver.holding(None if self.target is None else self._own(self.target))
        self.sample = Sample()
        retried(self.sense)
        if not holding:
            self._memory[:] = np.nan
        elif self.position is not None and self._strays(self.position).size == 0:
            self._memory[:] = self._rest_pose(self.position)

    def close(self) -> None:
        if self._driver:
            self._driver.link.close()
        self._driver = None

    def sense(self) -> None:
        """Read once, or raise `BadReply` and keep the last sample."""
        link, start = self.driver.link, time.monotonic()
        self.replies += 1
        try:
            sample = self._calibrated(self.driver.sense())
            self._judge(sample, time.monotonic() - self.sensed_at)
        except BadReply:
            self.bad_replies += 1
            link.patience = max(link.patience, min(2 * link.patience, PATIENCE[1]))
            raise
        self.sample, self.sensed_at = sample, time.monotonic()
        self._round_trips.append(self.sensed_at - start)
        link.patience = float(
            np.clip(2 * (self.round_trip - self.robot.wire_seconds()[0]), *PATIENCE)
        )
        if sample.limp:
            self._memory[:] = np.nan

    def _calibrated(self, sample: Sample) -> Sample:
        gain, values = self.robot.gain, dict(sample.values)
        if "position" in values:
            values["position"] = gain * (values["position"] - self.robot.zero)
        for name, factor in (("velocity", gain), ("load", np.sign(gain))):
            if name in values:
                values[name] = factor * values[name]
        return Sample(values, sample.faults, sample.limp)

    def _judge(self, sample: Sample, elapsed: float) -> None:
        """Refuse what a checksum let through but physics rules out."""
        for name, (low, high) in POSSIBLE.items():
            if name in sample.values and not all(low <= x <= high for x in sample.values[name]):
                raise BadReply(f"an impossible {name} was read")

        def jump(before: Sample) -> str | None:
            for name, (step, rate) in JUMPS.items():
                if name in before.values:
                    change = np.abs(sample.values[name] - before.values[name]).max()
                    if not change <= step + rate * elapsed:
                        return name
            return None

        # A jump is real if the next reading repeats it.
        doubted, self._doubted = self._doubted, None
        if (jumped := jump(self.sample)) and (doubted is None or jump(doubted)):
            self._doubted = sample
            raise BadReply(f"the {jumped} jumped further than a servo's can")

    def obstacles(self) -> list[str]:
        """Why the robot may not be given power."""
        robot, found = self.robot, list(self.sample.faults)
        if not self.calibrated:
            found.append("the joints are not calibrated: run `rollyard robot calibrate`")
        elif robot.park is None:
            found.append("it has no `park` pose: run `rollyard robot calibrate`")
        elif self.position is not None:
            low, high = self.envelope.low, self.envelope.high
            found += [
                f"{robot.joints[i]} is at {self.position[i]:.2f} rad, outside its limits of "
                f"{low[i]:.2f} to {high[i]:.2f}: move it inside them by hand"
                for i in self._strays(self.position)
            ]
        return found + self.overheated(robot.file.limits.temperature)

    def overheated(self, limit: float) -> list[str]:
        degrees = self.sample.values.get("temperature", np.empty(0))
        return [
            f"{joint} is at {value:.0f} C and its limit is {limit:.0f} C: let it cool"
            for joint, value in zip(self.robot.joints, degrees, strict=False)
            if value >= limit
        ]

    def power_on(self) -> None:
        """Hold the present pose. Without feedback that is the park pose, on a person's word."""
        if obstacles := self.obstacles():
            raise Fault("; ".join(obstacles))
        if self.position is None and self.target is not None:
            return
        pose = self.robot.park if self.position is None else self._rest_pose(self.position)
        assert pose is not None
        self._memory[:] = pose = self.envelope.clip(pose)
        self._unhurried().power_on(self._own(pose), self._own_speed(self.envelope.homing_speed))

    def plan(
        self, wanted: Array, envelope: Envelope, seconds: float, speed: float
    ) -> Callable[[], Array]:
        """Work out one step towards `wanted`, as far as `envelope` allows.

        The result sends that step and returns it, quickly enough to be called on the dot.
        """
        if (target := self.target) is None:
            raise Fault("the servos have no power")
        pose = envelope.step(target, wanted, speed * seconds)
        own, own_speed = self._own(pose), self._own_speed(speed)

        def send() -> Array:
            self._memory[:] = pose
            self.driver.move(own, own_speed, seconds)
            return np.asarray(pose - target)

        return send

    def hold(self) -> None:
        """Stop where the arm is, which also ends any pushing against an obstacle."""
        if (pose := self.target) is None:
            return
        if self.position is not None and time.monotonic() - self.sensed_at < 0.15:
            if self._strays(self.position).size:
                return
            pose = self._rest_pose(self.position)
        self._memory[:] = pose
        with suppress(Disconnected):
            self.driver.hold(self._own(pose), self._own_speed(self.envelope.homing_speed))

    def power_off(self) -> None:
        # Forgotten first: after this, even a failed attempt must not be followed by a goal.
        self._memory[:] = np.nan
        self._unhurried().power_off()

    def _rest_pose(self, position: Array) -> Array:
        """The measured pose, unless it has sagged past a limit that the nearby target keeps."""
        pose, target = self.envelope.clip(position), self.target
        if target is None or np.abs(target - pose).max() > self.envelope.limits.following_error:
            return pose
        return pose if self.envelope.allows(pose) else target

    def _strays(self, position: Array) -> Array:
        return np.flatnonzero(np.abs(self.envelope.clip(position) - position) > RECOVERY)

    def _own(self, pose: Array) -> Array:
        return np.asarray(pose / self.robot.gain + self.robot.zero)

    def _own_speed(self, speed: float) -> float:
        return float(speed / np.abs(self.robot.gain).min())

    def _unhurried(self) -> Driver:
        self.driver.link.patience = FIRST_PATIENCE
        return self.driver

    def report(self) -> dict[str, Any]:
        robot, envelope = self.robot, self.envelope
        return {
            "connected": self.connected,
            "identity": self.identity,
            "powered": self.target is not None,
            "target": None if self.target is None else self.target.tolist(),
            "readings": {name: robot.named(row) for name, row in self.sample.values.items()},
            "travel": [envelope.low.tolist(), envelope.high.tolist()],
            "obstacles": self.obstacles() if self.connected else [],
            "round_trip": self.round_trip,
            "replies": self.replies,
            "bad_replies": self.bad_replies,
        }
