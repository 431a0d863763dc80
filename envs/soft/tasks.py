"""`rollyard/SoftReach-v0` and `rollyard/SoftTrack-v0`: put a soft arm's tip on a goal."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from ...tracking.errors import UserError
from ...tracking.settings import NonNegative, Positive, Settings
from ..batch import split_arguments
from ..body import Array, Readings
from ..spec import Goals
from ..task import Task, TaskEnv
from .body import CosseratBody
from .design import designed
from .offers import HOME, TipControl

TOLERANCE = 0.005
SPEED = 2.0
"""How fast a full action moves a command, in ranges per second."""
LEAD_IN = 2.0
"""Seconds in which the goal moves from the resting tip onto the path. They are not scored."""


def tip_reward(tip: Array, goal: Array, action: Array, metre: float) -> Array:
    distance = np.sqrt(np.vecdot(tip - goal, tip - goal)) / metre
    reward: Array = np.exp(-distance / TOLERANCE) - 20 * distance
    return reward


class TipSettings(Settings):
    """The `env_args` of both tasks."""

    arm: Literal["pneumatic", "tendon"] = "pneumatic"
    design: dict[str, Any] = {}
    """Changes to the arm: any key of `SoftArm`."""
    rate: Annotated[float, Field(ge=5, le=1000)] = 20
    """Commands per second."""
    seconds: Positive = 3.0
    load: NonNegative = 0
    """A mass at the tip, as a share of the arm's. No controller is told of it."""
    image: bool = False
    """Observe the tip and the goal in a camera's pixels."""
    discrete: bool = False
    """An action raises or lowers one command, or holds them all."""


class TrackSettings(TipSettings):
    rate: Annotated[float, Field(ge=5, le=1000)] = 100
    path: Literal["circle", "eight"] = "circle"
    radius: Positive = 0.04
    seconds: Positive = 10.0
    """For the one lap."""


class TipTask(Task):
    """Actions move the commands. It reads only `command`, `tip` and the measured actuators."""

    def __init__(self, control: TipControl, size: int, discrete: bool) -> None:
        arm, count = control.arm, control.actuators
        self.control, self.offers = control, (control,)
        self.sensors = ("tip", arm.actuation)
        self.horizon = max(round(control.seconds / control.dt), 1)
        space: Any = Discrete(2 * count + 1) if discrete else Box(-1, 1, (count,), np.float32)
        self.action_space = space
        self.observation_space = Box(-np.inf, np.inf, (4 * control.dims + 2 * count,), np.float32)
        self.metadata = {
            "joints": arm.joints,
            "full_command": arm.full_command,
            "command_per_action": control.stride * arm.full_command,
        }
        self._moves = (
            np.vstack((np.zeros(count), np.eye(count), -np.eye(count))) if discrete else None
        )
        self._axes, self._clock = arm.axes, np.zeros(size, int)
        self._depth = arm.length * (1 + HOME * arm.linear_statics().sum(axis=0)[3::6].mean())
        self._reward = partial(tip_reward, metre=control.metre)
        self._goal, self._velocity = np.zeros((2, size, control.dims))

    def dome(self, across: Array, rise: Array | float = 0.0) -> Array:
        """The points over `[..., 2]` sideways offsets that a bend of the resting arm reaches."""
        depth = self._depth - 0.6 * np.vecdot(across, across) / self._depth - rise
        return np.asarray(depth[..., None] * self._axes[0] + across @ self._axes[1:])

    @abstractmethod
    def _begin(self, ids: Array, rngs: Sequence[np.random.Generator]) -> None:
        """Choose the episodes' goals."""

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        self._clock[ids] = 0
        self._begin(ids, rngs)
        return np.full(
            (len(ids), self.control.actuators), HOME * self.control.arm.full_command
        ), None

    def rest_command(self, position: Array) -> Array:
        return position

    def command(self, action: Array, readings: Readings) -> Array:
        self._clock += 1
        full = self.control.arm.full_command
        move = action if self._moves is None else self._moves[action.astype(int).ravel()]
        target: Array = readings["command"] + self.control.stride * full * move.clip(-1, 1)
        return target.clip(0, full)

    def observe(self, readings: Readings) -> Array:
        arm, tip = self.control.arm, self.control.seen(readings["tip"])
        drives = (readings[name] / arm.full_command for name in ("command", arm.actuation))
        parts = (tip, self._goal, self._goal - tip, self._velocity, *drives)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return self._reward(self.control.seen(after["tip"]), self._goal, action)

    def distance(self, readings: Readings) -> Array:
        miss = self.control.seen(readings["tip"]) - self._goal
        return np.asarray(np.sqrt(np.vecdot(miss, miss)) / self.control.metre)

    def privileged(self, readings: Readings) -> Array:
        return np.hstack((readings["strain"], readings["strain_rate"]))


class SoftReach(TipTask):
    """Goals lie within 30% of the arm's length of its axis, and 3% of its resting reach."""

    def __init__(self, control: TipControl, size: int, settings: TipSettings) -> None:
        super().__init__(control, size, settings.discrete)
        d = control.dims
        self.goals = Goals(slice(0, d), slice(d, 2 * d), self._reward, slice(2 * d, 3 * d))
        self._point = np.zeros((size, 3))

    def _begin(self, ids: Array, rngs: Sequence[np.random.Generator]) -> None:
        area, turn, rise = np.array([rng.random(3) for rng in rngs]).T
        length = self.control.arm.length
        across = 0.3 * length * np.sqrt(area) * [np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)]
        self._point[ids] = self.dome(across.T, 0.03 * length * (2 * rise - 1))
        self._goal = self.control.seen(self._point)

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = self.distance(readings)
        return {"error": error, "success": error < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._point[0])


class SoftTrack(TipTask):
    """One lap, from a random point and in a random direction. `error` is the lap's mean."""

    def __init__(self, control: TipControl, size: int, settings: TrackSettings) -> None:
        super().__init__(control, size, settings.discrete)
        if settings.radius > control.arm.length / 2:
            raise UserError(f"env_args.radius: {settings.radius:g} m is beyond the arm's reach")
        self._settings, self._lead = settings, round(LEAD_IN / control.dt)
        self._start, self._direction, self._sum, self._worst = np.zeros((4, size))

    def _path(self, steps: Array) -> Array:
        settings, time = self._settings, steps * self.control.dt
        angle = self._start + self._direction * 2 * np.pi * time / settings.seconds
        second = np.sin(angle) if settings.path == "circle" else np.sin(2 * angle) / 2
        grown = settings.radius * np.sin(np.pi / 2 * np.minimum(time / LEAD_IN, 1)) ** 2
        return self.dome(grown[..., None] * np.stack((np.cos(angle), second), axis=-1))

    def _aim(self) -> None:
        self._goal, following = self.control.seen(self._path(self._clock + np.arange(2)[:, None]))
        self._velocity = (following - self._goal) / self.control.dt

    def _begin(self, ids: Array, rngs: Sequence[np.random.Generator]) -> None:
        start, direction = np.array([rng.random(2) for rng in rngs]).T
        self._start[ids], self._direction[ids] = 2 * np.pi * start, np.where(direction < 0.5, 1, -1)
        self._sum[ids] = self._worst[ids] = 0
        self._aim()

    def command(self, action: Array, readings: Readings) -> Array:
        command = super().command(action, readings)
        self._aim()
        return command

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        scored = self.distance(after) * (self._clock > self._lead)
        self._sum += scored
        self._worst = np.maximum(self._worst, scored)
        return super().reward(before, action, after)

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = self._sum / np.maximum(self._clock - self._lead, 1)
        return {"error": error, "worst_error": self._worst.copy(), "success": error < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._path(self._clock)[0])


def _make(task: Any, schema: type[TipSettings], num_envs: int = 1, **arguments: Any) -> TaskEnv:
    settings, options = split_arguments(schema, arguments)
    arm, dt = designed(settings.arm, settings.design), 1 / settings.rate
    if arm.actuation == "wrench":
        raise UserError("env_args.design.actuation: this task needs chambers or tendons")
    body = CosseratBody(arm.changed(tip_mass=arm.tip_mass + settings.load * arm.mass), num_envs, dt)
    seconds = settings.seconds + LEAD_IN * isinstance(settings, TrackSettings)
    control = TipControl(
        arm.changed(tip_mass=0, load_time=0), dt, seconds, SPEED * dt, settings.image
    )
    return TaskEnv(task(control, num_envs, settings), body, **options)


def soft_reach(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """Reaching, on simulated arms."""
    return _make(SoftReach, TipSettings, num_envs, **arguments)


def soft_track(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """Path following, on simulated arms."""
    return _make(SoftTrack, TrackSettings, num_envs, **arguments)
