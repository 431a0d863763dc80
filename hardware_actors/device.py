"""A driver with a robot's calibration and limits: the only way from a pose to the wire."""

import statistics
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..envs.body import Array
from .drivers.base import Driver, Sample, retried
from .drivers.link import FIRST_PATIENCE, Link
from .envelope import Envelope
from .faults import BadReply, Disconnected, Fault
from .plausibility import Plausibility
from .robot import Robot
from .settings import RunLimits

BOOT_SECONDS = 3.0
"""Opening a port resets some boards, which then ignore what they are sent."""
RECOVERY = 0.12
"""How far outside its limits a joint may be and still be brought in, slowly, in radians."""
VENTED = 0.05
"""The share of the highest pressure below which a chamber is empty."""
PATIENCE = (0.01, 0.04)


class Device:
    def __init__(self, robot: Robot, port: str, memory: Array | None = None) -> None:
        """`memory` holds the last target. It can be shared with a process that takes over."""
        self.robot, self.port, self.envelope = robot, port, robot.envelope
        self._memory = np.full(len(robot.joints), np.nan) if memory is None else memory
        self._open = robot.model.driver.opener(robot.servos, robot.file)
        self._driver: Driver | None = None
        self._stray_power: bool | None = False
        """Whether it has power though it has no target, or nothing if that is unknown."""
        self.identity, self.sample, self.sensed_at = "", Sample(), -np.inf
        self.replies = self.bad_replies = 0
        self._plausibility = Plausibility(robot.mechanism)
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
    def powered(self) -> bool | None:
        """Nothing if that is unknown."""
        return self.target is not None or self._stray_power

    @property
    def measured(self) -> Array | None:
        """What the commands set, as it was last read."""
        return self.sample.values.get(self.robot.mechanism.readings[0])

    @property
    def charged(self) -> bool:
        """Whether a robot that is safest without power has any."""
        mechanism, measured = self.robot.mechanism, self.measured
        left = measured is not None and bool(measured.max() > VENTED * mechanism.span)
        return mechanism.lets_go and (left or self.target is not None)

    @property
    def calibrated(self) -> bool:
        fitted = self.robot.file.calibration.joints.keys()
        return self.driver.calibrated or fitted >= set(self.robot.joints)

    @property
    def round_trip(self) -> float:
        return statistics.median(self._round_trips or [0.0])

    def connect(self, patience: float = BOOT_SECONDS, securing: bool = False) -> None:
        """Open the port and identify the robot. Nothing moves, unless `securing` vents it first."""
        robot, deadline = self.robot, time.monotonic() + patience
        link = Link(self.port, robot.baud)
        try:
            self._driver = self._open(link)
            if securing and robot.mechanism.lets_go:
                self.secure()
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
            self.envelope = robot.envelope_for(RunLimits(), travel)
        holding = driver.holding(None if self.target is None else self._own(self.target))
        self.sample = Sample()
        # The servos are about to be sent to this reading, so a second one has to bear it out.
        for _ in range(2):
            retried(self.sense)
        if not holding:
            self._memory[:] = np.nan
        elif self.measured is not None and not self.strays():
            self._memory[:] = self._rest_pose(self.measured)
        self._stray_power = holding if self.target is None else False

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
            self._plausibility.judge(sample.values, self.sample.values, start - self.sensed_at)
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
        robot, values = self.robot, dict(sample.values)
        if (own := values.pop(robot.mechanism.measured, None)) is not None:
            values = {robot.mechanism.readings[0]: robot.gain * (own - robot.zero), **values}
        for name, factor in (("velocity", robot.gain), ("load", np.sign(robot.gain))):
            if name in values:
                values[name] = factor * values[name]
        return Sample(values, sample.faults, sample.limp)

    def obstacles(self) -> list[str]:
        """Why the robot may not be given power."""
        robot, found = self.robot, list(self.sample.faults)
        if not self.calibrated:
            found.append("the joints are not calibrated: run `rollyard robot calibrate`")
        elif robot.park is None:
            found.append("it has no `park` pose: run `rollyard robot calibrate`")
        else:
            advice = (
                "check its valves" if robot.mechanism.lets_go else "move it inside them by hand"
            )
            found += [f"{stray}: {advice}" for stray in self.strays()]
        return found + self.overheated(robot.file.limits.temperature)

    def strays(self) -> list[str]:
        """The joints that are further outside their limits than sag or overshoot explains."""
        if (measured := self.measured) is None:
            return []
        robot, envelope, show = self.robot, self.envelope, self.robot.mechanism.show
        outside = np.abs(envelope.clip(measured) - measured) > RECOVERY * robot.mechanism.span
        return [
            f"{robot.joints[i]} is at {show(measured[i])}, outside its limits of "
            f"{show(envelope.low[i])} to {show(envelope.high[i])}"
            for i in np.flatnonzero(outside)
        ]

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
        if self.measured is None and self.target is not None:
            return
        pose = self.robot.park if self.measured is None else self._rest_pose(self.measured)
        assert pose is not None
        self._memory[:] = pose = self.envelope.clip(pose)
        self._stray_power = False
        self._unhurried().power_on(self._own(pose), self._own_speed(self.envelope.homing_speed))

    def plan(
        self, wanted: Array, envelope: Envelope, seconds: float, speed: float
    ) -> Callable[[], Array]:
        """Work out one step towards `wanted`, as far as `envelope` allows.

        The result sends that step and returns it, quickly enough to be called on the dot.
        """
        if (target := self.target) is None:
            raise Fault("it has no power")
        pose = envelope.step(target, wanted, speed * seconds)
        own, own_speed = self._own(pose), self._own_speed(speed)

        def send() -> Array:
            self._memory[:] = pose
            self.driver.move(own, own_speed, seconds)
            return np.asarray(pose - target)

        return send

    def secure(self) -> None:
        """Go to the safe state, as far as the link allows."""
        with suppress(Disconnected):
            if self.robot.mechanism.lets_go:
                self.driver.power_off()
                self._memory[:], self._stray_power = np.nan, False
            else:
                self._hold()

    def _hold(self) -> None:
        """Stop where the arm is, which also ends any pushing against an obstacle."""
        if (pose := self.target) is None:
            return
        if self.measured is not None and time.monotonic() - self.sensed_at < 0.15:
            if self.strays():
                return
            pose = self._rest_pose(self.measured)
        self._memory[:] = pose
        self.driver.hold(self._own(pose), self._own_speed(self.envelope.homing_speed))

    def power_off(self) -> None:
        # Forgotten first: after this, even a failed attempt must not be followed by a goal.
        self._memory[:], self._stray_power = np.nan, None
        self._unhurried().power_off()
        self._stray_power = False

    def _rest_pose(self, position: Array) -> Array:
        """The measured pose, unless it has sagged past a limit that the nearby target keeps."""
        pose, target = self.envelope.clip(position), self.target
        if target is None or np.abs(target - pose).max() > self.envelope.following_error:
            return pose
        return pose if self.envelope.allows(pose) else target

    def _own(self, pose: Array) -> Array:
        return np.asarray(pose / self.robot.gain + self.robot.zero)

    def _own_speed(self, speed: float) -> float:
        return float(speed / np.abs(self.robot.gain).min())

    def _unhurried(self) -> Driver:
        self.driver.link.patience = FIRST_PATIENCE
        return self.driver
