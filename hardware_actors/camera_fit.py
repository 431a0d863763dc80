"""Calibrating with the camera: the robot visits poses, and a model is fitted to the sightings."""

import itertools
import time
from contextlib import closing, suppress
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ..envs.body import Array
from ..envs.kinematics import Skeleton
from ..tracking.errors import UserError
from .body import RobotBody
from .excitation import excitation
from .faults import Fault, LostSight
from .physics import make_body
from .robot import Robot

SPREAD = 0.35
"""Poses lie this close to zero, where an arm is clear of everything even if a sign is wrong."""
SHORTEST_LEVER = 0.03
"""A joint that moves the marker by less than this for each radian cannot be fitted."""
LARGEST_ZERO, LARGEST_MISFIT = 0.5, 0.01
SIGHTINGS, FEWEST_POSES, RATE = 5, 12, 20
SETTLING = 1.0


def levers(skeleton: Skeleton, count: int) -> Array:
    """How the tip moves as each joint turns from zero: `[joint, 3]`, in metres for each radian."""
    tips = skeleton.tip(1e-3 * np.eye(count + 1, count))
    return np.asarray((tips[:-1] - tips[-1]) / 1e-3)


def joint_entries(robot: Robot, zero: Array, gain: Array) -> dict[str, Any]:
    """What goes under `calibration.joints`."""
    gain = gain / robot.mechanism.scale
    return {
        name: {"zero": round(z, 4), "sign": 1 if g > 0 else -1, "scale": round(abs(g), 4)}
        for name, z, g in zip(robot.joints, zero.tolist(), gain.tolist(), strict=True)
    }


def fit_with_camera(robot: Robot, count: int) -> dict[str, Any]:
    """An arm of links gets its joints fitted too. A soft one only places the camera."""
    if skeleton := robot.skeleton:
        moves = np.linalg.norm(levers(skeleton, len(robot.joints)), axis=1) > SHORTEST_LEVER
        wanted = np.random.default_rng(0).uniform(-SPREAD, SPREAD, (count, len(moves))) * moves
        return _fit_links(robot, skeleton, *_sightings(robot, wanted))
    if not (body := make_body(robot)):
        raise UserError(f"{robot.name} needs `physics`, to tell where its tip should be")
    with closing(body):
        poses, seen = _sightings(robot, excitation(robot, 3 * count, 0.1)[::30])
        tips = []
        for pose in poses[:, None]:
            body.reset(np.zeros(1, int), pose)
            for _ in range(round(SETTLING / body.dt)):
                body.step(pose)
            tips.append(body.read()["tip"][0])
    camera, misfit = _accepted(*_align(np.array(tips), seen))
    return {"calibration": {"camera": camera}, "misfit": misfit, "poses": len(poses)}


def _sightings(robot: Robot, wanted: Array) -> tuple[Array, Array]:
    """Poses that the robot went to, and where the camera saw its marker."""
    poses, points = [], []
    rate = robot.file.rate or min(RATE, robot.fastest_rate)
    with closing(RobotBody(robot, robot.joints, 1 / rate)) as body:
        assert body.tracker
        try:
            for pose in filter(robot.envelope.allows, robot.envelope.clip(wanted)):
                body.go_to(pose)
                with suppress(LostSight):
                    seen = []
                    for _ in range(SIGHTINGS):
                        time.sleep(0.04)
                        seen.append(body.tracker.look(0.5)[1])
                    reading = body.guard.request("step", command=None)
                    body.guard.notify("pause")
                    poses.append(reading.get(robot.mechanism.readings[0], reading["command"]))
                    points.append(np.median(seen, axis=0))
        except BaseException:
            body.stop("its calibration was interrupted")
            raise
    if len(poses) < FEWEST_POSES:
        raise Fault(
            f"the marker was seen in only {len(poses)} of {len(wanted)} poses: move the camera"
        )
    return np.array(poses), np.array(points)


def _align(tips: Array, seen: Array) -> tuple[Any, Array, Array]:
    """The camera's rotation and position that take `seen` closest to `tips`, and what is left."""
    turn = Rotation.align_vectors(tips - tips.mean(axis=0), seen - seen.mean(axis=0))[0]
    position = tips.mean(axis=0) - turn.apply(seen.mean(axis=0))
    return turn, position, turn.apply(seen) + position - tips


def _accepted(turn: Any, position: Array, errors: Array) -> tuple[dict[str, Any], float]:
    """What goes under `calibration.camera`, and the misfit, unless that is too large."""
    if (misfit := float(np.sqrt(np.square(errors).sum(axis=1).mean()))) > LARGEST_MISFIT:
        raise Fault(
            f"the best fit is still {1000 * misfit:.0f} mm off, so nothing was saved: check the "
            "marker's size, the field of view, and that the marker is at the tip"
        )
    rotation = turn.as_rotvec().round(5).tolist()
    return {"position": position.round(4).tolist(), "rotation": rotation}, misfit


def _fit_links(robot: Robot, skeleton: Skeleton, poses: Array, seen: Array) -> dict[str, Any]:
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
        return _align(skeleton.tip(gain * (poses - zero)), seen)

    def residuals(x: Array, signs: Any) -> Array:
        # The small pull towards zero settles what the poses leave undecided.
        return np.append(place_camera(x, signs)[2], 0.01 * x)

    start, bounds = np.zeros(len(zeroed) + len(scaled)), (-LARGEST_ZERO, LARGEST_ZERO)
    fits = {
        signs: least_squares(residuals, start, bounds=bounds, args=(signs,), max_nfev=20)
        for signs in itertools.product((1, -1), repeat=len(moved))
    }
    signs = min(fits, key=lambda signs: fits[signs].cost)
    camera, misfit = _accepted(*place_camera(fits[signs].x, signs))
    zero, gain = unpack(fits[signs].x, signs)
    joints = joint_entries(robot, robot.zero + zero / robot.gain, robot.gain * gain)
    result = {"calibration": {"joints": joints, "camera": camera}, "misfit": misfit}
    if robot.park is not None:
        # The arm rests where it did before, and that place now has other angles.
        result["park"] = robot.named(robot.envelope.clip(gain * (robot.park - zero)))
    return result | {"poses": len(poses)}
