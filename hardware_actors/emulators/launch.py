"""Describing an emulated robot, and running its emulator in another process."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...tracking.errors import UserError
from ..client import Client, encode, runtime_path
from ..drivers.feetech import SO101
from ..processes import helper_environment
from ..robot import find_model
from ..settings import (
    EMULATED,
    Camera,
    CameraPose,
    JointCalibration,
    RobotFile,
    is_file,
    read_robot_file,
)

CAMERA_POSE = CameraPose(position=(0.12, 0.0, 0.75), rotation=(2.2214415, -2.2214415, 0.0))
"""Above the table, looking down."""


def picture_path(link: str | Path) -> Path:
    return Path(f"{link}.bmp")


def control(link: str | Path) -> Client:
    """The way to inject faults into the emulator at `link`, and to see what it was sent."""
    return Client(Path(f"{link}.control"))


def emulated_robot(model: str, name: str, port: str = EMULATED) -> RobotFile:
    """A complete, calibrated robot file for an emulator of this model."""
    file = RobotFile(name=name, model=model, port=port, directory=str(Path.cwd()))
    found = find_model(model, Path.cwd())
    if not found.urdf:
        file.urdf, file.tip = str(SO101.urdf), SO101.tip
        file.joints, file.park, file.baud = dict(SO101.joints), dict(SO101.park), SO101.baud
        file.calibration.joints = {joint: JointCalibration() for joint in file.joints}
    if not found.driver.feedback:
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
    file = read_robot_file(model) if is_file(model) else emulated_robot(model, "arm-1", str(link))
    file.port = str(link)
    if file.sensors.camera:
        file.sensors.camera.source = str(picture_path(link))
    with emulator(file, link):
        with control(link) as bench:
            bench.request("spoil", rate=fault_rate)
        yield file
