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
from ..drivers.feetech import SO101
from ..processes import helper_environment
from ..robot import find_model
from ..settings import (
    EMULATED,
    Camera,
    CameraPose,
    JointCalibration,
    Physics,
    RobotFile,
    is_file,
    read_robot_file,
)

CAMERA_POSE = CameraPose(position=(0.2, 0.0, 0.95), rotation=(2.2214415, -2.2214415, 0.0))
"""Above the table, looking down."""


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
    """
    model, *extras = re.split(r"\+(?=[^\W\d])", model)
    file = RobotFile(name=name, model=model, port=port, directory=str(Path.cwd()))
    found = find_model(model, Path.cwd())
    file.physics = _physics(extras) if extras else None
    if not found.urdf:
        file.urdf, file.tip = str(SO101.urdf), SO101.tip
        file.joints, file.park, file.baud = dict(SO101.joints), dict(SO101.park), SO101.baud
        file.calibration.joints = {joint: JointCalibration() for joint in file.joints}
    if file.physics or not found.driver.feedback:
        file.sensors.camera = Camera(source=str(picture_path(port)))
        file.calibration.camera = CAMERA_POSE
    return with_emulated_camera(file)


def with_emulated_camera(file: RobotFile) -> RobotFile:
    """An emulated robot's camera is emulated too, whatever source its file names."""
    if file.port == EMULATED and file.sensors.camera:
        file.sensors.camera.source = str(picture_path(runtime_path(file.name, "port")))
    return file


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
    if file.sensors.camera:
        file.sensors.camera.source = str(picture_path(link))
    with emulator(file, link):
        with control(link) as bench:
            bench.request("spoil", rate=fault_rate)
        yield file
