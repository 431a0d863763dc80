"""A robot file joined with its model: everything that is known before the port is opened."""

import math
from pathlib import Path

import numpy as np

from ..envs.body import Array
from ..envs.kinematics import Skeleton, rotation
from ..envs.recipe import import_user_object
from ..tracking.errors import UserError, unknown
from .drivers.base import Model
from .drivers.dynamixel import DYNAMIXEL
from .drivers.feetech import SO101
from .drivers.link import BITS_PER_BYTE
from .drivers.ssc32 import AL5B
from .envelope import Envelope, tightened
from .settings import JointCalibration, RobotFile, RunLimits

MODELS = {"al5b": AL5B, "so101": SO101, "dynamixel": DYNAMIXEL}
SLOWEST_RATE = 10
"""In Hz. A slower loop could not be told from a hung one within the guard's deadline."""
WIRE_SHARE = 0.9
"""How much of a control period the bytes may fill."""


def find_model(name: str, directory: Path) -> Model:
    if ":" not in name:
        if (key := name.strip().lower().replace("-", "")) not in MODELS:
            raise unknown("model", name, MODELS)
        return MODELS[key]
    found = import_user_object(name, directory, "model")
    if not isinstance(found, Model):
        raise UserError(f"model: {name} is not a rollyard.hardware_actors.drivers.base.Model")
    return found


class Robot:
    def __init__(self, file: RobotFile) -> None:
        self.file, self.name = file, file.name
        self.model = model = find_model(file.model, Path(file.directory))
        self.baud, self.feedback = file.baud or model.baud, model.driver.feedback
        if model.joints and (strays := file.joints.keys() - model.joints) and not file.urdf:
            raise unknown("joint", min(strays), model.joints)
        self.servos = file.joints if file.urdf and file.joints else model.joints | file.joints
        urdf = file.urdf or model.urdf
        if not urdf or not self.servos:
            raise UserError(f"a {file.model} robot needs `urdf`, and `joints` with each servo's ID")
        if len(set(self.servos.values())) < len(self.servos):
            raise UserError(f"joints: two joints have the same ID (got {self.servos})")
        self.urdf, self.joints = Path(urdf), list(self.servos)
        self.skeleton = Skeleton(self.urdf, self.joints, file.tip or model.tip)
        self.columns(list(file.calibration.joints))
        fits = [file.calibration.joints.get(name, JointCalibration()) for name in self.joints]
        self.zero = np.array([fit.zero for fit in fits])
        self.gain = np.array([fit.sign * fit.scale for fit in fits])
        if angles := model.park | file.park:
            self.skeleton.rest = np.zeros(len(self.joints))
            self.skeleton.rest[self.columns(list(angles))] = list(angles.values())
        self.envelope = Envelope(self.skeleton, self.joints, file.limits)
        self.park = None if self.skeleton.rest is None else self._park_pose(self.skeleton.rest)
        self.sensors = {
            "command",
            *(("position", "velocity", "load", "tip") if self.feedback else ()),
        }
        if file.sensors.camera and file.calibration.camera:
            self.sensors.add("tip")
        if file.rate:
            self.check_rate(file.rate)

    def columns(self, joints: list[str]) -> list[int]:
        for name in joints:
            if name not in self.joints:
                raise unknown("joint", name, self.joints)
        return [self.joints.index(name) for name in joints]

    def envelope_for(self, limits: RunLimits, travel: Array | None = None) -> Envelope:
        """With a run's limits on top, or a `UserError` if it cannot have them."""
        return Envelope(self.skeleton, self.joints, tightened(self.file.limits, limits), travel)

    def _park_pose(self, pose: Array) -> Array:
        # An arm rests against its end stops, a little beyond where it may be sent.
        near = self.envelope.clip(pose)
        if np.abs(near - pose).max() > 0.1 or not self.envelope.allows(near):
            raise UserError(
                f"park: the pose {self.named(pose)} is outside the limits. Widen them, or give a "
                "`park` pose inside them in which the arm rests without power"
            )
        return near

    def in_view(self, poses: Array) -> Array:
        """Whether the marker is well inside a 4:3 picture in each pose. True without a camera."""
        camera, place = self.file.sensors.camera, self.file.calibration.camera
        if not (camera and place):
            return np.ones(len(poses), bool)
        seen = (self.skeleton.tip(poses) - place.position) @ rotation(np.array(place.rotation))
        half = math.tan(math.radians(camera.field_of_view) / 2) * np.array([1, 0.75])
        return np.asarray((np.abs(seen[:, :2]) + 1.5 * camera.size < half * seen[:, 2:]).all(1))

    def named(self, values: Array) -> dict[str, float]:
        return dict(zip(self.joints, values.round(3).tolist(), strict=True))

    def wire_seconds(self) -> tuple[float, float]:
        """How long the bytes of one reading, and of one command, take."""
        reading, command = self.model.driver.traffic(len(self.joints))
        return reading * BITS_PER_BYTE / self.baud, command * BITS_PER_BYTE / self.baud

    @property
    def fastest_rate(self) -> float:
        return WIRE_SHARE / sum(self.wire_seconds())

    def check_rate(self, rate: float) -> None:
        if not rate >= SLOWEST_RATE - 1e-6:
            raise UserError(f"a robot needs a rate of {SLOWEST_RATE} Hz or more (got {rate:g})")
        if self.file.rate and not math.isclose(rate, self.file.rate, rel_tol=1e-3):
            raise UserError(f"{self.name} runs at {self.file.rate:g} Hz, not at {rate:g} Hz")
        if rate > self.fastest_rate:
            raise UserError(
                f"{self.baud} baud cannot carry {rate:g} Hz for {self.name}: a step takes "
                f"{1000 * sum(self.wire_seconds()):.0f} ms on the wire. Use at most "
                f"{int(self.fastest_rate)} Hz, or raise the baud on the device and in its file"
            )

    def slow_replies(self, round_trip: float, rate: float) -> list[str]:
        """A warning, if the measured time of a reading does not fit into the period."""
        if round_trip + self.wire_seconds()[1] < WIRE_SHARE / rate:
            return []
        tty = Path(self.file.port).resolve().name
        return [
            f"a reading of {self.name} takes {1000 * round_trip:.0f} ms, too long for {rate:g} Hz, "
            "so steps will overrun. Lower the rate, or write 1 to the USB adapter's "
            f"/sys/bus/usb-serial/devices/{tty}/latency_timer"
        ]
