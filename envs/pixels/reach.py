"""`rollyard/PixelReach-v0`: bring an arm into the pose that a picture shows."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from ...tracking.settings import Settings
from ..arms import ARMS
from ..batch import split_arguments
from ..body import Array, Readings
from ..bullet import BulletBody
from ..native import pybullet, silenced
from .pictured import PicturedEnv, PicturedTask

pb = pybullet()

ARM = ARMS["al5b"]
JOINTS = list(ARM.joints[:3])
LOW, HIGH = np.array([-1.0, -0.5, -0.6]), np.array([1.0, 0.35, 0.6])
"""The joints' range in this task, in which the tip stays above the table and in the picture."""
STRIDE = 0.25
"""How far a full action moves a joint's target, in radians."""
TOLERANCE = 0.02
GREY = np.array([0.299, 0.587, 0.114], np.float32)


class Studio:
    """Photographs poses of the arm from a fixed place, in a world that holds only one arm."""

    def __init__(self, pixels: int) -> None:
        self._pixels, self._world = pixels, {"physicsClientId": pb.connect(pb.DIRECT)}
        with silenced():
            self._arm = pb.loadURDF(str(ARM.urdf), useFixedBase=True, **self._world)
        self._tip = pb.getNumJoints(self._arm, **self._world) - 1
        self._view = pb.computeViewMatrixFromYawPitchRoll((0.08, 0, 0.17), 0.6, 10, -35, 0, 2)
        self._lens = pb.computeProjectionMatrixFOV(44, 1, 0.05, 2)

    def photograph(self, pose: Array) -> tuple[Array, Array]:
        """A grey picture, and where the tip is."""
        size, world = self._pixels, self._world
        pb.resetJointStatesMultiDof(self._arm, range(len(pose)), pose[:, None].tolist(), **world)
        flags = pb.ER_NO_SEGMENTATION_MASK
        image = pb.getCameraImage(size, size, self._view, self._lens, flags=flags, **world)[2]
        grey = np.rint(np.reshape(image, (size, size, 4))[..., :3] @ GREY)
        return grey, np.array(pb.getLinkState(self._arm, self._tip, 0, 1, **world)[0])

    def close(self) -> None:
        if self._world:
            pb.disconnect(**self._world)
            self._world = {}


class PixelReach(PicturedTask):
    """Actions move the targets of the base, the shoulder and the elbow."""

    horizon = 20

    def __init__(self, size: int, pixels: int) -> None:
        super().__init__(size, (pixels, pixels))
        self.action_space = Box(-1, 1, (len(JOINTS),), np.float32)
        self.metadata = {"joints": JOINTS, "radians_per_action": STRIDE}
        self.studio, self._pictures = Studio(pixels), self.blank()
        self._shown, self._goal = np.full((size, len(JOINTS)), np.nan), np.zeros((size, 3))

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        poses = np.array([rng.uniform(LOW, HIGH, (2, len(JOINTS))) for rng in rngs])
        for index, pose in zip(ids, poses[:, 1], strict=True):
            self._pictures[index, 0], self._goal[index] = self.studio.photograph(pose)
        return poses[:, 0], None

    def rest_command(self, position: Array) -> Array:
        return position

    def command(self, action: Array, readings: Readings) -> Array:
        return np.asarray(readings["command"] + STRIDE * action.clip(-1, 1)).clip(LOW, HIGH)

    def observe(self, readings: Readings) -> Array:
        poses = readings["position"]
        for index in np.flatnonzero((poses != self._shown).any(axis=1)):
            self._pictures[index, 1], _ = self.studio.photograph(poses[index])
        self._shown = poses
        return self._pictures.copy()

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return -self.measures(after)["error"]

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = np.linalg.norm(readings["tip"] - self._goal, axis=1)
        return {"error": error, "success": error < TOLERANCE}

    def marker(self) -> Array:
        return np.array(self._goal[0])


class PixelReachEnv(PicturedEnv):
    task: PixelReach

    def close_extras(self, **kwargs: Any) -> None:
        self.task.studio.close()
        super().close_extras(**kwargs)


class PixelReachSettings(Settings):
    """The task's `env_args`."""

    pixels: Annotated[int, Field(ge=16, le=512)] = 64
    """The side of the pictures."""


def pixel_reach(num_envs: int = 1, **arguments: Any) -> PixelReachEnv:
    settings, options = split_arguments(PixelReachSettings, arguments)
    body = BulletBody(
        ARM.urdf, num_envs, dt=0.25, substeps=10, joints=JOINTS, tip=ARM.tip, servo=ARM.servo
    )
    # A camera on a real arm would not give these pictures, so no robot can take its place.
    body.takes = ""
    return PixelReachEnv(PixelReach(num_envs, settings.pixels), body, **options)
