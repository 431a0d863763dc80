"""The guard: decides when a robot may move, and takes it to its safe state when anything fails.

An arm's safe state is to hold its pose with the power on, disarmed. If it gets hot there, or has
no thermometers and has held for long, it parks slowly and powers down. Chambers are vented.
"""

import math
import time
from typing import Any

import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from ..tracking.settings import parse
from .condition import condition, obstacles
from .device import Device
from .envelope import Envelope
from .faults import Disconnected, Fault
from .force import ForceWatch
from .lease import Lease
from .motion import COMMAND_DEADLINE, Answer, Motion, Question, Reply
from .settings import RunLimits
from .strain import StrainWatch

RECONNECT_EVERY, PARK_GRACE = 0.5, 10.0


class Guard:
    """`advance` has to be called again by the time that it returns, and after each request."""

    def __init__(self, device: Device, reason: str = "it has not been armed") -> None:
        self.device, self.robot = device, device.robot
        self.disarmed: str | None = reason
        """Why the robot may not move, or nothing while it is armed."""
        self.lease: Lease | None = None
        self.finished = False
        self._motion, self._strain = Motion(device), StrainWatch(device)
        self._force = ForceWatch(self.robot.file.sensors.force)
        self._put_off_parking()

    @property
    def _envelope(self) -> Envelope:
        return self.lease.envelope if self.lease else self.device.envelope

    @property
    def active(self) -> bool:
        """Whether the robot is moving or could be told to."""
        return self.disarmed is None or self._motion.job is not None

    # What people ask for

    def _put_off_parking(self) -> None:
        self._park_after = time.monotonic() + PARK_GRACE

    def halt(self, reason: str) -> None:
        """A person's stop, after which they may reach for an arm that was disarmed already."""
        self._put_off_parking()
        self.stop(reason)

    def stop(self, reason: str) -> None:
        """Go to the safe state. The first reason stands until the robot is armed again."""
        # A fault that keeps recurring must not keep a hot arm from parking.
        if self.active:
            self._put_off_parking()
        if self.active or self.robot.mechanism.lets_go:
            self.device.secure()
        self.disarmed = self.disarmed or reason
        self._motion.finish(Fault(f"{self.robot.name} stopped: {reason}"))

    def arm(self, parked: bool = False, reboot: bool = False) -> None:
        device, motion = self.device, self._motion
        if self.disarmed is None:
            return
        if motion.job:
            raise UserError(f"{self.robot.name} is parking: wait until it has")
        if reboot:
            device.driver.reboot()
        device.identify()
        if not (self.robot.feedback or parked or device.target is not None):
            raise UserError(
                f"{self.robot.name} cannot sense its pose, and jumps to the park pose at full "
                "speed when it gets power. Fold it there by hand, then confirm with --parked"
            )
        self._force.refresh()
        if found := obstacles(device, self._force):
            raise Fault("; ".join(found))
        device.power_on()
        self.disarmed = None
        self._force.excuse()
        self._strain.relax()
        device.sensed_at = motion.moved_at = motion.read_at = time.monotonic()

    def release(self, answer: Answer, force: bool = False) -> None:
        """Park, power down and end. With `force`, power down on the spot."""
        self.stop("it was released")

        def end(outcome: Reply | Exception) -> None:
            self.finished = force or not isinstance(outcome, Exception)
            answer(outcome)

        if force and self.device.connected:
            self._power_off(end)
        elif force or (not self.device.connected and self.device.powered is False):
            end({})
        else:
            self._force.excuse()
            self._park(end)

    def ready(self) -> None:
        if not isinstance(self._motion.job, Question):
            raise UserError(f"{self.robot.name} is not waiting for the operator")
        self._motion.finish({})

    # What a run asks for

    def grant(self, holder: str, rate: float, limits: Any, trainer: Any = None) -> None:
        robot = self.robot
        if self.lease:
            raise UserError(f"{robot.name} is leased to {self.lease.holder}")
        robot.check_rate(rate)
        wanted = parse(RunLimits, limits, "robot_limits")
        self.lease = Lease(holder, robot.envelope_for(wanted, self.device.envelope.travel), trainer)
        self._motion.period, self._motion.bad_before = 1 / rate, self.device.bad_replies

    def end_lease(self) -> None:
        """The robot stays armed, and finishes the one step that it may have been sent."""
        if self.disarmed is None:
            self._motion.finish(Fault("the lease ended"))
        self.lease, self._motion.period = None, self._motion.idle_period

    def pause(self) -> None:
        self._motion.command_due = math.inf

    def step(self, answer: Answer, command: Any) -> None:
        self._accept()
        self._motion.step(answer, None if command is None else self._pose(command), self._envelope)

    def home(self, answer: Answer, pose: Any) -> None:
        self._accept()
        self._motion.go(answer, self._pose(pose), self._envelope)

    def ask(self, answer: Answer) -> None:
        self._accept()
        self._motion.job = Question(answer)

    def _accept(self) -> None:
        if self.disarmed:
            raise Fault(f"{self.robot.name} is disarmed: {self.disarmed}")
        assert self.lease
        self.lease.beaten_at = min(self.lease.beaten_at, time.monotonic())
        self._motion.finish(Fault("a newer request took its place"))

    def _pose(self, command: Any) -> Array:
        pose = np.array(command, float)
        if pose.shape != (len(self.robot.joints),) or not np.isfinite(pose).all():
            reason = f"the command {command} is not one finite number for each joint"
            self.stop(reason)
            raise Fault(f"{self.robot.name} stopped: {reason}")
        return pose

    # The loop

    def advance(self) -> float:
        """Do what is due, and return the time at which the next thing is."""
        now, motion = time.monotonic(), self._motion
        try:
            self._force.feel(self._envelope.limits, self.disarmed is None, self.active)
            if now >= motion.write_at:
                motion.write(now)
            elif now > motion.command_due:
                self.stop(f"no command came for {1000 * COMMAND_DEADLINE:.0f} ms")
            elif self.lease and self.disarmed is None and (reason := self.lease.lapse(now)):
                self.stop(reason)
            elif now >= motion.read_at:
                self._read(now)
        except (Fault, UserError) as fault:
            if isinstance(fault, Disconnected):
                self.device.close()
            self.stop(str(fault))
        return min(motion.read_at, motion.write_at, motion.command_due, self._force.feel_at)

    def _read(self, now: float) -> None:
        device, motion = self.device, self._motion
        # An actor can outlive its trainer, and must not stand in the next run's way.
        if self.lease and self.disarmed and self.lease.orphaned:
            self.end_lease()
        if not device.connected:
            return self._reconnect()
        if not motion.read(now):
            return None
        if self.disarmed is None:
            self._require_health(now)
        elif device.charged:
            # Nothing acknowledges the order to vent, so it is repeated until it shows.
            device.secure()
        self._strain.check(self._envelope, self.active)
        if motion.job is None or isinstance(motion.job, Question):
            return self._rest(now)
        return motion.settle(now, self._force.readings())

    def _reconnect(self) -> None:
        try:
            self.device.connect(patience=0, securing=True)
        except (Fault, UserError):
            self._motion.read_at = time.monotonic() + RECONNECT_EVERY
        else:
            # Whoever plugged it in is standing beside it.
            self._put_off_parking()

    def _require_health(self, now: float) -> None:
        device = self.device
        if hot := device.overheated(self._envelope.limits.temperature):
            self.stop(hot[0])
            self._park_after = now
        elif device.sample.faults or device.target is None:
            raise Fault((*device.sample.faults, "it has lost its power")[0])

    def _rest(self, now: float) -> None:
        """Park an idle robot before holding overheats or tires it."""
        device, motion, limits = self.device, self._motion, self._envelope.limits
        if device.target is None or (self.disarmed and now < self._park_after):
            return
        tired = bool(device.overheated(limits.temperature))
        if "hold_seconds" in self.robot.limit_keys:
            longest = limits.hold_seconds or self.robot.mechanism.hold_seconds
            tired |= now - motion.moved_at > longest
        if tired and self.disarmed:
            self._put_off_parking()
            self._park(lambda outcome: None)
        elif tired and self.robot.park is not None:
            question = motion.job

            def wait_again(outcome: Reply | Exception) -> None:
                motion.job = question
                if isinstance(outcome, Exception):
                    motion.finish(outcome)

            # It keeps its power, so that the next lease needs no person to vouch for its pose.
            motion.go(wait_again, self.robot.park, device.envelope, self._envelope)

    def _park(self, answer: Answer) -> None:
        """Go to the park pose and power down."""
        device, park = self.device, self.robot.park

        def arrived(outcome: Reply | Exception) -> None:
            answer(outcome) if isinstance(outcome, Exception) else self._power_off(answer)

        # Somebody may have cut the power since, and a goal would switch the servos back on.
        device.identify()
        if device.powered is False and not device.charged:
            return answer({})
        if device.target is None and not self.robot.mechanism.lets_go:
            raise Fault("it may have power, in a pose that is unknown or off limits")
        if park is None:
            raise Fault("it has no `park` pose")
        device.secure()
        if self.robot.mechanism.lets_go:
            return self._motion.wait_for(answer, park)
        return self._motion.go(arrived, park, device.envelope, self._envelope)

    def _power_off(self, answer: Answer) -> None:
        try:
            self.device.power_off()
        except Fault as fault:
            answer(fault)
        else:
            answer({})

    def status(self) -> Reply:
        return {
            "name": self.robot.name,
            "armed": self.disarmed is None,
            "reason": self.disarmed,
            "leased_to": self.lease and self.lease.holder,
            "waiting_for_operator": isinstance(self._motion.job, Question),
            **condition(self.device, self._force),
        }
