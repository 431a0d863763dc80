"""A PyBullet body for any URDF."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from ..tracking.errors import UserError, unknown
from .body import Array, Body, Linkage, Parameter, Readings
from .bullet_camera import Camera
from .kinematics import Skeleton
from .native import pybullet, silenced

pb = pybullet()

GRAVITY = 9.81
# Instances share worlds, because a world costs tens of megabytes. They stand too far apart to
# meet, which PyBullet's double precision allows.
SPACING = 500.0
# The time to step a world grows with the square of what is in it.
WORLD_SIZE = 64
STABLE_GAIN = 0.4
"""Of the loop from a servo's torque, through its sag, to its torque in the next step."""


@dataclass(frozen=True)
class Servo:
    """A position servo. Its torque and speed limits are the URDF's `effort` and `velocity`."""

    lag: float = 0.03
    """Time constant of the response to a small step, in seconds."""
    compliance: float = 0.0
    """How far the joint yields under load, in rad/(N m)."""


class BulletBody(Body):
    """Copies of a URDF model whose joints take position or torque commands.

    Readings: `position`, `velocity` and `torque` of the driven joints, `tip` (the origin of the
    link `tip`), and with a free base `base_pose` (position, xyzw) and `base_velocity`.
    """

    def __init__(
        self,
        urdf: str | Path,
        size: int = 1,
        *,
        dt: float = 0.02,
        substeps: int = 4,
        joints: list[str] | None = None,
        tip: str | None = None,
        control: Literal["position", "torque"] = "position",
        servo: Servo = Servo(),
        free_base_height: float | None = None,
        noise: dict[str, float] | None = None,
    ) -> None:
        """`free_base_height` frees the base, and starts it that far above a floor."""
        path = Path(urdf).resolve()
        if not path.is_file():
            raise UserError(f"the model file {path} does not exist")
        self.size, self.dt, self.noise, self.model_files = size, dt, noise or {}, (path,)
        self._substep, self._control = dt / substeps, control
        self.takes = "angles" if control == "position" else ""
        self._free = free_base_height is not None
        self._origins = np.zeros((size, 3))
        self._origins[:, :2] = SPACING * np.stack(np.divmod(np.arange(size) % WORLD_SIZE, 32), 1)
        self._worlds: list[int] = []
        self._instances: list[tuple[int, int]] = []
        """The id of each one's body, and of its world."""
        for first in range(0, size, WORLD_SIZE):
            self._add_world(substeps, self._origins[first : first + WORLD_SIZE], free_base_height)
        self._starts = [pb.getBasePositionAndOrientation(*instance) for instance in self._instances]
        self._describe(joints, tip, servo)
        self._values = {
            name: np.tile(parameter.nominal, (size, 1))
            for name, parameter in self.parameters.items()
        }
        self._torque, self._load = np.zeros((2, size, len(self.joints)))
        self._readings: Readings | None = None
        self._camera: Camera | None = None
        self._start_motors()

    def _add_world(self, substeps: int, origins: Array, height: float | None) -> None:
        self._worlds.append(client := pb.connect(pb.DIRECT))
        world, path = {"physicsClientId": client}, self.model_files[0]
        pb.setGravity(0, 0, -GRAVITY, **world)
        pb.setPhysicsEngineParameter(
            fixedTimeStep=self.dt, numSubSteps=substeps, deterministicOverlappingPairs=1, **world
        )
        if self._free:
            floor = pb.createMultiBody(0, pb.createCollisionShape(pb.GEOM_PLANE, **world), **world)
            # Bullet multiplies the two frictions in a contact, so the link's own value decides.
            pb.changeDynamics(floor, -1, lateralFriction=1.0, **world)
        options = {"useFixedBase": not self._free, "flags": pb.URDF_USE_INERTIA_FROM_FILE}
        try:
            with silenced():
                self._instances += [
                    (pb.loadURDF(str(path), (x, y, height or 0.0), **options, **world), client)
                    for x, y, _ in origins
                ]
        except pb.error:
            self.close()
            raise UserError(f"PyBullet cannot load {path}: check its XML and mesh paths") from None

    def _describe(self, joints: list[str] | None, tip: str | None, servo: Servo) -> None:
        body, client = self._instances[0]
        count = pb.getNumJoints(body, client)
        info = [pb.getJointInfo(body, index, client) for index in range(count)]
        single_axis = (pb.JOINT_REVOLUTE, pb.JOINT_PRISMATIC)
        movable = {row[1].decode(): row for row in info if row[2] in single_axis}
        links = {pb.getBodyInfo(body, client)[0].decode(): -1}
        links |= {row[12].decode(): row[0] for row in info}
        self.joints = list(joints or movable)
        if not self.joints:
            raise UserError(f"{self.model_files[0]} has no revolute or prismatic joint")
        for name in self.joints:
            if name not in movable:
                raise unknown("joint", name, movable)
        if tip is not None and tip not in list(links)[1:]:
            raise unknown("link", tip, list(links)[1:])
        self._tip = links[tip] if tip else count - 1
        centre = pb.getDynamicsInfo(body, self._tip, client)[3:5]
        self._tip_offset = np.array(pb.invertTransform(*centre)[0]) if any(centre[0]) else None
        self._movable = [row[0] for row in movable.values()]
        self._driven = [movable[name][0] for name in self.joints]
        damping, _, low, high, effort, speed = np.array([info[j][6:12] for j in self._driven]).T
        self.low = np.where(low < high, low, -np.inf)
        self.high = np.where(low < high, high, np.inf)
        self._links = list(links.values())
        dynamics = [pb.getDynamicsInfo(body, link, client) for link in self._links]
        self._inertia = np.array([row[2] for row in dynamics])
        freedoms = [row[0] for row in info if row[2] != pb.JOINT_FIXED]
        masses = pb.calculateMassMatrix(body, [0.0] * len(freedoms), physicsClientId=client)
        # A free base's six freedoms come first.
        rows = [freedoms.index(joint) - len(freedoms) for joint in self._driven]
        self._joint_inertia = np.diag(masses)[rows]
        self._linkage = Linkage(self.size, self.joints)
        self.parameters = {
            "link_mass": Parameter.of([row[0] for row in dynamics], "kg", links),
            "friction": Parameter.of([row[1] for row in dynamics], "ratio", links),
            "damping": Parameter.of(damping, "N m s/rad", self.joints),
            "gravity": Parameter.of(GRAVITY, "m/s^2"),
            "gain": Parameter.of(1, "ratio", self.joints),
            # URDF files write 0 where they mean "no limit".
            "max_torque": Parameter.of(np.where(effort > 0, effort, 1e3), "N m", self.joints),
            **self._linkage.parameters,
        }
        self.skeleton, self._stretched = None, False
        if not self._free and all(movable[name][2] == pb.JOINT_REVOLUTE for name in self.joints):
            self.skeleton = Skeleton(self.model_files[0], self.joints, list(links)[self._tip + 1])
            if lengths := self.skeleton.lengths:
                self.parameters["link_length"] = Parameter.of(list(lengths.values()), "m", lengths)
        if self._control == "position":
            self.parameters |= {
                "max_speed": Parameter.of(np.where(speed > 0, speed, 100), "rad/s", self.joints),
                "servo_lag": Parameter.of(servo.lag, "s", self.joints),
                "compliance": Parameter.of(servo.compliance, "rad/(N m)", self.joints),
            }

    def _start_motors(self) -> None:
        if self._control == "position":
            self.set("max_speed", np.arange(self.size), self._values["max_speed"])
            return
        released = [0.0] * len(self._driven)
        for body, client in self._instances:
            pb.setJointMotorControlArray(
                body, self._driven, pb.VELOCITY_CONTROL, forces=released, physicsClientId=client
            )

    def set(self, name: str, ids: Array, values: Array) -> None:
        if name in self._linkage.parameters:
            self._linkage.set(name, ids, values)
            return
        self._values[name][ids] = values
        self._stretched |= name == "link_length"
        vars(self).pop("_servos", None)
        for index, row in zip(ids, values.tolist(), strict=True):
            body, client = self._instances[index]
            self._apply(name, body, client, row)

    def _apply(self, name: str, body: int, client: int, values: list[float]) -> None:
        """Hand PyBullet the parameters that it stores. `step` applies the others."""
        world = {"physicsClientId": client}
        for part, value in enumerate(values):
            if name == "link_mass" and (nominal := self.parameters[name].nominal[part]) > 0:
                inertia = (self._inertia[part] * (value / nominal)).tolist()
                pb.changeDynamics(
                    body, self._links[part], mass=value, localInertiaDiagonal=inertia, **world
                )
            elif name == "friction":
                pb.changeDynamics(body, self._links[part], lateralFriction=value, **world)
            elif name == "damping":
                pb.changeDynamics(body, self._driven[part], jointDamping=value, **world)
            elif name == "max_speed":
                # Only this call takes a speed limit. The motor keeps it through later commands.
                pb.setJointMotorControl2(
                    body,
                    self._driven[part],
                    pb.POSITION_CONTROL,
                    maxVelocity=max(value, 1e-9),
                    **world,
                )

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        held = position if self._control == "position" else 0.0
        settled = self._linkage.reset(ids, held)
        position = settled if self._control == "position" else position
        velocity = np.zeros_like(position) if velocity is None else velocity
        pose, speed = np.zeros((2, len(ids), max(self._movable) + 1, 1))
        pose[:, self._driven, 0], speed[:, self._driven, 0] = position, velocity
        rows = zip(ids, *(x[:, self._movable].tolist() for x in (pose, speed)), strict=True)
        for index, angles, rates in rows:
            body, client = self._instances[index]
            if self._free:
                pb.resetBasePositionAndOrientation(body, *self._starts[index], client)
            pb.resetJointStatesMultiDof(body, self._movable, angles, rates, physicsClientId=client)
        self._torque[ids] = self._load[ids] = 0
        self._readings = None

    def push(self, force: Array) -> None:
        for index in np.flatnonzero(force.any(axis=1)).tolist():
            self._force(index, -1 if self._free else self._tip, force[index].tolist())

    def _force(self, index: int, link: int, force: list[float]) -> None:
        body, client = self._instances[index]
        if link < 0:
            centre = pb.getBasePositionAndOrientation(body, client)[0]
        else:
            centre = pb.getLinkState(body, link, 0, 1, client)[0]
        pb.applyExternalForce(body, link, force, centre, pb.WORLD_FRAME, client)

    @cached_property
    def _servos(self) -> tuple[list[list[float]], list[list[float]], Array]:
        """Motor gains and torque limits as PyBullet takes them, and how fast sag follows torque."""
        values = self._values
        # A Bullet motor closes this share of its error in each substep: a first-order lag.
        gains = -np.expm1(-self._substep * values["gain"] / (values["servo_lag"] + 1e-9))
        # Sag answers a step late, so a soft and quick servo would chatter if it answered in full.
        loop = values["compliance"] * self._joint_inertia * (gains / self._substep) ** 2
        return gains.tolist(), values["max_torque"].tolist(), STABLE_GAIN / loop.clip(STABLE_GAIN)

    def step(self, command: Array, ids: Array | None = None) -> None:
        values, instances = self._values, self._instances
        drive, command = pb.setJointMotorControlArray, self._linkage(command)
        if self._control == "position":
            gains, limits, pace = self._servos
            self._load = pace * self._torque + (1 - pace) * self._load
            targets = command - values["compliance"] * self._load
            rows, mode = (targets.tolist(), gains, limits), pb.POSITION_CONTROL
            driven, still = self._driven, [0.0] * len(self._driven)
            for (body, client), target, gain, limit in zip(instances, *rows, strict=True):
                drive(body, driven, mode, target, still, limit, gain, physicsClientId=client)
        else:
            most = values["max_torque"]
            self._torque = np.clip(command * values["gain"], -most, most)
            for (body, client), torque in zip(instances, self._torque.tolist(), strict=True):
                drive(body, self._driven, pb.TORQUE_CONTROL, forces=torque, physicsClientId=client)
        # A world has one gravity, so an instance's own is a force on each of its links.
        for index in (values["gravity"][:, 0] != GRAVITY).nonzero()[0]:
            lift = values["link_mass"][index] * (GRAVITY - values["gravity"][index])
            for part in np.flatnonzero(lift):
                self._force(index, self._links[part], [0.0, 0.0, lift[part]])
        for client in self._worlds:
            pb.stepSimulation(client)
        self._readings = self._measure(stepped=True)

    def read(self) -> Readings:
        if self._readings is None:
            self._readings = self._measure(stepped=False)
        return self._readings

    def _measure(self, stepped: bool) -> Readings:
        instances, driven = self._instances, self._driven
        states = [x for body, client in instances for x in pb.getJointStates(body, driven, client)]
        position, velocity, _, torque = zip(*states, strict=True)
        joints = np.fromiter(position + velocity + torque, float).reshape(3, self.size, -1)
        if stepped and self._control == "position":
            # PyBullet divides the last substep's impulse by the whole step.
            self._torque = joints[2] * (self.dt / self._substep)
        readings = {
            "position": joints[0],
            "velocity": joints[1],
            "torque": self._torque.copy(),
            "tip": self._tips(joints[0]),
        }
        if self._free:
            poses = np.array([sum(pb.getBasePositionAndOrientation(*x), ()) for x in instances])
            poses[:, :3] -= self._origins
            velocities = np.array([sum(pb.getBaseVelocity(*x), ()) for x in instances])
            readings |= {"base_pose": poses, "base_velocity": velocities}
        return readings

    def _tips(self, position: Array) -> Array:
        if self.skeleton and self._stretched:
            # PyBullet cannot resize a link, so a length moves the tip and leaves the dynamics.
            return self.skeleton.stretched_tip(position, self._values["link_length"])
        # PyBullet rounds a link's origin to float32, too coarse this far out, but not its centre.
        frames = [pb.getLinkState(x, self._tip, 0, 1, client) for x, client in self._instances]
        tips = np.array([frame[0] for frame in frames])
        if self._tip_offset is not None:
            turns = np.array([frame[1] for frame in frames])
            twist = 2 * np.cross(turns[:, :3], self._tip_offset)
            tips += self._tip_offset + turns[:, 3:] * twist + np.cross(turns[:, :3], twist)
        return np.asarray(tips - self._origins)

    def render(self, marker: Array | None = None) -> Array:
        if self._camera is None:
            body, client = self._instances[0]
            frames = pb.getLinkStates(body, self._links[1:], 0, 1, client)
            offsets = np.array([frame[4] for frame in frames]) - self._starts[0][0]
            reach = max(float(np.linalg.norm(offsets, axis=1).max()), 0.1)
            self._camera = Camera(client, body, reach, floor=True)
        return self._camera.picture(marker)

    def close(self) -> None:
        while self._worlds:
            pb.disconnect(self._worlds.pop())
