"""Whether a robot can take the place of an environment's body, and on what terms."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..envs.body import Array
from ..envs.recipe import EnvRecipe
from ..envs.task import Task, TaskEnv
from ..tracking.errors import UserError
from .robot import Robot

TOOL_READINGS = {"command", "pose", "velocity", "force"}
REMEDIES = {"tip": "give it a camera and calibrate that", "force": "give it `sensors.force`"}


@dataclass(frozen=True)
class Setting:
    """A task, with the joints and the period of the body that the robot replaces."""

    task: Task
    joints: list[str]
    dt: float
    env: type[TaskEnv] = TaskEnv
    stiffness: Array | None = None
    """The wrist's, if the task commands the tool's pose and not the joints."""


def task_for(robot: Robot, recipe: EnvRecipe) -> Setting:
    """Refuses an environment that this robot cannot stand in for."""
    with closing(recipe.make(1)) as env:
        if not (isinstance(env, TaskEnv) and env.body.takes in (robot.mechanism.takes, "pose")):
            commands = robot.mechanism.commands
            raise UserError(f"env: {robot.name} needs a Task whose body takes {commands}")
    task, body = env.task, env.body
    robot.check_rate(1 / body.dt)
    if body.takes == "pose":
        if not (robot.file.sensors.force and robot.file.origin):
            raise UserError(
                f"the task commands a tool's pose, for which {robot.name} needs `sensors.force` "
                "and `origin` in its robot file"
            )
        _require_sensors(robot, task, TOOL_READINGS)
        stiffness = np.ravel(getattr(body, "stiffness"))  # noqa: B009
        return Setting(task, robot.joints, body.dt, type(env), stiffness)
    if not set(body.joints) <= set(robot.joints):
        raise UserError(
            f"the task moves the joints {', '.join(body.joints)}, "
            f"but {robot.name} has {', '.join(robot.joints)}"
        )
    _require_sensors(robot, task, robot.sensors)
    return Setting(task, body.joints, body.dt, type(env))


def _require_sensors(robot: Robot, task: Task, sensors: set[str]) -> None:
    if missing := sorted(set(task.sensors) - sensors):
        remedies = "".join(f": {REMEDIES[name]}" for name in missing if name in REMEDIES)
        raise UserError(f"{robot.name} does not sense {', '.join(missing)}{remedies}")
