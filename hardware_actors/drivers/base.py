"""The Driver contract: one kind of controller, in its own units."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ...envs.body import Array
from ..faults import BadReply, Fault
from ..mechanisms import Links, Mechanism
from ..settings import Physics, RobotFile
from .link import Link

T = TypeVar("T")
TRIES = 5
FROM_BELOW = {
    "sensors": {"camera": {"size": 0.02}},
    "calibration": {"camera": {"position": (0, 0, -0.55), "rotation": (0, 0, 0)}},
}
"""An `example` camera for a small arm that hangs down."""


@dataclass(frozen=True)
class Sample:
    """What the servos report at one moment. A controller without sensors reports nothing."""

    values: dict[str, Array] = field(default_factory=dict)
    """For each joint: `position` (rad), `velocity` (rad/s), `load` (a share of full effort),
    `temperature` (degrees Celsius) and `voltage` (V), or as many of them as it has. For each
    chamber: `pressure` (Pa)."""
    faults: tuple[str, ...] = ()
    limp: bool = False
    """Whether the device has let go of every joint by itself."""


class Driver(ABC):
    """Speaks to a device. Only the guard calls it, and only with poses inside the limits.

    Angles are the servos' own, in radians from the middle of their travel; the guard applies
    the calibration. For chambers a pose is their pressures, in Pa, and to power off is to vent.
    No method waits longer than a few replies.
    """

    feedback: ClassVar[bool] = True
    """Whether the servos report their position."""
    gauges: ClassVar[tuple[str, ...]] = ()
    """Which of `load` and `temperature` they report. Limits on the others are refused."""
    calibrated = True
    """Whether the servos' own angles are close to the model's without a calibration."""
    travel: Array | None = None
    """The `[2, joint]` range that the device allows, known after `connect`."""

    def __init__(self, link: Link, servos: dict[str, int], file: RobotFile) -> None:
        """`servos` gives each joint's ID or channel, in the order of every pose."""
        self.link, self.servos, self.file = link, servos, file

    @classmethod
    def opener(cls, servos: dict[str, int], file: RobotFile) -> Callable[[Link], "Driver"]:
        """Makes the driver of each new connection. Other files are read here, and so only once."""
        return lambda link: cls(link, servos, file)

    @staticmethod
    @abstractmethod
    def traffic(joints: int) -> tuple[int, int]:
        """The bytes, in both directions, of one `sense` and of one `move`."""

    @abstractmethod
    def connect(self) -> str:
        """Make sure that this is the right device, rightly set up, and name it. Move nothing."""

    @abstractmethod
    def sense(self) -> Sample:
        """Read once. Raise `BadReply` sooner than return anything old or doubtful."""

    @abstractmethod
    def holding(self, pose: Array | None) -> bool | None:
        """Whether the servos have power. `pose` is where they were last sent, if that is known.

        Nothing if they may have power, in a pose that can be neither read nor confirmed.
        """

    @abstractmethod
    def power_on(self, pose: Array, speed: float) -> None:
        """Apply every setting that a power cut loses, and hold `pose`, where the arm now is."""

    @abstractmethod
    def move(self, pose: Array, speed: float, seconds: float) -> None:
        """Reach `pose` in `seconds`, no faster than `speed`. Do not wait for it."""

    def hold(self, pose: Array, speed: float) -> None:
        """Stop at `pose`, where the arm now is, with the power on."""
        self.move(pose, speed, 0.0)

    @abstractmethod
    def power_off(self) -> None:
        """Let go. If that is the safe state, do it without waiting, and even before `connect`."""

    def reboot(self) -> None:
        """Clear latched faults. Only a person asks for this."""
        raise Fault("these servos cannot be rebooted: switch their power off and on")


@dataclass(frozen=True)
class Model:
    """A kind of robot. What is left out here has to be in the robot file."""

    driver: type[Driver]
    baud: int
    about: str = ""
    urdf: Path | None = None
    tip: str | None = None
    joints: dict[str, int] = field(default_factory=dict)
    park: dict[str, float] = field(default_factory=dict)
    emulator: str | None = None
    """The emulator's class, as `module:Class`."""
    mechanism: type[Mechanism] = Links
    physics: Physics | None = None
    """The simulated body of a robot that has no URDF."""
    origin: dict[str, float] = field(default_factory=dict)
    """A pose in which the tool points down, for an emulated plate."""
    example: dict[str, Any] = field(default_factory=dict)
    """The keys of a robot file that `emulated:MODEL` needs."""


def retried(ask: Callable[[], T]) -> T:
    """Ask again after a bad reply. For setting up, where no control period is at stake."""
    for _ in range(TRIES - 1):
        try:
            return ask()
        except BadReply:
            continue
    return ask()
