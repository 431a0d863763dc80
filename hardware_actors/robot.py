"""A robot file joined with its model: everything that is known before the port is opened."""

import math
from pathlib import Path

import numpy as np

from ..envs.body import Array
from ..envs.kinematics import rotation
from ..envs.recipe import import_user_object
from ..tracking.errors import UserError, unknown
from .drivers.base import Model
from .drivers.ctrlp import CTRL_P
from .drivers.dynamixel import DYNAMIXEL, TENDON
from .drivers.feetech import SO101
from .drivers.link import BITS_PER_BYTE
from .drivers.ssc32 import AL5B
from .envelope import Envelope, tightened
from .settings import JointCalibration, Limits, RobotFile, RunLimits

MODELS = {"al5b": AL5B, "so101": SO101, "dynamixel": DYNAMIXEL, "tendon": TENDON, "ctrlp": CTRL_P}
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


def require_rate(subject: str, fixed: float | None, asked: float | None) -> None:
    """Refuse two rates that are both given and differ."""
    if fixed and asked and not math.isclose(fixed, asked, rel_tol=1e-3):
        raise UserError(f"{subject} at {fixed:g} Hz, not at {asked:g} Hz")


class Robot:
    def __init__(self, file: RobotFile) -> None:
        self.file, self.name = file, file.name
        self.model = model = find_model(file.model, Path(file.directory))
        self.baud, self.feedback = file.baud or model.baud, model.driver.feedback
        self.mechanism = mechanism = model.mechanism(model, file)
        self.servos, self.joints = mechanism.servos, mechanism.joints
        self.skeleton = mechanism.skeleton
        if (file.sensors.force or file.origin) and not self.skeleton:
            raise UserError("`sensors.force` and `origin` need an arm with a URDF")
        mechanism.columns([*file.calibration.joints, *file.origin])
        fits = [file.calibration.joints.get(name, JointCalibration()) for name in self.joints]
        self.zero = np.array([fit.zero for fit in fits])
        self.gain = mechanism.scale * np.array([fit.sign * fit.scale for fit in fits])
        self.limit_keys = self._enforceable()
        self._refuse_idle(file.limits, Limits(), "limits")
        self.envelope = self.envelope_for(RunLimits())
        self.park = None if mechanism.rest is None else self._park_pose(mechanism.rest)
        if file.origin and not self.envelope.allows(mechanism.pose(file.origin)):
            raise UserError(f"origin: the pose {file.origin} is outside the limits")
        self.sensors = {"command", *(mechanism.readings if self.feedback else ())}
        if file.sensors.camera and file.calibration.camera:
            self.sensors.add("tip")
        if file.sensors.force:
            self.sensors.add("force")
        if file.rate:
            self.check_rate(file.rate)

    def _enforceable(self) -> list[str]:
        """The limits whose readings it has. Thermometers take the place of `hold_seconds`."""
        gauges = self.model.driver.gauges
        has = {
            "load": "load" in gauges,
            "temperature": "temperature" in gauges,
            "hold_seconds": "temperature" not in gauges,
            **dict.fromkeys(("following_error", "pressure_error"), self.feedback),
            **dict.fromkeys(("force", "torque"), bool(self.file.sensors.force)),
        }
        keys = ("joints", "hold_seconds", *self.mechanism.limit_keys, "force", "torque")
        return [key for key in keys if has.get(key, True)]

    def _refuse_idle(self, limits: RunLimits, defaults: RunLimits, section: str) -> None:
        """A limit that silently did nothing would be worse than a refusal."""
        usable = self.limit_keys
        for key, value in limits:
            if key not in usable and value != getattr(defaults, key):
                raise UserError(
                    f"{section}.{key}: {self.name} cannot enforce this. It has {', '.join(usable)}"
                )

    def envelope_for(self, limits: RunLimits, travel: Array | None = None) -> Envelope:
        """With a run's limits on top, or a `UserError` if it cannot have them."""
        self._refuse_idle(limits, RunLimits(), "robot_limits")
        return self.mechanism.envelope(tightened(self.file.limits, limits), travel)

    def _park_pose(self, pose: Array) -> Array:
        # An arm rests against its end stops, a little beyond where it may be sent.
        near = self.envelope.clip(pose)
        if np.abs(near - pose).max() > 0.1 * self.mechanism.span or not self.envelope.allows(near):
            raise UserError(
                f"park: the pose {self.named(pose)} is outside the limits. Widen them, or give a "
                "`park` pose inside them in which the arm rests without power"
            )
        return near

    def in_view(self, poses: Array) -> Array:
        """Whether the marker is well inside a 4:3 picture in each pose. True if that is unknown."""
        camera, place = self.file.sensors.camera, self.file.calibration.camera
        if not (camera and place and self.skeleton):
            return np.ones(len(poses), bool)
        seen = (self.skeleton.tip(poses) - place.position) @ rotation(np.array(place.rotation))
        half = math.tan(math.radians(camera.field_of_view) / 2) * np.array([1, 0.75])
        return np.asarray((np.abs(seen[:, :2]) + 1.5 * camera.size < half * seen[:, 2:]).all(1))

    def named(self, values: Array) -> dict[str, float]:
        digits = 3 if self.mechanism.scale == 1 else 5
        return dict(zip(self.joints, values.round(digits).tolist(), strict=True))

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
        require_rate(f"{self.name} runs", self.file.rate, rate)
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
