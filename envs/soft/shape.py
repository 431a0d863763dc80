"""`rollyard/SoftShape-v0`: bring every strain of a fully driven arm to a target."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from ...tracking.errors import UserError
from ...tracking.settings import Positive, Settings
from ..batch import split_arguments
from ..body import Array, Readings
from ..task import Task, TaskEnv
from .body import CosseratBody
from .design import REST, designed
from .kinematics import backbone
from .offers import ShapeControl

TOLERANCE = 0.01
"""Of the largest error in any strain."""


class ShapeSettings(Settings):
    """The task's `env_args`."""

    design: dict[str, Any] = {}
    """Changes to the octopus arm: any key of `SoftArm`."""
    target: tuple[float, float, float, float, float, float] = (0, 0, 0, 1, 0.5, 0)
    """Every piece's torsion, two bendings, stretch and two shears."""
    rate: Annotated[float, Field(ge=50, le=10_000)] = 1000
    seconds: Positive = 8.0


class SoftShape(Task):
    sensors = ("strain", "strain_rate")

    def __init__(self, control: ShapeControl, settings: ShapeSettings) -> None:
        arm = control.arm
        self.offers, self.metadata = (control,), {"joints": arm.joints}
        self.horizon = max(round(settings.seconds / control.dt), 1)
        self._dofs = np.array(arm.dofs)
        self.action_space = Box(-arm.full_command, arm.full_command, self._dofs.shape, np.float32)
        self.observation_space = Box(-np.inf, np.inf, (3 * len(self._dofs),), np.float32)
        shape = np.tile(np.array(settings.target, float), (arm.piece_count, 1))
        if np.delete(shape[0] - REST, arm.free).any():
            raise UserError(f"env_args.target: with {arm.strains} strains the arm cannot take it")
        self._rest = np.tile(REST, arm.piece_count)[self._dofs]
        self._target = shape.ravel()[self._dofs]
        lengths = np.full(arm.piece_count, arm.length / arm.piece_count)
        self._tip = backbone(shape, lengths, arm.axes)[-1]

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        return np.zeros((len(ids), len(self._dofs))), None

    def observe(self, readings: Readings) -> Array:
        strain, rate = (readings[name][:, self._dofs] for name in self.sensors)
        target = np.broadcast_to(self._target - self._rest, strain.shape)
        return np.concatenate((strain - self._rest, rate, target), axis=1, dtype=np.float32)

    def _miss(self, readings: Readings) -> Array:
        return np.asarray(np.abs(readings["strain"][:, self._dofs] - self._target).max(axis=1))

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return -self._miss(after)

    def measures(self, readings: Readings) -> dict[str, Array]:
        miss, error = self._miss(readings), np.linalg.norm(readings["tip"] - self._tip, axis=1)
        return {"error": error, "strain_error": miss, "success": miss < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._tip)


class StraightStart(CosseratBody):
    """Episodes begin with the arm straight, and its load takes hold from then on."""

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self.straighten(ids)


def soft_shape(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """The shape task on simulated octopus arms."""
    settings, options = split_arguments(ShapeSettings, arguments)
    dt = 1 / settings.rate
    # The command jumps at each step, and a controller that cancels stiff forces feels the detail.
    arm = designed("octopus", {"max_step": dt / 3} | settings.design)
    if arm.actuation != "wrench":
        raise UserError("env_args.design.actuation: this task drives every strain, with wrench")
    task = SoftShape(ShapeControl(arm, dt), settings)
    return TaskEnv(task, StraightStart(arm, num_envs, dt), **options)
