"""Keeping a robot's time: one job at once, with a reading and at most a command in each period."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..envs.body import Array
from .device import Device
from .envelope import Envelope
from .faults import BadReply, Fault

Reply = dict[str, Any]
Answer = Callable[[Reply | Exception], None]

COMMAND_DEADLINE = 0.2
"""In seconds. Half of this gave false trips on a loaded machine."""
THINKING = 0.012
"""The time that a policy has between a reading and its command, where the period allows."""
SILENCE = 0.3
"""How long readings may fail before that is a fault."""
SETTLING, ARRIVAL_TIMEOUT, ARRIVED = 0.25, 2.0, 0.1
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
    """A slow move, answered on arrival at `end`."""

    answer: Answer
    poses: deque[Array]
    end: Array
    envelope: Envelope
    speed: float
    sent: float


@dataclass
class Question:
    """A wait for the operator."""

    answer: Answer


class Motion:
    """Carries out jobs. Whether the robot may move is the guard's business."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.job: Step | Route | Question | None = None
        self.period = self.idle_period = max(0.05, 1 / device.robot.fastest_rate)
        self.command_due = math.inf
        """Within an episode, when the next command has to be here."""
        self.read_at = self.moved_at = self._write_at = self._answered_at = time.monotonic()
        self._written_at = -math.inf
        self.bad_before = 0
        """The bad replies from before the lease, which are not its run's."""

    @property
    def _lead(self) -> float:
        """From the start of a reading to the command that answers it."""
        wanted = self._device.round_trip + THINKING
        return min(wanted, 0.9 * self.period - self._device.robot.wire_seconds()[1])

    def step(self, answer: Answer, pose: Array | None, envelope: Envelope) -> None:
        if pose is None:
            self.job = Step(answer, None)
            return
        now = time.monotonic()
        late = now > self._write_at + JITTER and now - self._answered_at > THINKING / 2
        self.job = Step(
            answer, self._device.plan(pose, envelope, self.period, envelope.speed), late
        )

    def go(
        self, answer: Answer, pose: Array, envelope: Envelope, run: Envelope | None = None
    ) -> None:
        """`run` has tighter limits, which `pose` itself may lie outside."""
        if (start := self._device.target) is None:
            raise Fault("it has no power")
        poses = envelope.route(start, envelope.clip(pose), self.period, run)
        speed = (run or envelope).homing_speed
        self.job = Route(answer, deque(poses), poses[-1], envelope, speed, math.inf)

    def wait_for(self, answer: Answer, pose: Array) -> None:
        """Answer once the robot has got to `pose` by itself."""
        self.job = Route(answer, deque(), pose, self._device.envelope, 0.0, time.monotonic())

    def finish(self, outcome: Reply | Exception) -> None:
        job, self.job = self.job, None
        if isinstance(outcome, Exception):
            self.command_due = math.inf
        if job:
            job.answer(outcome)

    @property
    def write_at(self) -> float:
        """A command waits for a good reading after the last one, so nothing moves blind."""
        job = self.job
        waiting = (isinstance(job, Step) and job.command is not None and job.sent is None) or (
            isinstance(job, Route) and job.poses
        )
        return (
            self._write_at if waiting and self._device.sensed_at >= self._written_at else math.inf
        )

    def write(self, now: float) -> None:
        job, device = self.job, self._device
        if isinstance(job, Route):
            step = device.plan(job.poses[0], job.envelope, self.period, job.speed)()
            # A pose counts only once it was sent whole: parking must not end short and let go.
            if device.target is not None and np.allclose(device.target, job.poses[0]):
                job.poses.popleft()
            elif not step.any():
                raise Fault("the limits block its way")
        else:
            assert isinstance(job, Step) and job.command is not None
            job.command()
        job.sent = self.moved_at = self._written_at = time.monotonic()
        # After a delay the whole schedule moves. Catching up would break the speed limit.
        self._write_at = (self._write_at if now < self._write_at + JITTER else now) + self.period
        self.read_at = self._write_at - self._lead

    def read(self, now: float) -> bool:
        """Whether there is a new reading. A failed one is tried again at once."""
        device, last = self._device, self._device.sensed_at
        self.read_at = max(self.read_at + self.period, now + self.period / 2)
        try:
            device.sense()
        except BadReply:
            if time.monotonic() - last > SILENCE:
                raise
            self.read_at = now
            return False
        if device.sensed_at - last > SILENCE + 2 * self.period:
            raise Fault(f"there was no reading for {device.sensed_at - last:.1f} s")
        return True

    def settle(self, read_at: float, others: Reply) -> None:
        """End the job if the last reading completes it. `others` are those of other sensors."""
        job = self.job
        if isinstance(job, Step) and (job.command is None or job.sent is not None):
            self._answer(job, read_at, others)
        elif isinstance(job, Route) and not job.poses:
            self._arrive(job, read_at - job.sent)

    def _answer(self, job: Step, read_at: float, others: Reply) -> None:
        device = self._device
        assert device.target is not None
        if job.sent is None:
            self._write_at = max(self._write_at, read_at + self._lead)
        self._answered_at = time.monotonic()
        self.command_due = self._answered_at + COMMAND_DEADLINE
        values = {name: row.tolist() for name, row in device.sample.values.items()}
        times = {"time": device.sensed_at, "sent": job.sent or read_at}
        counts = {"late": job.late, "bad_replies": device.bad_replies - self.bad_before}
        self.finish({"command": device.target.tolist(), **values, **others, **times, **counts})

    def _arrive(self, job: Route, waited: float) -> None:
        robot, measured = self._device.robot, self._device.measured
        error = np.zeros(1) if measured is None else np.abs(measured - job.end)
        if waited > SETTLING and error.max() < ARRIVED * robot.mechanism.span:
            self.finish({})
        elif waited > ARRIVAL_TIMEOUT:
            raise Fault(f"{robot.joints[error.argmax()]} is blocked: it did not arrive")
