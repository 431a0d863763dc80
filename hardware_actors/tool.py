"""An arm with a force sensor as a compliant wrist, for tasks that command the tool's pose."""

import numpy as np
from scipy.spatial.transform import Rotation

from ..envs.body import Array, Body, Readings
from .body import RobotBody

YIELD_SECONDS = 0.4
"""How slowly the tool gives way. A force arrives a step late, and a quicker wrist would chatter."""
LARGEST_YIELD = np.repeat([0.02, 0.2], 3)
APPROACH = 0.03
"""The tool leaves the work, and comes down to a start pose, from this far above it."""
WEIGHTS = np.repeat([1.0, 0.05], 3)
"""Where the arm cannot have both, a radian of the tool's direction is worth 5 cm of its place."""
NUDGE, DAMPING, ITERATIONS = 1e-5, 0.003, 3


class ToolBody(Body):
    """Commands are a reference pose, in metres and as a rotation vector, and six stiffnesses.

    Poses count from the robot file's `origin`, in the axes of the base. Readings are `pose`,
    `velocity` and `force`, whose moments are about the tip.
    """

    size, takes, joints = 1, "pose", ["x", "y", "z", "rx", "ry", "rz"]

    def __init__(self, arm: RobotBody, stiffness: Array) -> None:
        """`stiffness` applies to commands that have none of their own."""
        robot = arm.robot
        assert robot.skeleton
        self._arm, self._skeleton, self.stiffness = arm, robot.skeleton, stiffness
        self.dt, self.parameters = arm.dt, {}
        self._home = self._angles = robot.mechanism.pose(robot.file.origin)
        self._origin, self._axes = (part[0] for part in self._skeleton.tip_frame(self._home[None]))
        self._pose = self._velocity = self._yield = np.zeros(6)
        self._sag = np.zeros_like(self._home)

    def _poses(self, angles: Array) -> Array:
        tips, turns = self._skeleton.tip_frame(angles)
        rotations = Rotation.from_matrix(turns @ self._axes.T).as_rotvec()
        return np.concatenate([tips - self._origin, rotations], axis=1)

    def _solve(self, pose: Array, angles: Array, iterations: int = ITERATIONS) -> Array:
        """Angles near `angles` that give `pose`, by damped least squares."""
        nudges = NUDGE * np.eye(len(angles) + 1, len(angles))
        for _ in range(iterations):
            poses = self._poses(angles + nudges)
            slopes = WEIGHTS * (poses[:-1] - poses[-1]) / NUDGE
            normal = slopes @ slopes.T + DAMPING**2 * np.eye(len(angles))
            change = np.linalg.solve(normal, slopes @ (WEIGHTS * (pose - poses[-1])))
            angles = self._arm.robot.envelope.clip(angles + change.clip(-0.2, 0.2))
        return angles

    def _measured(self) -> Array:
        raw = self._arm.raw
        return np.array(raw.get("position", raw["command"]))

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        arm, start, up = self._arm, position[0, :6], APPROACH * np.eye(6)[2]
        arm.guard.notify("pause")
        # Where the tool is now: the guard or an earlier run may have moved it since the last step.
        target = arm.guard.request("status")["target"]
        if target and np.abs((here := self._poses(np.array([target]))[0])[:3]).max() < APPROACH:
            arm.go_to(self._solve(here + up, np.array(target), 20))
        arm.wait_for_operator()
        self._angles = self._solve(start, self._home, 20)
        arm.go_to(self._solve(start + up, self._angles, 20))
        # Servos sag by more than a start pose is clear of the work, so that is measured up here.
        arm.observe()
        self._sag = np.array(arm.raw["command"]) - self._measured()
        arm.tare()
        arm.go_to(self._angles + self._sag)
        arm.observe()
        self._pose, self._velocity = self._poses(self._measured()[None])[0], np.zeros(6)
        self._yield = np.zeros(6)

    def step(self, command: Array, ids: Array | None = None) -> None:
        arm, reference = self._arm, command[0, :6]
        stiffness = command[0, 6:] if command.shape[1] > 6 else self.stiffness
        settled = (arm.raw["force"] / stiffness).clip(-LARGEST_YIELD, LARGEST_YIELD)
        self._yield = self._yield + (settled - self._yield) * self.dt / (self.dt + YIELD_SECONDS)
        self._angles = self._solve(reference + self._yield, self._angles)
        arm.step((self._angles + self._sag)[None])
        before, self._pose = self._pose, self._poses(self._measured()[None])[0]
        self._velocity = (self._pose - before) / arm.raw["duration"]
        arm.raw["pose"] = self._pose

    def read(self) -> Readings:
        readings = {"pose": self._pose, "velocity": self._velocity, "force": self._arm.raw["force"]}
        return {name: np.array([row]) for name, row in readings.items()}

    def close(self) -> None:
        self._arm.close()
