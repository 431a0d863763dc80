"""Ways to steer a robot's joints for a recording, and the task that they steer in."""

import itertools
import math
import os
import select
import sys
import termios
import time
import tty
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from ..envs.body import Array, Readings
from ..envs.task import Task
from ..tracking.errors import UserError
from .body import RobotBody
from .device import Device
from .excitation import excitation
from .faults import BadReply
from .motion import SILENCE
from .robot import Robot
from .settings import EMULATED

RAISE, LOWER = "1234567890", "qwertyuiop"
KEY_STEP = 0.03


class Pilot(ABC):
    """A policy whose actions are joint targets. Its observations begin with the present ones."""

    state_size = 0

    def __init__(self, robot: Robot) -> None:
        self.robot = robot

    def start(self) -> Array:
        """The pose in which an episode begins."""
        return np.zeros(len(self.robot.joints))

    @abstractmethod
    def steer(self, targets: Array) -> Array: ...

    def act(self, obs: Array, state: Array, rng: Any) -> tuple[Array, Array, dict[str, Array]]:
        return self.steer(obs[0, : len(self.robot.joints)])[None], state, {}

    def share(self, envs: slice) -> Self:
        return self

    def close(self) -> None:  # noqa: B027
        """Give back the terminal or the port."""


class Sweep(Pilot):
    """The excitation for identification. Each episode has one of its own."""

    def __init__(self, robot: Robot, dt: float, steps: int, seed: int) -> None:
        super().__init__(robot)
        self._motions = (
            excitation(robot, (steps + 1) * dt, dt, number) for number in itertools.count(seed)
        )

    def start(self) -> Array:
        self._poses = iter(next(self._motions))
        return np.asarray(next(self._poses))

    def steer(self, targets: Array) -> Array:
        return np.asarray(next(self._poses))


class Keyboard(Pilot):
    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        if not sys.stdin.isatty():
            raise UserError("--keyboard needs a terminal")
        self._terminal = termios.tcgetattr(sys.stdin)
        tty.setcbreak(sys.stdin)

    def keys(self) -> str:
        pairs = zip(RAISE, LOWER, self.robot.joints, strict=False)
        return ", ".join(f"{up}/{down} {joint}" for up, down, joint in pairs)

    def steer(self, targets: Array) -> Array:
        # Keys that piled up count once, so the arm stops when the finger does.
        waiting = select.select([sys.stdin], [], [], 0)[0]
        typed = os.read(sys.stdin.fileno(), 4096).decode(errors="ignore").lower() if waiting else ""
        change = np.zeros(len(targets))
        # An arrow or function key sends an escape sequence, in which digits mean nothing.
        for i, (up, down) in enumerate(zip(RAISE[: len(targets)], LOWER, strict=False)):
            change[i] = ((up in typed) - (down in typed)) * ("\x1b" not in typed)
        return targets + KEY_STEP * self.robot.mechanism.span * change

    def close(self) -> None:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._terminal)


class Leader(Pilot):
    """A limp arm with the same joints, moved by hand. It is only ever read."""

    def __init__(self, robot: Robot, leader: Robot) -> None:
        super().__init__(robot)
        if leader.file.port == EMULATED:
            raise UserError(
                "--leader: no hand can move an emulator. Give an arm's file, or --keyboard"
            )
        alike = leader.mechanism.takes == robot.mechanism.takes
        if not (leader.feedback and alike and set(robot.joints) <= set(leader.joints)):
            raise UserError(f"the leader has to sense the joints {', '.join(robot.joints)}")
        self._columns = leader.mechanism.columns(robot.joints)
        self._device, self._silent_since = Device(leader, leader.file.port), math.inf
        self._device.connect()
        if not self._device.calibrated:
            self.close()
            raise UserError(f"{leader.name} is not calibrated: run `rollyard robot calibrate`")

    def start(self) -> Array:
        self._device.identify()
        return self._pose()

    def _pose(self) -> Array:
        assert self._device.measured is not None
        return self._device.measured[self._columns]

    def steer(self, targets: Array) -> Array:
        try:
            self._device.sense()
        except BadReply:
            self._silent_since = min(self._silent_since, time.monotonic())
            if time.monotonic() - self._silent_since > SILENCE:
                raise
            return targets
        self._silent_since = math.inf
        return self._pose()

    def close(self) -> None:
        self._device.close()


class Demonstration(Pilot):
    """Another pilot's targets as the actions of a task, so that a learner can use the steps."""

    def __init__(self, pilot: Pilot, task: Task, body: RobotBody) -> None:
        super().__init__(pilot.robot)
        self._pilot, self._task, self._body = pilot, task, body

    def steer(self, targets: Array) -> Array:
        return self._pilot.steer(targets)

    def act(self, obs: Array, state: Array, rng: Any) -> tuple[Array, Array, dict[str, Array]]:
        body, space = self._body, self._task.action_space
        wanted = self.steer(np.array(body.raw["command"]))
        command = wanted[None, self.robot.mechanism.columns(body.joints)]
        action = self._task.action_for(command, body.read())
        return action.clip(space.low, space.high).astype(np.float32), state, {}


class Steering(Task):
    """No goal and no reward. It observes the targets, then the angles and the tip if sensed."""

    def __init__(self, pilot: Pilot, horizon: int) -> None:
        robot = pilot.robot
        self._pilot, self.horizon = pilot, horizon
        sensed = robot.mechanism.readings[0], "tip"
        self.sensors = tuple(name for name in sensed if name in robot.sensors)
        size = len(robot.joints) * (1 + robot.feedback) + 3 * ("tip" in robot.sensors)
        bounds = robot.mechanism.bounds(robot.file.limits)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = Box(*np.array([bounds.low, bounds.high], np.float32))

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        return self._pilot.start()[None], None

    def observe(self, readings: Readings) -> Array:
        parts = [readings[name] for name in ("command", *self.sensors)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return np.zeros(1)
