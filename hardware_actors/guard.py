"""The guard: keeps a robot's time, limits its every command, and stops it when anything fails.

The safe state is to hold the pose with the power on, disarmed. An arm that gets hot there, or
that has no thermometers and has held for long, parks slowly and powers down.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from ..tracking.settings import parse
from .device import Device
from .envelope import Envelope, tightened
from .faults import BadReply, Disconnected, Fault
from .lease import COMMAND_DEADLINE, Lease
from .settings import RunLimits

Reply = dict[str, Any]
Answer = Callable[[Reply | Exception], None]

THINKING = 0.012
"""The time that a policy has between a reading and its command, where the period allows."""
SILENCE = 0.3
"""How long readings may fail before that is a fault."""
OVERLOAD = 0.25
SETTLING, ARRIVAL_TIMEOUT, ARRIVED = 0.25, 2.0, 0.1
RECONNECT_EVERY, PARK_GRACE = 0.5, 10.0
JITTER = 0.001


@dataclass
class Step:
    """One command, answered with the first reading after it. Without one, only the reading."""

    answer: Answer
    command: Callable[[], Array] | None
    late: bool = False
    sent: float | None = None


@dataclass
class Route:
    """A slow move, answered on arrival."""

    answer: Answer
    poses: deque[Array]
    envelope: Envelope
    sent: float = math.inf


@dataclass
class Question:
    """A wait for the operator."""

    answer: Answer


class Guard:
    """`advance` has to be called again by the time that it returns, and after each request."""

    def __init__(self, device: Device, reason: str = "it has not been armed") -> None:
        self.device, self.robot = device, device.robot
        self.disarmed: str | None = reason
        """Why the robot may not move, or nothing while it is armed."""
        self.lease: Lease | None = None
        self.job: Step | Route | Question | None = None
        self.finished = False
        now = time.monotonic()
        self._read_at = self._write_at = self._answered_at = self._easy_at = now
        self._moved_at = self._park_after = now
        self._written_at = -math.inf

    @property
    def period(self) -> float:
        return self.lease.period if self.lease else max(0.05, 1 / self.robot.fastest_rate)

    @property
    def _envelope(self) -> Envelope:
        return self.lease.envelope if self.lease else self.device.envelope

    @property
    def _lead(self) -> float:
        """From the start of a reading to the command that answers it."""
        wanted = self.device.round_trip + THINKING
        return min(wanted, 0.9 * self.period - self.robot.wire_seconds()[1])

    # What people ask for

    def stop(self, reason: str) -> None:
        """Go to the safe state. The first reason stands until the robot is armed again."""
        moving = self.disarmed is None or self.job is not None
        self.disarmed = self.disarmed or reason
        if moving:
            self.device.hold()
            self._park_after = time.monotonic() + PARK_GRACE
        self._finish(Fault(f"{self.robot.name} stopped: {reason}"))

    def arm(self, parked: bool = False, reboot: bool = False) -> None:
        if self.disarmed is None:
            return
        if self.job:
            raise UserError(f"{self.robot.name} is parking: wait until it has")
        if reboot:
            self.device.driver.reboot()
        self.device.identify()
        if not (self.robot.feedback or parked or self.device.target is not None):
            raise UserError(
                f"{self.robot.name} cannot sense its pose, and jumps to the park pose at full "
                "speed when it gets power. Fold it there by hand, then confirm with --parked"
            )
        self.device.power_on()
        self.disarmed = None
        self._easy_at = self._moved_at = self._read_at = time.monotonic()
        self.device.sensed_at = self._read_at

    def release(self, answer: Answer, force: bool = False) -> None:
        """Park, power down and end. With `force`, power down on the spot."""
        self.stop("it was released")

        def end(outcome: Reply | Exception) -> None:
            self.finished = force or not isinstance(outcome, Exception)
            answer(outcome)

        if force and self.device.connected:
            self._power_off(end)
        elif force:
            end({})
        else:
            if self.device.connected or self.device.target is not None:
                self.device.identify()
            self._park(end)

    def ready(self) -> None:
        if not isinstance(self.job, Question):
            raise UserError(f"{self.robot.name} is not waiting for the operator")
        self._finish({})

    # What a run asks for

    def grant(self, holder: str, rate: float, limits: Any, trainer: Any = None) -> None:
        robot, base = self.robot, self.device.envelope
        if self.lease:
            raise UserError(f"{robot.name} is leased to {self.lease.holder}")
        robot.check_rate(rate)
        own = tightened(base.limits, parse(RunLimits, limits, "robot_limits"))
        envelope = Envelope(robot.skeleton, robot.joints, own, base.travel)
        self.lease = Lease(holder, 1 / rate, envelope, trainer)

    def end_lease(self) -> None:
        """The robot stays armed, and finishes the one step that it may have been sent."""
        if self.disarmed is None:
            self._finish(Fault("the lease ended"))
        self.lease = None

    def pause(self) -> None:
        if self.lease:
            self.lease.command_due = math.inf

    def step(self, answer: Answer, command: Any) -> None:
        self._accept()
        now, pose = time.monotonic(), None if command is None else self._pose(command)
        late = now > self._write_at + JITTER and now - self._answered_at > THINKING / 2
        if pose is None:
            self.job = Step(answer, None)
        else:
            speed = self._envelope.limits.speed
            self.job = Step(
                answer, self.device.plan(pose, self._envelope, self.period, speed), late
            )

    def home(self, answer: Answer, pose: Any) -> None:
        self._accept()
        self._go(self._pose(pose), self._envelope, answer)

    def ask(self, answer: Answer) -> None:
        self._accept()
        self.job = Question(answer)

    def _accept(self) -> None:
        self.pause()
        if self.disarmed:
            raise Fault(f"{self.robot.name} is disarmed: {self.disarmed}")
        assert self.lease
        self.lease.beaten_at = min(self.lease.beaten_at, time.monotonic())
        self._finish(Fault("a newer request took its place"))

    def _pose(self, command: Any) -> Array:
        pose = np.array(command, float)
        if pose.shape != (len(self.robot.joints),) or not np.isfinite(pose).all():
            reason = f"the command {command} is not one finite angle for each joint"
            self.stop(reason)
            raise Fault(f"{self.robot.name} stopped: {reason}")
        return pose

    # The loop

    def advance(self) -> float:
        """Do what is due, and return the time at which the next thing is."""
        now = time.monotonic()
        try:
            if self._has_command() and now >= self._write_at:
                self._write(now)
            elif self.lease and self.disarmed is None and (reason := self.lease.lapse(now)):
                self.stop(reason)
            elif now >= self._read_at:
                self._read(now)
        except Fault as fault:
            if isinstance(fault, Disconnected):
                self.device.close()
            self.stop(str(fault))
        due = self.lease.command_due if self.lease and self.disarmed is None else math.inf
        return min(self._read_at, due, self._write_at if self._has_command() else math.inf)

    def _has_command(self) -> bool:
        """A command waits for a good reading after the last one, so nothing moves blind."""
        if self.device.sensed_at < self._written_at:
            return False
        if isinstance(self.job, Step):
            return self.job.command is not None and self.job.sent is None
        return isinstance(self.job, Route) and bool(self.job.poses)

    def _write(self, now: float) -> None:
        job, device = self.job, self.device
        if isinstance(job, Route):
            step = device.plan(job.poses[0], job.envelope, self.period, job.envelope.homing_speed)()
            # A pose counts only once it was sent whole: parking must not end short and let go.
            if device.target is not None and np.allclose(device.target, job.poses[0]):
                job.poses.popleft()
            elif not step.any():
                raise Fault("the limits block its way")
        else:
            assert isinstance(job, Step) and job.command is not None
            job.command()
        job.sent = self._moved_at = self._written_at = time.monotonic()
        # After a delay the whole schedule moves. Catching up would break the speed limit.
        self._write_at = (self._write_at if now < self._write_at + JITTER else now) + self.period
        self._read_at = self._write_at - self._lead

    def _read(self, now: float) -> None:
        device, last = self.device, self.device.sensed_at
        # An actor can outlive its trainer, and must not stand in the next run's way.
        if self.lease and self.disarmed and self.lease.orphaned:
            self.lease = None
        self._read_at = max(self._read_at + self.period, now + self.period / 2)
        if not device.connected:
            return self._reconnect()
        try:
            device.sense()
        except BadReply:
            if time.monotonic() - last > SILENCE:
                raise
            self._read_at = now
            return None
        if device.sensed_at - last > SILENCE + 2 * self.period:
            raise Fault(f"there was no reading for {device.sensed_at - last:.1f} s")
        self._watch(now)
        job = self.job
        if isinstance(job, Step) and (job.command is None or job.sent is not None):
            self._answer(job, now)
        elif isinstance(job, Route) and not job.poses:
            self._arrive(now - job.sent)
        elif not isinstance(job, Step | Route):
            self._rest(now)
        return None

    def _reconnect(self) -> None:
        try:
            self.device.connect(patience=0)
        except (Fault, UserError):
            self._read_at = time.monotonic() + RECONNECT_EVERY

    def _watch(self, now: float) -> None:
        """Raise a fault if the last reading shows one."""
        device, limits, joints = self.device, self._envelope.limits, self.robot.joints
        if self.disarmed is None:
            if hot := device.overheated(limits.temperature):
                self.stop(hot[0])
                self._park_after = now
            elif device.sample.faults:
                raise Fault(device.sample.faults[0])
        if device.target is None or (self.disarmed and not self.job):
            self._easy_at = now
            return
        load = np.abs(device.sample.values.get("load", 0))
        if load.max() <= limits.load:
            self._easy_at = now
        elif now - self._easy_at > OVERLOAD:
            raise Fault(f"{joints[load.argmax()]} is blocked: its load is {load.max():.0%}")
        if device.position is not None:
            error = np.abs(device.position - device.target)
            if error.max() > limits.following_error:
                joint = joints[error.argmax()]
                raise Fault(f"{joint} is blocked or limp: it is {error.max():.2f} rad off target")

    def _answer(self, job: Step, read_at: float) -> None:
        device = self.device
        assert self.lease and device.target is not None
        if job.sent is None:
            self._write_at = max(self._write_at, read_at + self._lead)
        self._answered_at = time.monotonic()
        self.lease.command_due = self._answered_at + COMMAND_DEADLINE
        values = {name: row.tolist() for name, row in device.sample.values.items()}
        times = {"time": device.sensed_at, "sent": job.sent or read_at}
        counts = {"late": job.late, "bad_replies": device.bad_replies}
        self._finish({"command": device.target.tolist(), **values, **times, **counts})

    def _arrive(self, waited: float) -> None:
        position, target = self.device.position, self.device.target
        error = np.zeros(1) if position is None or target is None else np.abs(position - target)
        if waited > SETTLING and error.max() < ARRIVED:
            self._finish({})
        elif waited > ARRIVAL_TIMEOUT:
            raise Fault(f"{self.robot.joints[error.argmax()]} is blocked: it did not arrive")

    def _rest(self, now: float) -> None:
        """Park an idle arm before holding overheats it."""
        device, limits = self.device, self._envelope.limits
        if device.target is None or now < self._park_after:
            return
        if "temperature" in device.sample.values:
            tired = bool(device.overheated(limits.temperature))
        else:
            tired = now - self._moved_at > limits.hold_seconds
        if not tired:
            return
        self._park_after = now + PARK_GRACE
        if self.disarmed:
            self._park(lambda outcome: None)
        elif self.robot.park is not None:
            question = self.job

            def wait_again(outcome: Reply | Exception) -> None:
                self.job = question
                if isinstance(outcome, Exception):
                    self._finish(outcome)

            # It keeps its power, so that the next lease needs no person to vouch for its pose.
            self._go(self.robot.park, device.envelope, wait_again)

    def _go(self, pose: Array, envelope: Envelope, answer: Answer) -> None:
        if (start := self.device.target) is None:
            raise Fault("the servos have no power")
        poses = envelope.route(start, envelope.clip(pose), self.period)
        self.job = Route(answer, deque(poses), envelope)

    def _park(self, answer: Answer) -> None:
        """Go to the park pose and power down."""

        def arrived(outcome: Reply | Exception) -> None:
            answer(outcome) if isinstance(outcome, Exception) else self._power_off(answer)

        if self.device.target is None:
            return answer({})
        if self.robot.park is None:
            raise Fault("it has no `park` pose")
        self.device.hold()
        return self._go(self.robot.park, self.device.envelope, arrived)

    def _power_off(self, answer: Answer) -> None:
        try:
            self.device.power_off()
        except Fault as fault:
            answer(fault)
        else:
            answer({})

    def _finish(self, outcome: Reply | Exception) -> None:
        job, self.job = self.job, None
        if isinstance(outcome, Exception):
            self.pause()
        if job:
            job.answer(outcome)

    def status(self) -> Reply:
        return {
            "name": self.robot.name,
            "armed": self.disarmed is None,
            "reason": self.disarmed,
            "leased_to": self.lease and self.lease.holder,
            "waiting_for_operator": isinstance(self.job, Question),
            **self.device.report(),
        }
