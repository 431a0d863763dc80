"""`rollyard/ArmTrack-v0`: keep an arm's tip on a moving target."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field, model_validator

from ..tracking.settings import Settings, Whole
from .arms import Arm, find_arm
from .batch import split_arguments
from .body import Array, Body, Readings
from .kinematics import Skeleton
from .reach import TOLERANCE, Reach
from .task import TaskEnv

SECONDS = 5.0
SETTLING = 0.5
"""The first seconds of an episode, in which the target gathers speed, are not scored."""
START_SPREAD = 0.15
AMPLITUDE = np.array([[0.015, 0.04, 0.015], [0.04, 0.09, 0.04]])
FREQUENCY = (0.2, 0.5)
PREVIEW = 0.15
"""The policy knows where the target will be this many seconds ahead, and twice as many."""
CLOSE = 0.02
SUBSTEP = 0.025


class Track(Reach):
    """The target sways along each axis, around where the model puts the tip at the start."""

    def __init__(self, arm: Arm, size: int, dt: float) -> None:
        self._skeleton = Skeleton(arm.urdf, list(arm.joints), arm.tip)
        super().__init__(arm, size, dt, (self._skeleton.low, self._skeleton.high))
        self.horizon, self.goals = round(SECONDS / dt), None
        self.observation_space = Box(-np.inf, np.inf, (2 * len(arm.joints) + 12,), np.float32)
        self._ahead, self._settling = max(round(PREVIEW / dt), 1), round(SETTLING / dt)
        self._times = np.arange(self.horizon + 2 * self._ahead + 1)[:, None] * dt
        self._path = np.zeros((size, len(self._times), 3))
        self._all, self._step = np.arange(size), np.zeros(size, int)
        self._total_error, self._change = np.zeros((2, size))

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        draws = np.array([rng.uniform(-1, 1, 6 + len(self.arm.joints)) for rng in rngs])
        start = np.clip(self.arm.home + START_SPREAD * draws[:, 6:], *self._limits)
        size, pace = draws[:, None, :3], draws[:, None, 3:6]
        amplitude = np.sign(size) * (AMPLITUDE[0] + np.abs(size) * np.ptp(AMPLITUDE, axis=0))
        rate = 2 * np.pi * (np.mean(FREQUENCY) + pace * np.ptp(FREQUENCY) / 2)
        sway = amplitude * np.sin(rate * self._times) * np.tanh(self._times / SETTLING)
        self._path[ids] = self._skeleton.tip(start)[:, None] + sway
        self._step[ids] = self._total_error[ids] = self._last_action[ids] = 0
        return start, None

    def _target(self, later: int = 0) -> Array:
        target: Array = self._path[self._all, np.minimum(self._step, self.horizon) + later]
        return target

    def command(self, action: Array, readings: Readings) -> Array:
        self._step += 1
        self._change = np.square(action.clip(-1, 1) - self._last_action).mean(axis=1)
        return super().command(action, readings)

    def observe(self, readings: Readings) -> Array:
        now, soon, later = (self._target(k * self._ahead) for k in range(3))
        miss = now - readings["tip"]
        # Standardized, the miss itself is too coarse for the last millimetres.
        parts = (miss, np.tanh(miss / CLOSE), soon - now, later - 2 * soon + now)
        return np.concatenate((*parts, readings["command"], self._last_action), 1, dtype=np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        distance = np.linalg.norm(after["tip"] - self._target(), axis=1)
        self._total_error += distance * (self._step > self._settling)
        reward: Array = np.exp(-distance / TOLERANCE) - 10 * distance - 0.1 * self._change
        return reward

    def privileged(self, readings: Readings) -> Array:
        lead = readings["command"] - readings["position"]
        return np.hstack((self._target() - readings["tip"], lead, readings["velocity"]))

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = self._total_error / np.maximum(self._step - self._settling, 1)
        return {"error": error, "success": error < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._target()[0])


class TrackSettings(Settings):
    """The task's `env_args`."""

    arm: str = "so101"
    """Which arm."""
    rate: Annotated[float, Field(ge=5, le=500)] = 20
    """Commands per second."""
    stand_in: Whole | None = None
    """Use the stand-in for a real SO-101 that has this seed, in place of the simulator."""

    @model_validator(mode="after")
    def _has_a_stand_in(self) -> Self:
        if self.stand_in is not None and self.arm != "so101":
            raise ValueError("only the so101 has a stand_in")
        return self


def arm_track(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """The tracking task on simulated arms."""
    settings, options = split_arguments(TrackSettings, arguments)
    arm, dt = find_arm(settings.arm), 1 / settings.rate
    if settings.stand_in is None:
        body: Body = arm.simulate(num_envs, dt, SUBSTEP)
    else:
        from .stand_in import stand_in

        body = stand_in(settings.stand_in, num_envs, dt, arm.joints)
    return TaskEnv(Track(arm, num_envs, body.dt), body, **options)
