"""Describing an emulated robot, and running its emulator in another process."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...tracking.errors import UserError
from ...tracking.files import parse_yaml
from ..client import Client, encode, runtime_path
from ..drivers.base import Model
from ..processes import helper_environment
from ..robot import find_model
from ..settings import (
    EMULATED,
    Camera,
    CameraPose,
    ForceSensor,
    JointCalibration,
    Physics,
    RobotFile,
    is_file,
    read_robot_file,
)

ABOVE = CameraPose(position=(0.2, 0.0, 0.95), rotation=(2.2214415, -2.2214415, 0.0))
"""Above the table, looking down."""
FORCE_SENSOR = "ft300"


def camera_pose(model: Model) -> CameraPose:
    known = model.example.get("calibration", {}).get("camera")
    return CameraPose(**known) if known else ABOVE


def force_link(link: str | Path) -> Path:
    return Path(f"{link}.force")


def picture_path(link: str | Path) -> Path:
    return Path(f"{link}.bmp")


def control(link: str | Path) -> Client:
    """The way to inject faults into the emulator at `link`, and to see what it was sent."""
    return Client(Path(f"{link}.control"))


def _physics(words: list[str]) -> Physics:
    """From `BODY[=SEED]` and any number of `KEY=VALUE`."""
    (body, _, seed), *pairs = (word.partition("=") for word in words)
    texts = ({"seed": seed} if seed else {}) | {key: value for key, _, value in pairs}
    return Physics(body=body, args={key: parse_yaml(text, key) for key, text in texts.items()})


def emulated_robot(model: str, name: str, port: str = EMULATED) -> RobotFile:
    """A complete, calibrated robot file for an emulator of this model.

    `MODEL+BODY=SEED+KEY=VALUE` puts other physics behind it, and a camera above it.
    `MODEL+ft300` adds a force sensor, and a plate with a hole.
    """
    model, *extras = re.split(r"\+(?=[^\W\d])", model)
    found, here = find_model(model, Path.cwd()), str(Path.cwd())
    file = RobotFile(name=name, model=model, port=port, directory=here, **found.example)
    file.calibration.joints = {joint: JointCalibration() for joint in file.joints}
    if FORCE_SENSOR in extras:
        extras.remove(FORCE_SENSOR)
        file.sensors.force, file.origin = (
            ForceSensor(port=str(force_link(port))),
            dict(found.origin),
        )
    file.physics = _physics(extras) if extras else None
    if file.physics or found.physics or not found.driver.feedback:
        file.sensors.camera = file.sensors.camera or Camera()
        file.calibration.camera = camera_pose(found)
    return _at(file, port) if port != EMULATED else with_emulated_sensors(file)


def _at(file: RobotFile, link: str | Path) -> RobotFile:
    """With the sensors of the emulator at `link`."""
    if file.sensors.camera:
        file.sensors.camera.source = str(picture_path(link))
    if file.sensors.force:
        file.sensors.force.port = str(force_link(link))
    return file


def with_emulated_sensors(file: RobotFile) -> RobotFile:
    """An emulated robot's sensors are emulated too, whatever its file names for them."""
    return _at(file, runtime_path(file.name, "port")) if file.port == EMULATED else file


@contextmanager
def emulator(file: RobotFile, link: str | Path, **quirks: Any) -> Iterator[None]:
    """Emulate the robot that `file` describes. The emulator ends when this process does."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=helper_environment(),
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(
            encode({"file": file.model_dump(), "link": str(link), "quirks": quirks})
        )
        process.stdin.flush()
        if (outcome := process.stdout.readline()) != b"\n":
            raise UserError(outcome.decode().strip() or "the emulator did not start")
        yield


@contextmanager
def emulating(model: str, link: Path, fault_rate: float = 0.0) -> Iterator[RobotFile]:
    """Emulate a model, or the robot in a file, at `link`. Gives a robot file for it."""
    link = link.expanduser().absolute()
    model = model.removeprefix(f"{EMULATED}:")
    named = Path(model).expanduser().is_file() or (is_file(model) and not set(model) & set(":+"))
    file = read_robot_file(model) if named else emulated_robot(model, "arm-1", str(link))
    file.port = str(link)
    with emulator(_at(file, link), link):
        with control(link) as bench:
            bench.request("spoil", rate=fault_rate)
        yield file
