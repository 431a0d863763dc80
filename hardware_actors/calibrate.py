"""Fitting joint zeros, signs and the camera's pose, and saving them in the robot file."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from ..envs.body import Array
from ..tracking.errors import UserError
from ..tracking.files import replacing
from .camera_fit import FEWEST_POSES, SHORTEST_LEVER, fit_with_camera, joint_entries, levers
from .device import Device
from .drivers.base import retried
from .operations import find_robot, guard_of, guard_status, guarded, release
from .robot import Robot

HAND_MOVE = 0.15
DIRECTIONS = (("backward (-x)", "forward (+x)"), ("right (-y)", "left (+y)"), ("down", "up"))


def calibrate(
    path: str | Path,
    ask: Callable[[str], object] = input,
    *,
    by_hand: bool = False,
    poses: int = 30,
) -> dict[str, Any]:
    """Calibrate with the camera, which moves the arm, or else by hand. Updates the robot file.

    `ask` shows an instruction and returns when it has been followed.
    """
    robot = Robot(find_robot(Path(path)))
    if poses < FEWEST_POSES:
        raise UserError(f"--poses: should be at least {FEWEST_POSES} (got {poses})")
    if robot.file.sensors.camera and not by_hand:
        with guarded(robot.file):
            result = fit_with_camera(robot, poses)
            _save(Path(path), result)
        # The guard still has the old calibration.
        if guard_status(robot.name):
            release(robot.name)
        return result
    if not (robot.feedback and robot.mechanism.measured == "position"):
        raise UserError(f"{robot.name} has no servos that sense, so it needs `sensors.camera`")
    result = _by_hand(robot, ask)
    _save(Path(path), result)
    try:
        Robot(find_robot(Path(path)))
    except UserError as error:
        raise UserError(f"the calibration is saved in {path}, but {error}") from None
    return result


def _instructions(robot: Robot) -> tuple[str, list[str]]:
    """How to put the robot at zero, and how to turn each joint in its positive direction."""
    if not robot.skeleton:
        zero = "Straighten the arm, and turn each spool until its tendon is just taut"
        return zero, ["so that it winds its tendon in"] * len(robot.joints)
    ways = []
    for lever in levers(robot.skeleton, len(robot.joints)):
        axis = int(np.abs(lever).argmax())
        ways.append(f"so that the tip moves {DIRECTIONS[axis][int(lever[axis] > 0)]}")
        if np.linalg.norm(lever) < SHORTEST_LEVER:
            ways[-1] = "in its positive direction (a gripper opens)"
    return "Hold the arm with every joint at the zero of its URDF", ways


def _by_hand(robot: Robot, ask: Callable[[str], object]) -> dict[str, Any]:
    if guard_of(robot.file):
        raise UserError(f"the arm has to be limp: run `rollyard robot release {robot.name}` first")
    with closing(Device(robot, robot.file.port)) as device:
        device.connect()
        if device.driver.holding(None):
            raise UserError("the arm has to be limp: support it, and switch its power off and on")

        def own_angles(instruction: str) -> Array:
            ask(f"{instruction}, then press Enter. ")
            return retried(device.driver.sense).values["position"]

        to_zero, ways = _instructions(robot)
        zero, gain = own_angles(to_zero), np.abs(robot.gain)
        for i, way in enumerate(ways):
            moved = (
                own_angles(f"From there, turn {robot.joints[i]} by about 30 degrees {way}") - zero
            )
            if not HAND_MOVE < abs(moved[i]) < np.pi:
                raise UserError(
                    f"{robot.joints[i]} turned by {moved[i]:.2f} rad: check its ID under `joints`, "
                    "and that its servo is near the middle of its turn. Nothing was saved"
                )
            gain[i] *= np.sign(moved[i])
        rest = gain * (own_angles("Lay the arm where it rests without power") - zero)
    return {"calibration": {"joints": joint_entries(robot, zero, gain)}, "park": robot.named(rest)}


def _save(path: Path, result: dict[str, Any]) -> None:
    """The user's comments and other keys stay as they are."""
    path, yaml = path.expanduser().resolve(), YAML()
    yaml.default_flow_style = None
    document = yaml.load(path.read_bytes())
    document["calibration"] = document.get("calibration") or {}
    document["calibration"].update(result["calibration"])
    if "park" in result:
        document["park"] = result["park"]
    with replacing(path) as partial:
        yaml.dump(document, partial)
