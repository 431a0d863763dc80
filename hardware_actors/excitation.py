"""A motion that shows how a robot follows its targets, for identifying a simulator.

It is a chain of bouts. Each blends from one pose to a distant or nearby one, under a sum of
sines that fades in and out, so speed and acceleration are continuous throughout.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from .operations import Named, find_robot
from .robot import Robot

TRAVEL = 0.65
"""The middle share of each joint's range that is used."""
ROOM = 0.04
"""Kept from the table and the workspace's walls, in metres: the model is not yet identified."""
CANDIDATES, SINES, TRIES = 400, 4, 30


@dataclass(frozen=True)
class Bout:
    seconds: float
    stride: float
    """The share of the way to the least visited pose that it goes."""
    band: tuple[float, float]
    """Of its sines, in Hz."""
    pace: float
    """Its top speed, as a share of the limit."""
    rest: float
    """Seconds of standing still afterwards."""


BOUTS = (
    Bout(4.0, 1.0, (0.2, 0.6), 0.8, 0.0),  # wide: geometry and gravity
    Bout(2.5, 0.1, (0.8, 2.5), 0.9, 0.5),  # quick: lag and delay, then sag at rest
    Bout(3.5, 1.0, (0.4, 1.2), 0.9, 0.0),
    Bout(3.0, 0.0, (0.3, 0.8), 0.12, 0.5),  # creeping reversals: backlash and friction
)


def excitation(robot: Named | Robot, seconds: float, dt: float, seed: int = 0) -> Array:
    """Targets as `[step, joint]`, inside the robot's limits. The first is the starting pose.

    No device is opened, so `emulated:so101` gives the motion for an SO-101 with default limits.
    """
    robot = robot if isinstance(robot, Robot) else Robot(find_robot(robot))
    envelope, rng = robot.envelope, np.random.default_rng(seed)
    middle, half = (envelope.high + envelope.low) / 2, (envelope.high - envelope.low) / 2
    places = middle + TRAVEL * half * rng.uniform(-1, 1, (CANDIDATES, len(half)))
    places = places[_suitable(robot, places)]
    if not len(places):
        raise UserError(f"the limits and the camera's view leave {robot.name} no room to move")
    # Far apart means at the tip, where that is known. Otherwise only corners would be visited.
    marks = robot.skeleton.tip if robot.skeleton else lambda poses: poses / half
    path = [places[None, np.linalg.norm((places - middle) / half, axis=1).argmin()]]
    novelty, bouts = np.full(len(places), np.inf), itertools.cycle(BOUTS)
    while sum(map(len, path)) < (steps := max(round(seconds / dt), 1)):
        bout, here = next(bouts), path[-1][-1:]
        novelty = np.minimum(novelty, np.linalg.norm(marks(places) - marks(here), axis=1))
        poses = _bout(robot, bout, here[0], places[np.argsort(-novelty)], dt, rng)
        path.append(np.pad(poses, ((0, round(bout.rest / dt)), (0, 0)), "edge"))
    return np.concatenate(path)[:steps]


def _suitable(robot: Robot, poses: Array) -> Array:
    inside = ~robot.envelope.excess(poses, ROOM).any(axis=1)
    return np.asarray(inside & robot.in_view(poses))


def _bout(
    robot: Robot, bout: Bout, start: Array, ends: Array, dt: float, rng: np.random.Generator
) -> Array:
    """The poses after `start`. Each failed draw is followed by a smaller one."""
    times = np.arange(round(bout.seconds / dt) + 1) * dt
    share = (times / times[-1])[:, None]
    blend, fade = share**3 * (10 - 15 * share + 6 * share**2), np.sin(np.pi * share) ** 2
    reach = bout.pace * robot.envelope.speed * dt
    # Several samples to a cycle, whatever the control rate.
    slowest, fastest = np.log(np.minimum(bout.band, 0.2 / dt))
    for attempt in range(TRIES):
        way = bout.stride * (ends[attempt % len(ends)] - start)
        way /= max(np.abs(way).max() * np.diff(blend, axis=0).max() / (0.7 * reach), 1)
        rates = 2 * np.pi * np.exp(rng.uniform(slowest, fastest, (SINES, 1, len(start))))
        phases = rng.uniform(0, 2 * np.pi, rates.shape)
        waves = fade * (np.sin(rates * times[:, None] + phases) / rates).sum(axis=0)
        spare = reach - np.abs(np.diff(blend * way, axis=0))
        size = (spare / (np.abs(np.diff(waves, axis=0)) + 1e-12)).min(axis=0)
        poses: Array = (start + blend * way + 0.9**attempt * size * waves)[1:]
        if _suitable(robot, poses).all():
            return poses
    return np.tile(start, (len(times) - 1, 1))
