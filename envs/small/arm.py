"""Cliff and Monteiro's task: move a block in an AL5B's gripper to a fixed goal.

`rollyard/LowCostArm-v0` is the form that they gave PILCO, and `rollyard/LowCostArmDiscrete-v0` the
form that they gave the tabular agents.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from pydantic import Field

from ...tracking.settings import Count, NonNegative, Positive, Settings
from ..batch import split_arguments
from ..body import Array, Readings
from ..task import Task, TaskEnv
from .cost import SaturatingCost
from .grid import Grid
from .planar_arm import HIGH, JOINTS, LOW, PlanarArm, tip_of

BLOCK = 0.04
"""The edge of the block, in metres."""
POSITIONS = 16
INCREMENT = (HIGH - LOW) / (POSITIONS - 1)
START = LOW + INCREMENT * (7, 15, 11)
"""As upright as the elbow allows."""
GOAL = LOW + INCREMENT * (10, 11, 6)
"""The goal is where the block is when the moving joints have these angles."""
GRID = Grid(low=[-0.34, -0.01, -0.27], high=[0.34, 0.01, 0.41], cells=[34, 1, 34])


class ArmSettings(Settings):
    """The task's `env_args`."""

    joints: Annotated[int, Field(ge=1, le=3)] = 3
    """How many joints move, from the shoulder outwards."""
    motion: Literal["unconstrained", "incremental"] = "unconstrained"
    """Whether an action gives each joint's angle, or changes it by at most one increment."""
    noise: NonNegative = 2e-6
    """The variance of each measured coordinate, in m². The paper also tries 1e-5."""
    goal: tuple[float, float, float] | None = None
    """Another goal, in metres from the base."""
    tolerance: Positive = 0.01
    """The distance from the goal that counts as success."""
    steps: Count = 20
    """The length of an episode."""
    rate: Annotated[float, Field(ge=1, le=500)] = 10
    """Commands per second."""


class DiscreteArmSettings(ArmSettings):
    """A step's reward is -alpha d^n at a distance d, and the last one's beta / (1 + d^m)."""

    tolerance: Positive = BLOCK / 2
    """The distance from the goal at which an episode ends."""
    steps: Count = 100
    """The most steps in an episode."""
    alpha: NonNegative = 1.0
    beta: NonNegative = 1.0
    n: Positive = 1.0
    m: Positive = 1.0


class BlockTask(Task):
    """The policy sees the block's position and nothing else. The reward is 1 minus the cost."""

    sensors = ("tip",)

    def __init__(self, settings: ArmSettings) -> None:
        self._settings, self.horizon, moving = settings, settings.steps, settings.joints
        self._incremental = settings.motion == "incremental"
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float32)
        self.action_space = Box(-1, 1, (moving,), np.float32)
        reached = tip_of(np.append(GOAL[:moving], START[moving:])[None])[0]
        self.goal = np.array(settings.goal or reached)
        self.metadata = {"joints": list(JOINTS), "goal": self.goal.tolist()}
        self._cost = SaturatingCost(
            point=((1, 0, 0), (0, 1, 0), (0, 0, 1)),
            target=tuple(self.goal.tolist()),
            widths=(BLOCK / 2, BLOCK, 2 * BLOCK, 4 * BLOCK),
        )
        self.offers = (self._cost,)
        # A command is `action @ self._stride`, added to the last command or to `self._middle`.
        stride = INCREMENT if self._incremental else (HIGH - LOW) / 2
        self._stride = np.diag(stride)[:moving]
        self._middle = np.append((HIGH + LOW)[:moving] / 2, START[moving:])

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        return np.tile(START, (len(ids), 1)), None

    def rest_command(self, position: Array) -> Array:
        return position

    def command(self, action: Array, readings: Readings) -> Array:
        origin = readings["command"] if self._incremental else self._middle
        move = np.minimum(np.maximum(action, -1), 1) @ self._stride
        return np.asarray(np.minimum(np.maximum(origin + move, LOW), HIGH))

    def observe(self, readings: Readings) -> Array:
        return readings["tip"].astype(np.float32)

    def _distance(self, readings: Readings) -> Array:
        miss = readings["tip"] - self.goal
        return np.asarray(np.sqrt(np.vecdot(miss, miss)))

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return 1 - self._cost(after["tip"])

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = self._distance(readings)
        return {"error": error, "success": error < self._settings.tolerance}

    def marker(self) -> Array:
        return self.goal


class DiscreteBlockTask(BlockTask):
    """Each joint picks one of 16 angles, or one of three moves. Reaching the goal ends it."""

    _settings: DiscreteArmSettings

    def __init__(self, settings: DiscreteArmSettings) -> None:
        super().__init__(settings)
        self._options = 3 if self._incremental else POSITIONS
        self.action_space = MultiDiscrete([self._options] * settings.joints)  # type: ignore[assignment]
        self.offers = (GRID,)

    def command(self, action: Array, readings: Readings) -> Array:
        return super().command(action.astype(float) * (2 / (self._options - 1)) - 1, readings)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        s, d = self._settings, self._distance(after)
        return np.where(d < s.tolerance, s.beta / (1 + d**s.m), -s.alpha * d**s.n)

    def terminated(self, readings: Readings) -> Array:
        return self._distance(readings) < self._settings.tolerance


def continuous(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    settings, options = split_arguments(ArmSettings, arguments)
    body = PlanarArm(num_envs, 1 / settings.rate, settings.noise**0.5)
    return TaskEnv(BlockTask(settings), body, **options)


def discrete(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    settings, options = split_arguments(DiscreteArmSettings, arguments)
    body = PlanarArm(num_envs, 1 / settings.rate, settings.noise**0.5)
    return TaskEnv(DiscreteBlockTask(settings), body, **options)
