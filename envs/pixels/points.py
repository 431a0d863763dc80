"""A point among walls on the unit square, and other points that drift past it."""

from itertools import pairwise

import numpy as np

from ..body import Array, Body, Readings

CELLS = 100
"""Positions are multiples of 1 / CELLS."""
HALF_WALL = 0.009
LAST = 1 - 1 / CELLS

_SPIRAL = [(0.2, 0), (0.2, 0.75), (0.8, 0.75), (0.8, 0.25), (0.4, 0.25), (0.4, 0.5), (0.6, 0.5)]
MAZES = {
    "hallway": [
        ((0.5, 0), (0.5, 0.4)),
        ((0.5, 0.6), (0.5, 1)),
        ((0.2, 0.4), (0.8, 0.4)),
        ((0.2, 0.6), (0.8, 0.6)),
    ],
    "rooms": [
        ((x, low), (x, high))
        for x, door in ((0.25, 0.8), (0.5, 0.2), (0.75, 0.45))
        for low, high in ((0, door), (door + 0.1, 1))
    ],
    "spiral": list(pairwise(_SPIRAL)),
}
"""The centre lines of the walls, as in the code released with PcLast (Koul et al., 2024)."""


def cells(points: Array) -> Array:
    return np.asarray(np.rint(points * CELLS), int)


class Walls:
    def __init__(self, maze: str) -> None:
        ends = np.array(MAZES[maze], float)
        self._low, self._high = ends.min(axis=1) - HALF_WALL, ends.max(axis=1) + HALF_WALL
        grid = np.moveaxis(np.indices((CELLS, CELLS)), 0, -1) / CELLS
        within = (grid[:, :, None] > self._low) & (grid[:, :, None] < self._high)
        self.solid = within.all(axis=-1).any(axis=-1)
        """`[x, y]` cells."""
        self.free = grid[~self.solid]

    def move(self, start: Array, shift: Array) -> Array:
        """Where points end up. Each stops at the first wall in its way, and does not slide."""
        shift = (start + shift).clip(0, LAST) - start
        # No cell lies on a wall's face, so a division by zero gives a rightly signed infinity.
        with np.errstate(divide="ignore"):
            low, high = (
                (face - start[:, None]) / shift[:, None] for face in (self._low, self._high)
            )
        enters, leaves = np.minimum(low, high).max(axis=2), np.maximum(low, high).min(axis=2)
        share = np.where((enters >= 0) & (enters < leaves), enters, 1).min(axis=1).clip(max=1)
        return cells(start + share[:, None] * shift) / CELLS


class Points(Body):
    """Commands displace the first point. The others keep their speed, and bounce off the border.

    Readings: `position` of the first, and `distractors`, the x and y of each other in turn.
    """

    def __init__(self, walls: Walls, size: int, distractors: int) -> None:
        self.walls, self.size, self.dt = walls, size, 0.2
        self.parameters, self.joints = {}, ["x", "y"]
        self._position = np.zeros((size, 2))
        self._unfolded, self._velocity = np.zeros((2, size, 2 * distractors))

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self._position[ids], self._unfolded[ids] = position[:, :2], position[:, 2:]
        self._velocity[ids] = 0 if velocity is None else velocity[:, 2:]

    def step(self, command: Array, ids: Array | None = None) -> None:
        self._position = self.walls.move(self._position, command)
        self._unfolded += self._velocity * self.dt

    def read(self) -> Readings:
        folded = LAST - np.abs(self._unfolded % (2 * LAST) - LAST)
        return {"position": self._position.copy(), "distractors": folded}

    def render(self, marker: Array | None = None) -> Array:
        picture = np.where(self.walls.solid[..., None], 60, 245).repeat(3, axis=2).astype(np.uint8)
        dots = [(point, (170, 170, 170)) for point in self.read()["distractors"][0].reshape(-1, 2)]
        dots += [] if marker is None else [(marker, (25, 180, 50))]
        for point, colour in (*dots, (self._position[0], (220, 30, 30))):
            x, y = cells(point)
            picture[max(x - 1, 0) : x + 2, max(y - 1, 0) : y + 2] = colour
        return np.rot90(picture).repeat(4, axis=0).repeat(4, axis=1)
