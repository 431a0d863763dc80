"""The robot actor: runs a policy at the robot's rate, on the machine with the cable."""

import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..tracking.errors import TrainingError, UserError
from .faults import Disconnected, Fault
from .operations import find_robot, require_armed
from .processes import find_process, keep_time
from .recording_files import recordings, spool
from .robot import Robot
from .rollout import RobotRollout, reason_for
from .settings import RunLimits

STALL_SECONDS = 30.0
"""A robot whose steps nobody has collected for this long holds still until somebody does."""
POLL_SECONDS = 0.2
REPORT_SECONDS = 0.05
"""How long a call may wait for an answer. Heartbeats and stops queue behind it."""


@dataclass(frozen=True)
class Order:
    """What a run wants of one robot."""

    name: str
    source: str
    recipe: EnvRecipe
    limits: RunLimits
    seed: tuple[int, ...]
    recording: Path
    trainer: dict[str, Any]
    holder: str
    run: str
    """The run's id."""


@dataclass
class Delivery:
    steps: list[Fragment]
    counts: dict[str, int]
    notes: list[str]
    failure: str | None
    recording: dict[str, Any] | None
    """What the recording is about, if the actor's machine cannot write to the run folder."""
    answered: int | None
    """The version of the request whose last step has been delivered by now."""


@dataclass
class _Work:
    request: Request
    endless: bool = False
    """Whether to run the policy until another comes, and not just for what the request asks."""
    steps: int = 0
    under_way: bool = False
    done: bool = False


class RobotActor:
    """The loop has a thread of its own. Calls only hand it policies and take its steps."""

    def __init__(self) -> None:
        self._steps: deque[Fragment] = deque()
        self._notes: deque[str] = deque()
        self._work: _Work | None = None
        self._collected_at, self._faults = time.monotonic(), 0
        self._failure: str | None = None
        self._closing, self._answered = threading.Event(), threading.Event()
        self._loop = threading.Thread(target=self._run, daemon=True)

    def spooled(self, run: str, source: str, sizes: dict[str, int]) -> dict[str, bytes | None]:
        """This robot's recordings for a run, with the content of those that the run has less of."""
        return {
            path.name: path.read_bytes() if path.stat().st_size > sizes.get(path.name, 0) else None
            for path in recordings(spool(run), source)
        }

    def forget(self, run: str, names: list[str]) -> None:
        """Remove this machine's copies of recordings, now that the run has all of them."""
        for name in names:
            (spool(run) / name).unlink(missing_ok=True)
        with suppress(OSError):
            spool(run).rmdir()

    def start(self, order: Order) -> None:
        """Take the lease."""
        self._order = order
        # Policies can be of the user's own classes.
        sys.path.append(str(order.recipe.directory))
        robot = Robot(find_robot(order.name))
        require_armed(robot.file)
        terms = {"limits": order.limits, "trainer": order.trainer, "holder": order.holder}
        self._rollout = RobotRollout.open(robot, order.recipe, order.source, order.seed, **terms)
        body = self._rollout.body
        body.on_wait = self._notes.append
        round_trip = body.guard.request("status")["round_trip"]
        self._notes.extend(robot.slow_replies(round_trip, 1 / body.dt))
        self._remote = find_process(order.trainer) is None
        # Calls hold the interpreter lock for this long before the loop gets it back.
        sys.setswitchinterval(0.001)
        keep_time(real_time=False)
        self._loop.start()

    def _begin_recording(self) -> None:
        order = self._order
        path = spool(order.run) / order.recording.name if self._remote else order.recording
        self._rollout.record(path, env=order.recipe.name, env_args=dict(order.recipe.args))

    def exchange(self, policy: Policy, version: int) -> Delivery:
        """Run this policy from the next step on, and give the steps since the last call."""
        self._take(_Work(Request(policy, version=version), endless=True))
        return self._delivery()

    def ask(self, request: Request) -> None:
        """Take the steps or play the episode that one environment is asked for, and then hold."""
        self._answered.clear()
        self._take(_Work(request))

    def report(self) -> Delivery:
        """The steps since the last call, after a moment's wait for the request's end."""
        self._answered.wait(REPORT_SECONDS)
        return self._delivery()

    def _take(self, work: _Work) -> None:
        if not self._rollout.journal:
            self._begin_recording()
        self._collected_at, self._work = time.monotonic(), work

    def _delivery(self) -> Delivery:
        self._collected_at, work = time.monotonic(), self._work
        answered = work.request.version if work and work.done else None
        steps = [self._steps.popleft() for _ in range(len(self._steps))]
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        counts = self._rollout.counts() | {"faults": self._faults}
        journal = self._rollout.journal if self._remote else None
        about = journal.about if journal else None
        return Delivery(steps, counts, notes, self._failure, about, answered)

    def beat(self) -> None:
        self._rollout.body.guard.notify("beat")

    def stop(self, reason: str) -> None:
        self._closing.set()
        self._rollout.body.stop(reason)

    def finish(self) -> Delivery:
        """End the lease, and give the last steps."""
        self._closing.set()
        # This also ends a reset or a wait for the operator.
        self._rollout.body.guard.notify("end")
        self._loop.join(2)
        self._rollout.close()
        return self._delivery()

    def _run(self) -> None:
        try:
            with self._rollout.driving():
                while not self._closing.is_set():
                    self._advance()
        except Exception as error:
            self._failure = reason_for(error)

    def _advance(self) -> None:
        rollout, work = self._rollout, self._work
        if work and work.done:
            self._closing.wait(POLL_SECONDS / 20)
            return
        if work is None or time.monotonic() - self._collected_at > STALL_SECONDS:
            rollout.pause()
            if work:
                work.under_way = False
            self._closing.wait(POLL_SECONDS / 10)
            return
        try:
            self._step(work)
        except Fault as fault:
            if self._closing.is_set():
                return
            work.under_way = False
            rollout.pause()
            rollout.body.stop(str(fault))
            self._faults += 1
            name = rollout.body.robot.name
            self._notes.append(f"{fault}. It rejoins after `rollyard robot arm {name}`")
            while not (self._closing.wait(POLL_SECONDS) or self._armed()):
                pass

    def _step(self, work: _Work) -> None:
        rollout, request = self._rollout, work.request
        if not (work.endless or work.under_way):
            self._get_going(request)
        step = rollout.step(request.policy, request.version, request.seeds)
        work.under_way = step is not None
        if step is None:
            return
        self._steps.append(step)
        work.steps += 1
        if not work.endless and (work.steps == request.steps if request.steps else step.episodes):
            # The episode stays open. The guard holds the pose and expects no command.
            rollout.body.guard.notify("pause")
            work.done = True
            self._answered.set()

    def _get_going(self, request: Request) -> None:
        rollout, body = self._rollout, self._rollout.body
        if request.steps is None:
            rollout.pause()
        elif body.raw:
            # A reading restarts the guard's schedule, so the hold counts as no late step.
            reading = body.guard.request("step", command=None)
            body.raw["time"] = reading["time"]
            if not np.allclose(reading["command"], body.raw["command"]):
                # The guard has rested the arm in its park pose.
                rollout.pause()

    def _armed(self) -> bool:
        body = self._rollout.body
        try:
            return bool(body.guard.request("status")["armed"])
        except Disconnected:
            # The guard was replaced, and the lease went with it.
            with suppress(TrainingError, UserError):
                stale = body.guard
                body.connect()
                stale.close()
            return False
