"""The AL5B's shoulder, elbow and wrist as bare kinematics, with the geometry of its URDF."""

import numpy as np

from ..body import Array, Body, Parameter, Readings
from .sketch import sketch

JOINTS = ("shoulder", "elbow", "wrist")
SHOULDER_HEIGHT = 0.069
LENGTHS = np.array([0.1207, 0.127, 0.085])
LOW, HIGH = np.array([[-1.33, -1.21, -1.54], [1.54, 0.755, 1.54]])
"""The joints' travel, 0.03 rad short of the end stops."""
# At zero the upper arm is vertical and the rest is level. A positive shoulder leans forward.
_PITCHES, _AT_ZERO = np.array([[-1.0, -1, -1], [0, 1, 1], [0, 0, 1]]), np.array([np.pi / 2, 0, 0])


def tip_of(pose: Array, lengths: Array = LENGTHS) -> Array:
    """`[instance, 3]` positions in the frame of the base."""
    pitch = pose @ _PITCHES + _AT_ZERO
    tip = np.zeros((len(pose), 3))
    tip[:, 0] = np.vecdot(np.cos(pitch), lengths)
    tip[:, 2] = np.vecdot(np.sin(pitch), lengths) + SHOULDER_HEIGHT
    return tip


class PlanarArm(Body):
    """Unless it is given a speed limit or a lag, it is wherever it was last told to be."""

    takes = "angles"

    def __init__(self, size: int, dt: float, noise: float) -> None:
        self.size, self.dt, self.noise, self.joints = size, dt, {"tip": noise}, list(JOINTS)
        self.parameters = {
            "link_length": Parameter.of(LENGTHS, "m", ("upper_arm", "forearm", "hand")),
            "max_speed": Parameter.of(10 / dt, "rad/s", JOINTS),
            "servo_lag": Parameter.of(0, "s", JOINTS),
        }
        self._values = {name: np.tile(p.nominal, (size, 1)) for name, p in self.parameters.items()}
        self._target, self._pose = np.zeros((2, size, len(JOINTS)))
        self._ideal = True

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values
        self._ideal = False

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self._target, self._pose = self._target.copy(), self._pose.copy()
        self._target[ids] = self._pose[ids] = position

    def step(self, command: Array, ids: Array | None = None) -> None:
        if self._ideal:
            self._target = self._pose = command
            return
        reach = self._values["max_speed"] * self.dt
        self._target = self._target + (command - self._target).clip(-reach, reach)
        left = np.exp(-self.dt / (self._values["servo_lag"] + 1e-9))
        self._pose = self._target + left * (self._pose - self._target)

    def read(self) -> Readings:
        return {"position": self._pose, "tip": tip_of(self._pose, self._values["link_length"])}

    def render(self, marker: Array | None = None) -> Array:
        partial = np.tri(4, 3, -1) * self._values["link_length"][0]
        chain = tip_of(self._pose[[0] * 4], partial)[:, ::2]
        return sketch(np.vstack(([0, 0], chain)), marker, (0.05, 0.15), 0.8)
