"""`rollyard/PixelMaze-v0`: steer a lit pixel to its goal, between walls that are not drawn."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from ...tracking.settings import Settings
from ..batch import split_arguments
from ..body import Array, Readings
from .pictured import PicturedEnv, PicturedTask
from .points import CELLS, LAST, Points, Walls, cells

STRIDE = 0.2
RADIUS = 0.03
DRIFT = 0.25
"""A distractor's greatest speed along each axis, per second."""
AGENT = (255, 0, 0)
DISTRACTORS = ((255, 255, 0), (255, 0, 255))
"""Yellow and magenta in turn, so that no channel shows the agent alone."""


class MazeSettings(Settings):
    """The task's `env_args`."""

    maze: Literal["hallway", "rooms", "spiral"] = "hallway"
    """Which walls."""
    distractors: Annotated[int, Field(ge=0, le=100)] = 0
    """Further lit pixels that drift by themselves. With any, pictures are in colour."""
    sparse: bool = True
    """Reward -1 for each step that ends away from the goal. Otherwise minus the distance."""


class Maze(PicturedTask):
    horizon = 30

    def __init__(self, settings: MazeSettings, walls: Walls, size: int) -> None:
        count = settings.distractors
        super().__init__(size, (CELLS, CELLS, 3) if count else (CELLS, CELLS))
        self.action_space = Box(-STRIDE, STRIDE, (2,), np.float32)
        self._settings, self._free = settings, walls.free
        self._colours = [*(DISTRACTORS[i % 2] for i in range(count)), AGENT if count else 255]
        self._goal = np.zeros((size, 2))
        self._goal_distractors = np.zeros((size, 2 * count))

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, Array]:
        width = self._goal_distractors.shape[1]
        position, velocity = np.zeros((2, len(ids), 2 + width))
        for row, (index, rng) in enumerate(zip(ids, rngs, strict=True)):
            start = goal = self._free[rng.integers(len(self._free))]
            while _near(start, goal):
                goal = self._free[rng.integers(len(self._free))]
            position[row, :2], self._goal[index] = start, goal
            if width:
                position[row, 2:], self._goal_distractors[index] = rng.uniform(0, LAST, (2, width))
                velocity[row, 2:] = rng.uniform(-DRIFT, DRIFT, width)
        return position, velocity

    def command(self, action: Array, readings: Readings) -> Array:
        return action.astype(float).clip(-STRIDE, STRIDE)

    def observe(self, readings: Readings) -> Array:
        goal = np.hstack((self._goal_distractors, self._goal))
        view = np.hstack((readings["distractors"], readings["position"]))
        pictures, points = self.blank(), cells(np.stack((goal, view), axis=1))
        instance, which = np.indices(points.shape[:2])
        for dot, colour in enumerate(self._colours):
            x, y = points[..., 2 * dot], points[..., 2 * dot + 1]
            pictures[instance, which, CELLS - 1 - y, x] = colour
        return pictures

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        measures = self.measures(after)
        return measures["success"] - 1.0 if self._settings.sparse else -measures["error"]

    def terminated(self, readings: Readings) -> Array:
        return _near(readings["position"], self._goal)

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = np.linalg.norm(readings["position"] - self._goal, axis=1)
        return {"error": error, "success": self.terminated(readings)}

    def marker(self) -> Array:
        return np.array(self._goal[0])


def _near(point: Array, goal: Array) -> Array:
    # In whole cells, so that rounding does not decide about a point at exactly the radius.
    miss = cells(point - goal)
    return np.asarray(np.vecdot(miss, miss) < round(RADIUS * CELLS) ** 2)


def pixel_maze(num_envs: int = 1, **arguments: Any) -> PicturedEnv:
    settings, options = split_arguments(MazeSettings, arguments)
    walls = Walls(settings.maze)
    body = Points(walls, num_envs, settings.distractors)
    return PicturedEnv(Maze(settings, walls, num_envs), body, **options)
