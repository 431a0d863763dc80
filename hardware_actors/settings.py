"""The schema of a robot file. Angles are in radians, lengths in metres and pressures in pascals."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ..envs.fragment import SIMULATED
from ..tracking.errors import UserError
from ..tracking.files import read_yaml
from ..tracking.settings import Count, NonNegative, Positive, Settings, parse

EMULATED = "emulated"
"""The `port` of a robot whose guard starts an emulator of its own."""


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError(f"should be [low, high] with low below high (got {list(span)})")
    return span


def _plain(name: str) -> str:
    """A name becomes part of a socket's path, a Ray resource and a fragment's source."""
    if name == SIMULATED or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise ValueError(
            f"use 1 to 40 ASCII letters, digits, - or _, but not '{SIMULATED}' (got {name!r})"
        )
    return name


Span = Annotated[tuple[float, float], AfterValidator(_ordered)]
Vector = tuple[float, float, float]
Share = Annotated[float, Field(gt=0, le=1)]


class Workspace(Settings):
    """A box, in the frame of the robot's base, that the moving links stay in."""

    x: Span | None = None
    y: Span | None = None
    z: Span | None = None


class RunLimits(Settings):
    """Limits that a run asks for. They can only be tighter than the robot file's."""

    speed: Positive | None = None
    load: Share | None = None
    temperature: Positive | None = None
    force: Positive | None = None
    torque: Positive | None = None
    pull: Positive | None = None
    """How far any tendon may be wound in or paid out, in metres."""
    pressure: Positive | None = None
    """The most that any chamber is given, in Pa."""
    pressure_rate: Positive | None = None
    """How fast any chamber's target may change, in Pa/s."""
    joints: dict[str, Span] = {}
    """The travel of each named joint. It is never more than the model's and the servo's."""
    workspace: Workspace = Workspace()


class Limits(RunLimits):
    speed: Annotated[float, Field(gt=0, le=10)] = 1.5
    """How fast any joint's target may move, in rad/s."""
    load: Share = 0.8
    """The share of a servo's full effort that it may not keep up."""
    temperature: Annotated[float, Field(gt=0, le=80)] = 60
    """At this temperature, in degrees Celsius, the arm parks and powers down."""
    force: Positive = 30
    """The most that the force sensor may read, in N."""
    torque: Positive = 3
    """The same, in N m."""
    homing_speed: Annotated[float, Field(gt=0, le=2)] = 0.5
    """The speed of resets and of parking, in rad/s."""
    following_error: Positive = 0.4
    """A joint this far from its target is blocked or limp."""
    floor: float = 0.01
    """The height below which no moving link goes."""
    clearance: NonNegative = 0.03
    """The least distance between the centre lines of links that are not neighbours."""
    pressure_error: Positive | None = None
    """A chamber this far from its target leaks or is blocked. By default 40% of `pressure`."""
    hold_seconds: Positive | None = None
    """How long an idle robot without thermometers holds a pose: by default 120, or 10 with air."""


class JointCalibration(Settings):
    """Joint angle = sign * scale * (the servo's own angle - zero)."""

    zero: float = 0.0
    sign: Literal[1, -1] = 1
    scale: Annotated[float, Field(ge=0.1, le=10)] = 1.0


class CameraPose(Settings):
    """Takes a point from the camera's frame to the base's."""

    position: Vector
    rotation: Vector
    """Axis times angle."""


class Calibration(Settings):
    lerobot: str | None = None
    """A LeRobot calibration file, or the id under which LeRobot saved it."""
    joints: dict[str, JointCalibration] = {}
    camera: CameraPose | None = None


class Camera(Settings):
    """A camera that follows a marker on the tip."""

    source: int | str = 0
    """A device number or path, a stream's URL, or an image file that is kept up to date."""
    marker: Literal["blob", "aruco"] = "blob"
    size: Annotated[float, Field(gt=0, le=0.5)] = 0.04
    """The ball's diameter, or the side of the ArUco square."""
    hue: Annotated[float, Field(ge=0, le=360)] = 120
    """The ball's colour in degrees: 0 is red, 120 green and 240 blue."""
    aruco_id: Annotated[int, Field(ge=0, lt=50)] = 0
    """The marker's number in OpenCV's DICT_4X4_50."""
    field_of_view: Annotated[float, Field(gt=5, lt=150)] = 60
    """Across the picture's width, in degrees."""
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)
    """OpenCV's k1, k2, p1, p2 and k3."""


class ForceSensor(Settings):
    """A six-axis sensor between the wrist and the tool, on a serial port of its own."""

    model: Literal["ft300"] = "ft300"
    port: Annotated[str, Field(min_length=1)]
    position: Vector = (0, 0, 0)
    """Of the sensor, in the frame of the tip link."""
    rotation: Vector = (0, 0, 0)
    """Takes the sensor's axes to the tip link's, as axis times angle."""
    zero: tuple[float, float, float, float, float, float] = (0, 0, 0, 0, 0, 0)
    """What it reads when the tool touches nothing."""


class Sensors(Settings):
    camera: Camera | None = None
    force: ForceSensor | None = None


class Physics(Settings):
    """What moves behind an emulator of the robot, in place of its URDF in PyBullet."""

    body: str
    """`stand_in`, or `my_module:factory` for a function that returns a Body."""
    args: dict[str, Any] = {}


class RobotFile(Settings):
    name: Annotated[str, AfterValidator(_plain)]
    model: str
    """A built-in model, or `my_module:MODEL`."""
    port: Annotated[str, Field(min_length=1)]
    """The serial device, best under /dev/serial/by-id, or `emulated`."""
    baud: Count | None = None
    rate: Positive | None = None
    """If given, the only control rate at which the robot runs, in Hz."""
    urdf: str | None = None
    tip: str | None = None
    """The link whose origin is the tip."""
    joints: dict[str, Annotated[int, Field(ge=0, le=252)]] = {}
    """The servo ID or channel of each joint of the URDF."""
    park: dict[str, float] = {}
    """A pose in which the arm rests without power."""
    spool_radius: Annotated[float, Field(gt=0, le=0.1)] | None = None
    """Of a tendon arm's spools."""
    origin: dict[str, float] = {}
    """For tasks that command the tool's pose: the joint angles at which that pose is zero."""
    reset: Literal["home", "operator"] = "home"
    """With `operator`, each episode waits until a person says that the scene is ready."""
    limits: Limits = Limits()
    calibration: Calibration = Calibration()
    sensors: Sensors = Sensors()
    physics: Physics | None = None
    directory: str = "."
    """Where the module of your own model is."""


def is_file(robot: str) -> bool:
    """Whether this names a robot by its file. A robot's own name has no dot and no slash."""
    return not robot.startswith(f"{EMULATED}:") and ("." in robot or "/" in robot)


def read_robot_file(path: str | Path) -> RobotFile:
    """Read a robot file. The paths in it count from its own folder."""
    path = Path(path).expanduser()
    data = read_yaml(path)
    try:
        file = parse(RobotFile, data)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None

    def beside(name: str) -> str:
        # Not `resolve`: a link such as /dev/serial/by-id/... has to stay a link.
        # `Path.expanduser` would raise at a slip such as ~robots/arm.urdf.
        return str(path.resolve().parent / os.path.expanduser(name))  # noqa: PTH111

    file.directory = beside(file.directory)
    if file.port != EMULATED:
        file.port = beside(file.port)
    if file.urdf:
        file.urdf = beside(file.urdf)
    if (lerobot := file.calibration.lerobot) and lerobot.lower().endswith(".json"):
        file.calibration.lerobot = beside(lerobot)
    if file.sensors.force:
        file.sensors.force.port = beside(file.sensors.force.port)
    camera = file.sensors.camera
    if camera and isinstance(camera.source, str) and "://" not in camera.source:
        camera.source = int(camera.source) if camera.source.isdigit() else beside(camera.source)
    return file
