"""A stand-in for a real SO-101: other physics than training has, with parameters that stay hidden.

It runs in MuJoCo. Besides the errors that the PyBullet arm can be given, it has three effects
that arm lacks: the servos have inertia, so they answer in second order; the joints have dry
friction; and the cables pull the joints like weak springs.
"""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from .arms import ARMS
from .body import Array, Body, Linkage, Readings
from .disturbances import DelayLine
from .mjcf import MujocoBody

ARM = ARMS["so101"]
JOINTS = (*ARM.joints, "wrist_roll", "gripper")
TICK, SUBSTEPS = 0.01, 2
"""Seconds between the servos' looks at their goals, and physics steps in that time."""
PER_JOINT = {
    "offset": (-0.04, 0.04),  # rad, between the encoder and the link
    "length": (0.97, 1.03),  # of the link that the joint moves
    "stiffness": (9.0, 20.0),  # N m/rad: the gain, which also sets the sag
    "lag": (0.04, 0.09),  # s
    "backlash": (0.005, 0.02),  # rad
    "inertia": (0.02, 0.035),  # kg m^2
    "friction": (0.02, 0.06),  # N m
    "cable": (0.0, 0.05),  # N m/rad
}
WHOLE_ARM = {"delay": (0.03, 0.09), "payload": (0.0, 0.05)}  # s and kg


def _model(hidden: dict[str, Any]) -> Any:
    spec = mujoco.MjSpec.from_file(str(ARM.urdf))
    spec.compiler.discardvisual = False
    spec.option.timestep = TICK / SUBSTEPS
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for index, name in enumerate(JOINTS):
        own = {key: hidden[key][index] for key in PER_JOINT}
        joint = spec.joint(name)
        joint.armature, joint.frictionloss = own["inertia"], own["friction"]
        for child in joint.parent.bodies:
            child.pos = child.pos * own["length"]
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=own["stiffness"], kv=own["stiffness"] * own["lag"])
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_JOINTACTFRC,
            objtype=mujoco.mjtObj.mjOBJ_JOINT,
            objname=name,
        )
    spec.body(ARM.tip).add_site(name="tip")
    spec.body("gripper_link").mass += hidden["payload"]
    model = spec.compile()
    model.jnt_stiffness[:] = hidden["cable"]
    return model


class StandIn(Body):
    """Readings: the encoders' `position` and `velocity`, `torque`, and the true `tip`."""

    takes, noise = "angles", {"tip": ARM.tip_noise}

    def __init__(self, seed: int, size: int, dt: float, joints: Sequence[str]) -> None:
        rng, self._all = np.random.default_rng([seed, 101]), np.arange(size)
        hidden: dict[str, Any] = {k: rng.uniform(*x, len(JOINTS)) for k, x in PER_JOINT.items()}
        hidden |= {key: rng.uniform(*bounds) for key, bounds in WHOLE_ARM.items()}
        self._ticks = max(round(dt / TICK), 1)
        self.size, self.dt, self.joints, self.parameters = size, self._ticks * TICK, [*joints], {}
        self._columns = [JOINTS.index(name) for name in joints]
        self._physics = MujocoBody(_model(hidden), size, substeps=SUBSTEPS, tip="tip")
        self._offset, self._delay = hidden["offset"], hidden["delay"] / TICK
        self._line, self._gears = DelayLine(size), Linkage(size, list(JOINTS))
        self._gears.set("joint_offset", self._all, hidden["offset"])
        self._gears.set("backlash", self._all, hidden["backlash"])

    def _whole(self, values: Array) -> Array:
        """Joints that are not driven are held at zero."""
        pose = np.zeros((len(values), len(JOINTS)))
        pose[:, self._columns] = values
        return pose

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        pose = self._whole(position)
        self._line.begin(ids, np.full(len(ids), self._delay), pose)
        speed = None if velocity is None else self._whole(velocity)
        self._physics.reset(ids, self._gears.reset(ids, pose), speed)

    def step(self, command: Array, ids: Array | None = None) -> None:
        goal = self._whole(command)
        for _ in range(self._ticks):
            self._physics.step(self._gears(self._line(goal)), ids)

    def read(self) -> Readings:
        true = self._physics.read()
        joints = {"position": true["position"] - self._offset, "velocity": true["velocity"]}
        joints["torque"] = true["sensors"]
        return {name: x[:, self._columns] for name, x in joints.items()} | {"tip": true["tip"]}

    def render(self, marker: Array | None = None) -> Array:
        return self._physics.render(marker)

    def close(self) -> None:
        self._physics.close()


def stand_in(seed: int, size: int = 1, dt: float = TICK, joints: Sequence[str] = JOINTS) -> StandIn:
    """The arm that `seed` stands for. All instances are that same arm."""
    return StandIn(seed, size, dt, joints)
