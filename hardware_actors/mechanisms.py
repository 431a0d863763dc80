"""What a device drives: rigid links, tendons or air chambers.

All that differs between them for the guard is here: units, limits and the safe state.
"""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..envs.body import Array
from ..envs.kinematics import Skeleton
from ..tracking.errors import UserError, unknown
from .envelope import ArmEnvelope, Bounds, Envelope
from .settings import Limits, RobotFile

if TYPE_CHECKING:
    from .drivers.base import Model

JOINT_MARGIN = 0.02
SERVO_LIMITS = ("speed", "homing_speed", "following_error", "load", "temperature")


class Mechanism(ABC):
    takes: ClassVar[str]
    """The `Body.takes` of the bodies whose place it can take."""
    commands: ClassVar[str]
    """The same, for people."""
    unit: ClassVar[str]
    measured: ClassVar[str] = "position"
    """The name under which its driver reports what a command sets."""
    readings: ClassVar[tuple[str, ...]]
    """What a task can read if the device has feedback. The first is `measured`, calibrated."""
    limit_keys: ClassVar[tuple[str, ...]]
    lets_go: ClassVar[bool] = False
    """Whether it is safest without power. Otherwise it would fall, and has to hold its pose."""
    hold_seconds: ClassVar[float] = 120

    servos: dict[str, int]
    scale = 1.0
    """Command units for each of the device's own."""
    span = 1.0
    """What the guard's tolerances are shares of: a servo's radian, or the highest pressure."""
    skeleton: Skeleton | None = None
    rest: Array | None = None
    """Where it stays without power, if that is known."""

    def __init__(self, model: "Model", file: RobotFile) -> None:
        self.servos = self._servos(model, file)
        self.joints = list(self.servos)
        if len(set(self.servos.values())) < len(self.servos):
            raise UserError(f"joints: two joints have the same ID (got {self.servos})")
        self.rest = self.pose(model.park | file.park)

    def _servos(self, model: "Model", file: RobotFile) -> dict[str, int]:
        if not (servos := file.joints or model.joints):
            raise UserError(f"a {file.model} robot needs `joints`, with each one's ID or channel")
        return servos

    def columns(self, joints: list[str]) -> list[int]:
        for name in joints:
            if name not in self.joints:
                raise unknown("joint", name, self.joints)
        return [self.joints.index(name) for name in joints]

    def pose(self, values: dict[str, float]) -> Array:
        """Joints that are left out are at zero."""
        pose = np.zeros(len(self.joints))
        pose[self.columns(list(values))] = list(values.values())
        return pose

    @abstractmethod
    def bounds(self, limits: Limits) -> Bounds: ...

    def envelope(self, limits: Limits, travel: Array | None) -> Envelope:
        return Envelope(self.joints, limits, self.bounds(limits), travel)

    @abstractmethod
    def show(self, value: float) -> str:
        """A command with its unit."""

    def _servo_bounds(self, low: Array, high: Array, limits: Limits) -> Bounds:
        radians = JOINT_MARGIN, limits.speed, limits.homing_speed, limits.following_error
        return Bounds(low, high, *(self.scale * value for value in radians))


class Links(Mechanism):
    """An arm of rigid links, described by a URDF."""

    takes, commands, unit = "angles", "joint positions", "rad"
    readings = ("position", "velocity", "load", "tip")
    limit_keys = (*SERVO_LIMITS, "workspace", "floor", "clearance")
    skeleton: Skeleton

    def __init__(self, model: "Model", file: RobotFile) -> None:
        super().__init__(model, file)
        self.urdf = Path(file.urdf or model.urdf or "")
        self.skeleton = Skeleton(self.urdf, self.joints, file.tip or model.tip)
        self.skeleton.rest = self.rest = self.rest if model.park or file.park else None

    def _servos(self, model: "Model", file: RobotFile) -> dict[str, int]:
        if model.joints and (strays := file.joints.keys() - model.joints) and not file.urdf:
            raise unknown("joint", min(strays), model.joints)
        servos = file.joints if file.urdf and file.joints else model.joints | file.joints
        if not (servos and (file.urdf or model.urdf)):
            raise UserError(f"a {file.model} robot needs `urdf`, and `joints` with each servo's ID")
        return servos

    def bounds(self, limits: Limits) -> Bounds:
        for name, span in limits.joints.items():
            if max(map(abs, span)) > 2 * math.pi:
                raise UserError(f"limits.joints.{name}: should be in radians (got {list(span)})")
        return self._servo_bounds(self.skeleton.low, self.skeleton.high, limits)

    def envelope(self, limits: Limits, travel: Array | None) -> Envelope:
        return ArmEnvelope(self.skeleton, self.joints, limits, self.bounds(limits), travel)

    def show(self, value: float) -> str:
        return f"{value:.2f} rad"


class Tendons(Mechanism):
    """A soft arm whose servos wind tendons onto spools. Zero is straight and just taut."""

    takes, commands, unit = "pulls", "tendon pulls", "m"
    readings = ("pull", "velocity", "load")
    limit_keys = (*SERVO_LIMITS, "pull")

    def __init__(self, model: "Model", file: RobotFile) -> None:
        super().__init__(model, file)
        if not (file.spool_radius and file.limits.pull):
            raise UserError(f"a {file.model} robot needs `spool_radius` and `limits.pull`")
        self.scale = self.span = file.spool_radius

    def bounds(self, limits: Limits) -> Bounds:
        most = np.full(len(self.joints), limits.pull)
        return self._servo_bounds(-most, most, limits)

    def show(self, value: float) -> str:
        return f"{1000 * value:.1f} mm"


class Chambers(Mechanism):
    """A pneumatic arm. Its safe state is to vent."""

    takes, commands, unit = "pressures", "pressures", "Pa"
    measured = "pressure"
    readings = ("pressure",)
    limit_keys = ("pressure", "pressure_rate", "pressure_error")
    lets_go, hold_seconds = True, 10

    def __init__(self, model: "Model", file: RobotFile) -> None:
        super().__init__(model, file)
        if not (file.limits.pressure and file.limits.pressure_rate):
            raise UserError(
                f"a {file.model} robot needs `limits.pressure` (Pa) and `limits.pressure_rate` "
                "(Pa/s): no default is safe for every chamber"
            )
        if file.park:
            raise UserError("park: a pneumatic arm rests vented")
        self.span = file.limits.pressure

    def bounds(self, limits: Limits) -> Bounds:
        assert limits.pressure_rate
        high = np.full(len(self.joints), limits.pressure)
        error = limits.pressure_error or 0.4 * self.span
        return Bounds(0 * high, high, 0.0, limits.pressure_rate, limits.pressure_rate / 3, error)

    def show(self, value: float) -> str:
        return f"{value / 1000:.1f} kPa"
