"""`AntBulletEnv-v0` of pybullet-envs-gymnasium, batched. It matches the original step for step.

The original spends two thirds of its time in Python, which this does once for the whole batch.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pybullet_data
from gymnasium.spaces import Box

from ..tracking.settings import Settings
from .batch import split_arguments
from .body import Array, Body, Parameter, Readings
from .bullet_camera import Camera
from .native import pybullet, silenced
from .task import Task, TaskEnv

pb = pybullet()
DATA = Path(pybullet_data.getDataPath())
FEET = ("front_left_foot", "front_right_foot", "left_back_foot", "right_back_foot")
DT, TORQUE, START_HEIGHT, TARGET = 0.0165, 250.0, 0.75, np.array([1000.0, 0.0])


class AntBody(Body):
    """A world for each ant, because contacts only repeat exactly in identical worlds."""

    dt, model_files = DT, (DATA / "mjcf/ant.xml",)

    def __init__(self, size: int) -> None:
        self.size = size
        self._camera: Camera | None = None
        with silenced():
            self._worlds = [self._build() for _ in range(size)]
        client = self._worlds[0]
        info = [pb.getJointInfo(self._ant, link, client) for link in self._links]
        hinges = [row for row in info if row[2] == pb.JOINT_REVOLUTE]
        self._joints, names = [row[0] for row in hinges], [row[12].decode() for row in info]
        self._feet = [names.index(foot) for foot in FEET]
        self.low, self.high = np.array([row[8:10] for row in hinges]).T
        self.parameters = {
            "gain": Parameter.of(1, "ratio", [row[1].decode() for row in hinges]),
            "gravity": Parameter.of(9.8, "m/s^2"),
            "friction": Parameter.of(0.8, "ratio", ["floor"]),
        }
        self._gain = np.ones((size, len(hinges)))
        self._rows = np.zeros((size, 2 * len(hinges) + 9))
        self._touching, self._touched = np.zeros((2, size, len(FEET)))

    def _build(self) -> int:
        client: int = pb.connect(pb.DIRECT)
        world = {"physicsClientId": client}
        pb.resetSimulation(**world)
        pb.setGravity(0, 0, -9.8, **world)
        pb.setDefaultContactERP(0.9, **world)
        solver = {"numSolverIterations": 5, "numSubSteps": 4, "deterministicOverlappingPairs": 1}
        pb.setPhysicsEngineParameter(fixedTimeStep=DT, **solver, **world)
        (self._floor,) = pb.loadSDF(str(DATA / "plane_stadium.sdf"), **world)
        pb.changeDynamics(self._floor, -1, lateralFriction=0.8, restitution=0.5, **world)
        flags = pb.URDF_USE_SELF_COLLISION | pb.URDF_USE_SELF_COLLISION_EXCLUDE_ALL_PARENTS
        flags |= pb.URDF_GOOGLEY_UNDEFINED_COLORS
        (self._ant,) = pb.loadMJCF(str(self.model_files[0]), flags=flags, **world)
        self._links = list(range(pb.getNumJoints(self._ant, client)))
        for link in self._links:
            pb.setJointMotorControl2(self._ant, link, pb.POSITION_CONTROL, force=0, **world)
        self._start = pb.saveState(**world)
        return client

    def set(self, name: str, ids: Array, values: Array) -> None:
        for index, row in zip(ids, values, strict=True):
            world = {"physicsClientId": self._worlds[index]}
            if name == "gain":
                self._gain[index] = row
            elif name == "gravity":
                pb.setGravity(0, 0, -row[0], **world)
            else:
                pb.changeDynamics(self._floor, -1, lateralFriction=row[0], **world)

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        for index, angles in zip(ids, position, strict=True):
            client = self._worlds[index]
            pb.restoreState(self._start, physicsClientId=client)
            for joint, angle in zip(self._joints, angles, strict=True):
                pb.resetJointState(self._ant, joint, angle, 0, client)
            self._rows[index] = self._measure(client)
        self._touching[ids] = self._touched[ids] = 0

    def step(self, command: Array, ids: Array | None = None) -> None:
        torques = (TORQUE * self._gain * np.clip(command, -1, 1)).tolist()
        # The original's observation shows the contacts of the step before.
        self._touched = self._touching.copy()
        for index in range(self.size) if ids is None else ids:
            client, forces = self._worlds[index], torques[index]
            pb.setJointMotorControlArray(
                self._ant, self._joints, pb.TORQUE_CONTROL, forces=forces, physicsClientId=client
            )
            pb.stepSimulation(client)
            self._rows[index] = self._measure(client)
            contacts = pb.getContactPoints(self._ant, self._floor, physicsClientId=client)
            on_floor = {contact[3] for contact in contacts}
            self._touching[index] = [foot in on_floor for foot in self._feet]

    def _measure(self, client: int) -> list[float]:
        angles, speeds, _, _ = zip(*pb.getJointStates(self._ant, self._joints, client), strict=True)
        place, turn = pb.getBasePositionAndOrientation(self._ant, client)
        links = pb.getLinkStates(self._ant, self._links, 0, 0, client)
        xs, ys, _ = zip(place, *(link[0] for link in links), strict=True)
        # The original's centre averages over all parts, and counts the floor's origin as one.
        centre = (sum(xs) / (len(xs) + 1), sum(ys) / (len(ys) + 1), place[2])
        velocity = pb.getBaseVelocity(self._ant, client)[0]
        return [*angles, *speeds, *centre, *pb.getEulerFromQuaternion(turn), *velocity]

    def read(self) -> Readings:
        names = ("position", "velocity", "centre", "attitude", "base_velocity")
        parts = np.split(self._rows.copy(), [8, 16, 19, 22], axis=1)
        return dict(zip(names, parts, strict=True), contact=self._touched.copy())

    def render(self, marker: Array | None = None) -> Array:
        self._camera = self._camera or Camera(self._worlds[0], self._ant, 1.5, floor=False)
        return self._camera.picture(marker)

    def close(self) -> None:
        while self._worlds:
            pb.disconnect(self._worlds.pop())


class AntWalk(Task):
    """Walk towards a point a kilometre away, at a cost for power and for joints at their limits."""

    observation_space = Box(-np.inf, np.inf, (28,), np.float32)
    action_space = Box(-1, 1, (8,), np.float32)
    horizon = 1000
    sensors = ("position", "velocity", "attitude", "base_velocity")

    def __init__(self, body: AntBody) -> None:
        self._low, self._range = body.low, body.high - body.low

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        return np.array([rng.uniform(-0.1, 0.1, 8) for rng in rngs]), None

    def _travel(self, readings: Readings) -> Array:
        return np.asarray(2 * (readings["position"] - self._low) / self._range - 1)

    def observe(self, readings: Readings) -> Array:
        (x, y, z), (roll, pitch, yaw) = readings["centre"].T, readings["attitude"].T
        (vx, vy, vz), cos, sin = 0.3 * readings["base_velocity"].T, np.cos(yaw), np.sin(yaw)
        bearing = np.arctan2(TARGET[1] - y, TARGET[0] - x) - yaw
        obs = np.empty((len(x), 28), np.float32)
        obs.T[:3] = z - START_HEIGHT, np.sin(bearing), np.cos(bearing)
        obs.T[3:8] = cos * vx + sin * vy, cos * vy - sin * vx, vz, roll, pitch
        obs[:, 8:24:2], obs[:, 9:24:2] = self._travel(readings), 0.1 * readings["velocity"]
        obs[:, 24:] = readings["contact"]
        return obs.clip(-5, 5)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        was, now = (np.hypot(*(TARGET - x["centre"][:, :2]).T) for x in (before, after))
        effort = (0.2 * np.abs(action * after["velocity"]) + 0.1 * action**2).mean(axis=1)
        stuck = (np.abs(self._travel(after)) > 0.99).sum(axis=1)
        alive = np.where(self.terminated(after), -1, 1)
        return np.asarray(alive + (was - now) / DT - effort - 0.1 * stuck)

    def terminated(self, readings: Readings) -> Array:
        return readings["centre"][:, 2] <= 0.26


def ant(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    _, options = split_arguments(Settings, arguments)
    body = AntBody(num_envs)
    return TaskEnv(AntWalk(body), body, **options)
