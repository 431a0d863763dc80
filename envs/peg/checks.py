"""Experiments with known answers, for any simulator of the peg."""

from collections.abc import Callable
from contextlib import closing

import numpy as np
from scipy.spatial.transform import Rotation

from ..body import Array
from .wrist import DAMPING, RADIUS, STIFFNESS, Wrist

Engine = Callable[[int, float, bool, float], Wrist]
"""Takes the size, the period, whether the peg is square, and the clearance."""
PERIOD = 0.05
HELD = 1e5
"""How much stiffer a held axis is."""


def penetration(pose: Array, hole: Array, square: bool, clearance: float) -> Array:
    """How deep each peg lies in the ideal plate, from 2,880 points on its edge and its side."""
    angles = np.linspace(0, 2 * np.pi, 1440, endpoint=False)
    order = np.inf if square else 2
    edge = np.stack((np.cos(angles), np.sin(angles), 0 * angles), axis=1)
    edge *= RADIUS / np.linalg.norm(edge, order, axis=1, keepdims=True)
    plate = Rotation.from_rotvec(hole[:, 3:]).inv()
    axes = (plate * Rotation.from_rotvec(pose[:, 3:])).as_matrix()
    points = edge @ axes.swapaxes(1, 2) + plate.apply(pose[:, :3] - hole[:, :3])[:, None]

    def outside(at: Array) -> Array:
        return np.asarray(np.linalg.norm(at[..., :2], order, axis=2) - RADIUS - clearance / 2)

    below, along = -points[..., 2], axes[:, None, :, 2]
    mouth = points + along * (below / along[..., 2])[..., None]
    depth = np.minimum(below, np.maximum(outside(points), outside(mouth)))
    return np.asarray(depth.max(axis=1).clip(min=0))


class Bench:
    """Pegs that start at `poses` in upright holes, and the deepest penetration so far."""

    def __init__(self, engine: Engine, square: bool, clearance: float, poses: Array) -> None:
        self.body, self._clearance = engine(len(poses), PERIOD, square, clearance), clearance
        self.ids, self.pose, self.deepest = np.arange(len(poses)), poses, 0.0
        self.body.reset(self.ids, np.hstack((poses, 0 * poses)))

    def move(self, reference: Array, stiffness: Array = STIFFNESS) -> None:
        self.body.step(np.hstack((reference, np.broadcast_to(stiffness, reference.shape))))
        self.pose = self.body.read()["pose"]
        depths = penetration(self.pose, 0 * self.pose, self.body.square, self._clearance)
        self.deepest = max(self.deepest, float(depths.max()))

    def close(self) -> None:
        self.body.close()


def entry(engine: Engine, square: bool, clearance: float, miss: float) -> tuple[Array, float]:
    """Push down with 20 N and all else held, `miss` radial clearances off centre, on 3 bearings.

    Returns which went in, and the deepest penetration.
    """
    bearings = np.radians([0, 135, 250])
    ways = np.stack((np.cos(bearings), np.sin(bearings)), axis=1)
    ways /= np.linalg.norm(ways, np.inf if square else 2, axis=1, keepdims=True)
    start = np.hstack((miss * clearance / 2 * ways, np.tile([5e-4, 0, 0, 0], (len(ways), 1))))
    firm = np.array([HELD, HELD, 1, HELD, HELD, HELD])
    with closing(Bench(engine, square, clearance, start)) as bench:
        bench.body.set("damping", bench.ids, firm * DAMPING)
        for height in np.maximum(np.arange(-1, -9, -1) * 1e-3, -20 / STIFFNESS[2]):
            bench.move(np.where(firm == 1, height, start), firm * STIFFNESS)
        return bench.pose[:, 2] < -1e-3, bench.deepest


def whitney(depth: float, friction: float, side: float) -> float:
    """The moment about the tip, per unit of push, at which two-point contact jams (Whitney, 1982).

    `side` is the sideways force per unit of push, towards the wall that the tip touches.
    """
    ratio = depth / (2 * RADIUS * friction)
    return RADIUS * (ratio - friction * (1 + ratio) * side)


def tilted_whitney(depth: float, friction: float, side: float, clearance: float) -> float:
    """The same balance without the small angles, for a peg that leans as far as it can."""
    cos, sin, length = 1.0, 0.0, depth
    for _ in range(20):
        sin = (2 * RADIUS * (1 - cos) + clearance) / length
        cos = np.sqrt(1 - sin**2)
        length = (depth + RADIUS * sin) / cos
    # Columns are the tip on one wall and the side on the mouth. Rows are x and z.
    points = np.array([[cos, sin], [-sin, cos]]) @ [[-RADIUS, RADIUS], [0, length]]
    ways = np.array([[1, friction * sin - cos], [friction, sin + friction * cos]])
    forces = ways * np.linalg.solve(ways, [side, 1])
    return float(points[0] @ forces[1] - points[1] @ forces[0])


def jamming(
    engine: Engine, square: bool, clearance: float, case: tuple[float, float, float], shares: Array
) -> tuple[Array, float]:
    """Push with 10 N against `shares` of the moment that `whitney(*case)` gives.

    Returns which pegs stayed stuck, and the deepest penetration.
    """
    depth, friction, side = case
    start, wrench = np.zeros((2, len(shares), 6))
    start[:, 2], wrench[:, 4] = -depth, 10 * whitney(*case) * shares
    # The condition is for a plane. In it, a weak spring that is stretched far gives a steady load.
    # Only turns are held: PyBullet's friction cone slips if one tangent is far heavier.
    held = np.array([False, False, False, True, False, True])
    with closing(Bench(engine, square, clearance, start)) as bench:
        bench.body.set("friction", bench.ids, np.full((len(shares), 1), friction))
        bench.body.set("damping", bench.ids, np.where(held, HELD, 1) * DAMPING)
        stiffness = np.where(held, HELD, 1e-6) * np.tile(STIFFNESS, (len(shares), 1))
        for step in range(8):
            if step == 3:
                wrench[:, 0], wrench[:, 2], before = -10 * side, -10, bench.pose[:, 2]
            reference = start + wrench / stiffness
            reference[:, 4] = 0.5
            stiffness[:, 4] = wrench[:, 4] / (0.5 - bench.pose[:, 4])
            bench.move(reference, stiffness)
        return before - bench.pose[:, 2] < 1e-4, bench.deepest


def rummaging(engine: Engine, square: bool, clearance: float, size: int, steps: int) -> float:
    """The deepest penetration of pegs that press with 20 N and move at random about the mouth."""
    rng, reference = np.random.default_rng(0), np.zeros((size, 6))
    reference[:, 2] = 5e-4
    with closing(Bench(engine, square, clearance, reference.copy())) as bench:
        for _ in range(steps):
            height = max(reference[0, 2] - 1e-3, -20 / STIFFNESS[2])
            strides = np.array([5e-4, 5e-4, 0, *np.radians([0.5, 0.5, 0.25])])
            reference = 0.9 * reference + strides * rng.uniform(-1, 1, (size, 6))
            reference[:, 2] = height
            bench.move(reference)
        return bench.deepest
