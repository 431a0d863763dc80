"""Pictures of a PyBullet world, from its software renderer."""

from typing import Any

import numpy as np

from .body import Array
from .native import pybullet

pb = pybullet()
WIDTH, HEIGHT = 320, 240


class Camera:
    """Follows a body that is about `reach` metres in size."""

    def __init__(self, client: int, body: int, reach: float, floor: bool) -> None:
        self._world, self._body, self._reach = {"physicsClientId": client}, body, reach
        if floor:
            size = [2 * reach, 2 * reach, 1e-4]
            self._prop(pb.GEOM_BOX, halfExtents=size, rgbaColor=(0.85, 0.85, 0.85, 1))
        self._ball = self._prop(pb.GEOM_SPHERE, radius=reach / 28, rgbaColor=(0.1, 0.7, 0.2, 1))

    def _prop(self, shape: int, **look: Any) -> int:
        visual = pb.createVisualShape(shape, **look, **self._world)
        return int(pb.createMultiBody(0, -1, visual, **self._world))

    def picture(self, marker: Array | None) -> Array:
        world, reach = self._world, self._reach
        point = [0, 0, -1000] if marker is None else marker.tolist()
        pb.resetBasePositionAndOrientation(self._ball, point, (0, 0, 0, 1), **world)
        x, y, _ = pb.getBasePositionAndOrientation(self._body, **world)[0]
        focus = (x + reach / 3, y, reach / 3)
        view = pb.computeViewMatrixFromYawPitchRoll(focus, 2.2 * reach, 45, -22, 0, 2)
        lens = pb.computeProjectionMatrixFOV(43, WIDTH / HEIGHT, 0.01, 100)
        flags = pb.ER_NO_SEGMENTATION_MASK
        image = pb.getCameraImage(WIDTH, HEIGHT, view, lens, flags=flags, **world)[2]
        return np.reshape(image, (HEIGHT, WIDTH, 4))[..., :3].astype(np.uint8)
