"""`rollyard/ArmReach-v0`: bring an arm's tip to a goal and keep it there."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from ..tracking.settings import Settings
from .arms import Arm, find_arm
from .batch import split_arguments
from .body import Array, Readings
from .spec import Goals
from .task import Task, TaskEnv

TOLERANCE = 0.01
SECONDS = 3.0
MAX_SPEED = 1.5
"""How fast a full action moves a joint's target, in rad/s."""
START_SPREAD = 0.3


def reach_reward(tip: Array, goal: Array, action: Array, sparse: bool = False) -> Array:
    miss = tip - goal
    distance = np.sqrt(np.vecdot(miss, miss))
    if sparse:
        return np.where(distance < TOLERANCE, 0.0, -1.0)
    action = action.clip(-1, 1)
    effort = np.vecdot(action, action) / action.shape[-1]
    near_table = np.maximum(0.02 - tip[..., 2], 0)
    # The distance guides from afar; the narrow peak pays for the last millimetres.
    reward: Array = np.exp(-distance / TOLERANCE) - 10 * distance - 0.1 * effort - 20 * near_table
    return reward


class Reach(Task):
    """Actions move the joints' targets. The policy sees the targets, the tip and the goal.

    It never sees joint angles, because hobby servos do not report them.
    """

    sensors = ("tip",)

    def __init__(
        self, arm: Arm, size: int, dt: float, limits: tuple[Array, Array], sparse: bool = False
    ) -> None:
        joints = len(arm.joints)
        self.arm, self.horizon = arm, round(SECONDS / dt)
        self.action_space = Box(-1, 1, (joints,), np.float32)
        self.observation_space = Box(-np.inf, np.inf, (2 * joints + 9,), np.float32)
        self._reward = partial(reach_reward, sparse=sparse)
        self.goals = Goals(slice(0, 3), slice(3, 6), self._reward, difference=slice(6, 9))
        self.metadata = {"joints": list(arm.joints), "radians_per_action": MAX_SPEED * dt}
        self._limits, self._stride = limits, MAX_SPEED * dt
        self._goal = np.zeros((size, 3))
        self._last_action = np.zeros((size, joints))

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        arm = self.arm
        draws = np.array([rng.random(3 + len(arm.joints)) for rng in rngs])
        low, high = np.array([arm.goal_radius, arm.goal_azimuth, arm.goal_height]).T
        radius, azimuth, height = (low + (high - low) * draws[:, :3]).T
        self._goal[ids] = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height], 1)
        self._last_action[ids] = 0
        return np.clip(arm.home + START_SPREAD * (2 * draws[:, 3:] - 1), *self._limits), None

    def rest_command(self, position: Array) -> Array:
        return position

    def command(self, action: Array, readings: Readings) -> Array:
        self._last_action = action.clip(-1, 1)
        target: Array = readings["command"] + self._stride * self._last_action
        return target.clip(*self._limits)

    def action_for(self, command: Array, readings: Readings) -> Array:
        return np.asarray((command - readings["command"]) / self._stride).clip(-1, 1)

    def observe(self, readings: Readings) -> Array:
        tip = readings["tip"]
        parts = (tip, self._goal, self._goal - tip, readings["command"], self._last_action)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return self._reward(after["tip"], self._goal, action)

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = np.linalg.norm(readings["tip"] - self._goal, axis=1)
        return {"error": error, "success": error < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._goal[0])


class ReachSettings(Settings):
    """The task's `env_args`."""

    arm: str = "al5b"
    """Which arm."""
    rate: Annotated[float, Field(ge=5, le=500)] = 20
    """Commands per second."""
    sparse: bool = False
    """Reward -1 outside the tolerance and 0 inside it."""


def arm_reach(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """The reaching task on simulated arms."""
    settings, options = split_arguments(ReachSettings, arguments)
    arm = find_arm(settings.arm)
    body = arm.simulate(num_envs, 1 / settings.rate)
    task = Reach(arm, num_envs, body.dt, (body.low, body.high), settings.sparse)
    return TaskEnv(task, body, **options)
