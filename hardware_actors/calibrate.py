"""Fitting joint zeros, signs and the camera's pose, and saving them in the robot file."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ..envs.body import Array
from ..envs.kinematics import Skeleton
from ..tracking.errors import UserError
from ..tracking.files import replacing
from .body import RobotBody
from .device import Device
from .drivers.base import retried
from .faults import Fault, LostSight
from .operations import find_robot, guard_status, guarded, release
from .robot import Robot

SPREAD = 0.35
"""Poses lie this close to zero, where an arm is clear of everything even if a sign is wrong."""
SHORTEST_LEVER = 0.03
"""A joint that moves the marker by less than this for each radian cannot be fitted."""
LARGEST_ZERO, LARGEST_MISFIT, HAND_MOVE = 0.5, 0.01, 0.15
SIGHTINGS, FEWEST_POSES, RATE = 5, 12, 20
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
            result = _fit_to_camera(robot, *_sightings(robot, poses))
            _save(Path(path), result)
        # The guard still has the old calibration.
        if guard_status(robot.name):
            release(robot.name)
        return result
    if not robot.feedback:
        raise UserError(f"{robot.name} cannot sense its joints, so it needs `sensors.camera`")
    result = _by_hand(robot, ask)
    _save(Path(path), result)
    try:
        Robot(find_robot(Path(path)))
    except UserError as error:
        raise UserError(f"the calibration is saved in {path}, but {error}") from None
    return result


def _levers(skeleton: Skeleton, count: int) -> Array:
    """How the tip moves as each joint turns from zero: `[joint, 3]`, in metres for each radian."""
    tips = skeleton.tip(1e-3 * np.eye(count + 1, count))
    return np.asarray((tips[:-1] - tips[-1]) / 1e-3)


def _joints(robot: Robot, zero: Array, gain: Array) -> dict[str, Any]:
    return {
        name: {"zero": round(z, 4), "sign": 1 if g > 0 else -1, "scale": round(abs(g), 4)}
        for name, z, g in zip(robot.joints, zero.tolist(), gain.tolist(), strict=True)
    }


def _by_hand(robot: Robot, ask: Callable[[str], object]) -> dict[str, Any]:
    if guard_status(robot.name):
        raise UserError(f"the arm has to be limp: run `rollyard robot release {robot.name}` first")
    with closing(Device(robot, robot.file.port)) as device:
        device.connect()
        if device.driver.holding(None):
            raise UserError("the arm has to be limp: support it, and switch its power off and on")

        def own_angles(instruction: str) -> Array:
            ask(f"{instruction}, then press Enter. ")
            return retried(device.driver.sense).values["position"]

        zero = own_angles(f"Hold the arm with every joint at the zero of {robot.urdf.name}")
        gain = np.abs(robot.gain)
        for i, lever in enumerate(_levers(robot.skeleton, len(zero))):
            axis = int(np.abs(lever).argmax())
            way = f"so that the tip moves {DIRECTIONS[axis][int(lever[axis] > 0)]}"
            if np.linalg.norm(lever) < SHORTEST_LEVER:
                way = "in its positive direction (a gripper opens)"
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
    return {"calibration": {"joints": _joints(robot, zero, gain)}, "park": robot.named(rest)}


def _sightings(robot: Robot, count: int) -> tuple[Array, Array]:
    """Poses that the arm went to, and where the camera saw its marker."""
    rng, poses, points = np.random.default_rng(0), [], []
    moves = np.linalg.norm(_levers(robot.skeleton, len(robot.joints)), axis=1) > SHORTEST_LEVER
    rate = robot.file.rate or min(RATE, robot.fastest_rate)
    with closing(RobotBody(robot, robot.joints, 1 / rate)) as body:
        assert body.tracker
        try:
            for wanted in rng.uniform(-SPREAD, SPREAD, (count, len(moves))) * moves:
                if not robot.envelope.allows(wanted := robot.envelope.clip(wanted)):
                    continue
                body.go_to(wanted)
                with suppress(LostSight):
                    seen = []
                    for _ in range(SIGHTINGS):
                        time.sleep(0.04)
                        seen.append(body.tracker.look(0.5)[1])
                    status = body.guard.request("status")
                    measured = list(status["readings"].get("position", {}).values())
                    poses.append(measured or status["target"])
                    points.append(np.median(seen, axis=0))
        except BaseException:
            body.stop("its calibration was interrupted")
            raise
    if len(poses) < FEWEST_POSES:
        raise Fault(f"the marker was seen in only {len(poses)} of {count} poses: move the camera")
    return np.array(poses), np.array(points)


def _fit_to_camera(robot: Robot, poses: Array, seen: Array) -> dict[str, Any]:
    moved = np.flatnonzero(np.ptp(poses, axis=0) > SPREAD / 2)
    # Turning the first joint's zero looks exactly like moving the camera, so that zero stays.
    zeroed = moved[1:]
    # Servos that measure their angle have an exact scale. Pulse-driven ones do not.
    scaled = moved[: 0 if robot.feedback else None]

    def unpack(x: Array, signs: Any) -> tuple[Array, Array]:
        zero, gain = np.zeros(poses.shape[1]), np.ones(poses.shape[1])
        zero[zeroed], gain[scaled] = x[: len(zeroed)], 1 + x[len(zeroed) :]
        gain[moved] *= signs
        return zero, gain

    def place_camera(x: Array, signs: Any) -> tuple[Any, Array, Array]:
        zero, gain = unpack(x, signs)
        tips = robot.skeleton.tip(gain * (poses - zero))
        turn = Rotation.align_vectors(tips - tips.mean(axis=0), seen - seen.mean(axis=0))[0]
        position = tips.mean(axis=0) - turn.apply(seen.mean(axis=0))
        return turn, position, turn.apply(seen) + position - tips

    def residuals(x: Array, signs: Any) -> Array:
        # The small pull towards zero settles what the poses leave undecided.
        return np.append(place_camera(x, signs)[2], 0.01 * x)

    start, bounds = np.zeros(len(zeroed) + len(scaled)), (-LARGEST_ZERO, LARGEST_ZERO)
    fits = {
        signs: least_squares(residuals, start, bounds=bounds, args=(signs,), max_nfev=20)
        for signs in itertools.product((1, -1), repeat=len(moved))
    }
    signs = min(fits, key=lambda signs: fits[signs].cost)
    turn, position, errors = place_camera(fits[signs].x, signs)
    if (misfit := float(np.sqrt(np.square(errors).sum(axis=1).mean()))) > LARGEST_MISFIT:
        raise Fault(
            f"the best fit is still {1000 * misfit:.0f} mm off, so nothing was saved: check the "
            "marker's size, the field of view, and that the marker is at the tip"
        )
    zero, gain = unpack(fits[signs].x, signs)
    joints = _joints(robot, robot.zero + zero / robot.gain, robot.gain * gain)
    camera = {
        "position": position.round(4).tolist(),
        "rotation": turn.as_rotvec().round(5).tolist(),
    }
    result = {"calibration": {"joints": joints, "camera": camera}, "misfit": misfit}
    if robot.park is not None:
        # The arm rests where it did before, and that place now has other angles.
        result["park"] = robot.named(robot.envelope.clip(gain * (robot.park - zero)))
    return result | {"poses": len(poses)}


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
