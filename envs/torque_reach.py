"""`rollyard/ArmTorque-v0`: bring a torque-driven arm's tip to one point, and hold it there."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..tracking.settings import Settings
from .arms import ARMS
from .batch import split_arguments
from .body import Array, Readings
from .bullet import GRAVITY, BulletBody
from .kinematics import Skeleton
from .native import pybullet, silenced
from .pushed import PushModel
from .task import Task, TaskEnv

pb = pybullet()

ARM = ARMS["al5b"]
JOINTS = list(ARM.joints[:3])
"""The wrist stays straight."""
HOME = np.array(ARM.home[:3])
DT, HORIZON = 0.02, 50
TORQUE = 0.3
"""What a full action adds to the torque that holds the arm's nominal weight, in N m."""
START_SPREAD = 0.1
TOLERANCE = 0.01
WEIGHTS = np.array([0, 0, 0, 0.01, 0.01, 0.01, 400, 400, 400])
"""Of the squared angles, speeds and tip error. A full action costs as much as 7 cm of error."""
EFFORT = 2.0
MODEL_ARMS = 8


def cost(obs: Array, action: Array) -> Array:
    return np.asarray(np.square(obs) @ WEIGHTS + EFFORT * np.vecdot(action, action))


def _arms(size: int) -> BulletBody:
    return BulletBody(
        ARM.urdf, size, dt=DT, substeps=2, joints=JOINTS, tip=ARM.tip, control="torque"
    )


@cache
def _statics() -> tuple[int, int]:
    """A world of its own, which lasts as long as the process, and the nominal arm in it."""
    client = pb.connect(pb.DIRECT)
    pb.setGravity(0, 0, -GRAVITY, physicsClientId=client)
    with silenced():
        flags = pb.URDF_USE_INERTIA_FROM_FILE
        return client, pb.loadURDF(
            str(ARM.urdf), useFixedBase=1, flags=flags, physicsClientId=client
        )


def _torque(position: Array, action: Array) -> Array:
    (client, arm), still = _statics(), [0.0] * len(ARM.joints)
    holding = [
        pb.calculateInverseDynamics(arm, [*pose, 0.0], still, still, physicsClientId=client)
        for pose in position.tolist()
    ]
    return np.asarray(np.array(holding)[:, : len(JOINTS)] + TORQUE * action)


def _observation(readings: Readings, goal: Array) -> Array:
    return np.hstack((readings["position"], readings["velocity"], readings["tip"] - goal))


@cache
def _model_arms() -> BulletBody:
    return _arms(MODEL_ARMS)


def _nominal_step(goal: Array, obs: Array, action: Array, push: Array) -> Array:
    """Each row in turn is set into a simulated arm, which takes one step."""
    arms, ids, results = _model_arms(), np.arange(MODEL_ARMS), []
    for first in range(0, len(obs), MODEL_ARMS):
        rows = (first + ids).clip(max=len(obs) - 1)
        position, velocity, _ = np.split(obs[rows], 3, axis=1)
        arms.reset(ids, position, velocity)
        arms.push(push[rows])
        arms.step(_torque(position, action[rows]))
        results.append(_observation(arms.read(), goal))
    return np.concatenate(results)[: len(obs)]


class TorqueReach(Task):
    """The policy sees the joints' angles and speeds, and the way from the goal to the tip."""

    sensors = ("position", "velocity", "tip")
    horizon = HORIZON

    def __init__(self, goal: Array) -> None:
        self.action_space = Box(-1, 1, (len(JOINTS),), np.float32)
        self.observation_space = Box(-np.inf, np.inf, WEIGHTS.shape, np.float32)
        self.metadata = {"joints": JOINTS, "newton_metres_per_action": TORQUE}
        tip = Skeleton(ARM.urdf, JOINTS, ARM.tip).tip(HOME[None])[0]
        self._goal, start = goal, np.concatenate((HOME, 0 * HOME, tip - goal))
        self.offers = (PushModel(partial(_nominal_step, goal), cost, start, HORIZON),)

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        return HOME + START_SPREAD * np.array([rng.uniform(-1, 1, len(HOME)) for rng in rngs]), None

    def rest_command(self, position: Array) -> Array:
        return _torque(position, np.zeros_like(position))

    def command(self, action: Array, readings: Readings) -> Array:
        return _torque(readings["position"], action.clip(-1, 1))

    def observe(self, readings: Readings) -> Array:
        return _observation(readings, self._goal).astype(np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return -cost(_observation(before, self._goal), action.clip(-1, 1))

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = np.linalg.norm(readings["tip"] - self._goal, axis=1)
        return {"error": error, "success": error < TOLERANCE}

    def marker(self) -> Array:
        return self._goal


class TorqueReachSettings(Settings):
    """The task's `env_args`."""

    goal: tuple[float, float, float] = (0.2, 0.06, 0.14)
    """Where the tip should be, in metres."""


def arm_torque(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    settings, options = split_arguments(TorqueReachSettings, arguments)
    return TaskEnv(TorqueReach(np.array(settings.goal)), _arms(num_envs), **options)
