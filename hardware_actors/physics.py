"""The simulated body that a robot file, or its model, names for the robot."""

import inspect
from pathlib import Path

from ..envs.body import Body
from ..envs.recipe import import_user_object
from ..tracking.errors import UserError
from .robot import Robot

BODIES = {"stand_in": "rollyard.envs.stand_in:stand_in"}


def make_body(robot: Robot) -> Body | None:
    """Nothing if the robot has only its URDF."""
    if not (physics := robot.file.physics or robot.model.physics):
        return None
    path = BODIES.get(physics.body, physics.body)
    if ":" not in path:
        raise UserError(f"physics.body: should be {', '.join(BODIES)} or module:factory")
    factory = import_user_object(path, Path(robot.file.directory), "physics.body")
    try:
        inspect.signature(factory).bind(**physics.args)
    except TypeError as error:
        raise UserError(f"physics.args: {physics.body}: {error}") from None
    body, mechanism = factory(**physics.args), robot.mechanism
    if not (isinstance(body, Body) and body.size == 1 and body.takes == mechanism.takes):
        raise UserError(
            f"physics.body: {path} should give one Body that takes {mechanism.commands}"
        )
    if body.joints != robot.joints:
        raise UserError(f"physics.body: its joints are {body.joints}, not {robot.joints}")
    return body
