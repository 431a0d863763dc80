"""An emulator's process: the wire, the firmware, the physics and a socket that injects faults."""

import gc
import json
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ...envs.recipe import import_user_object
from ...tracking.errors import UserError, unknown
from ..client import encode
from ..drivers import ft300
from ..physics import make_body
from ..processes import keep_time
from ..robot import Robot
from ..settings import RobotFile
from .base import Emulator
from .ft300 import Ft300Emulator, Plate
from .launch import camera_pose, force_link, picture_path
from .plant import BulletPlant, Plant
from .soft import PressurePlant, TendonPlant
from .wire import Wire

IDLE = 1 / 30
"""The longest sleep, which is also the time between two pictures."""
MEMORY = Path("/dev/shm")
PLANTS = {"angles": Plant, "pulls": TendonPlant, "pressures": PressurePlant}


class Bench:
    """Its public methods, but for `run`, are the requests of the control socket.

    With `sensor`, a request is about the force sensor and its line.
    """

    def __init__(
        self, file: RobotFile, link: Path, quirks: dict[str, Any], stack: ExitStack
    ) -> None:
        robot = Robot(file)
        if not robot.model.emulator:
            raise UserError(f"the model {file.model} has no emulator")
        firmware = import_user_object(robot.model.emulator, Path(file.directory), "emulator")
        for name in quirks.keys() - firmware.quirks:
            raise unknown("quirk", name, firmware.quirks)
        if link.exists():
            raise UserError(f"{link} already exists")
        body = make_body(robot)
        self._plant = PLANTS[body.takes](robot, body) if body else BulletPlant(robot)
        self._firmware: Emulator = firmware(robot, self._plant, quirks)
        self._camera = None
        if file.sensors.camera:
            from .camera import EmulatedCamera

            pose = file.calibration.camera or camera_pose(robot.model)
            # A busy disk would hold up the replies for longer than a guard waits.
            memory = TemporaryDirectory(prefix="rollyard-", dir=MEMORY if MEMORY.is_dir() else None)
            picture = Path(stack.enter_context(memory), "picture.bmp")
            self._camera = EmulatedCamera(file.sensors.camera, pose, picture)
            self._camera.shoot(self._plant.readings["tip"])
            picture_path(link).unlink(missing_ok=True)
            picture_path(link).symlink_to(picture)
            stack.callback(picture_path(link).unlink, missing_ok=True)
        self._wire = Wire(link, robot.baud)
        self._lines = [(self._wire, self._firmware)]
        if file.sensors.force:
            self._sensor = Ft300Emulator(robot, self._plant, {})
            self._lines.append((Wire(force_link(link), ft300.BAUD), self._sensor))
        for wire, _ in self._lines:
            stack.callback(wire.unplug)
        if file.origin and robot.skeleton:
            origin = robot.skeleton.tip(robot.mechanism.pose(file.origin)[None])[0]
            self._plant.surroundings = Plate(origin)
        address = Path(f"{link}.control")
        address.unlink(missing_ok=True)
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX)
        stack.callback(address.unlink, missing_ok=True)
        self._clients: list[socket.socket] = []

    def run(self) -> None:
        """Until standard input closes."""
        idle_at = 0.0
        while True:
            due = min(self._exchange(*line) for line in self._lines)
            if time.monotonic() >= idle_at:
                self._plant.now = time.monotonic()
                idle_at = self._plant.now + IDLE
                self._plant.advance()
                self._firmware.idle()
                if self._camera:
                    self._camera.shoot(self._plant.readings["tip"])
            wait = max(min(due, idle_at) - time.monotonic(), 0)
            wires = {wire.descriptor: wire for wire, _ in self._lines if wire.descriptor}
            sources: list[Any] = [sys.stdin, *wires, self._listener, *self._clients]
            for source in select.select(sources, [], [], wait)[0][:1]:
                if source is sys.stdin:
                    return
                if source is self._listener:
                    self._clients.append(self._listener.accept()[0])
                elif isinstance(source, socket.socket):
                    self._serve(source)
                else:
                    wires[source].listen()

    def _exchange(self, wire: Wire, firmware: Emulator) -> float:
        """Pass bytes both ways, and return when there are more."""
        for arrival, data in wire.arrived():
            self._plant.now = arrival
            self._plant.advance()
            wire.answer(firmware.receive(data))
        # Firmware waits for its transmitter, so a stream slows down and never piles up.
        if time.monotonic() >= max(firmware.stream_at, wire.free_at):
            self._plant.advance()
            wire.answer(firmware.stream())
        return min(wire.flush(), max(firmware.stream_at, wire.free_at))

    def _serve(self, client: socket.socket) -> None:
        try:
            request = json.loads(client.recv(1 << 16))
            number = request.pop("id")
            reply = getattr(self, request.pop("op"))(**request) or {}
            client.sendall(encode({"id": number, **reply}))
        except (OSError, ValueError):
            self._clients.remove(client)
            client.close()

    def state(self) -> dict[str, Any]:
        plant, wire = self._plant, self._wire
        arrays = plant.readings | {"powered": plant.powered, "temperature": plant.temperature}
        counts = {"replies": wire.replies, "spoilt": wire.spoilt}
        return {name: values.tolist() for name, values in arrays.items()} | counts

    def log(self, since: float = 0.0) -> dict[str, Any]:
        """What the device was told and what it reported, with times of the monotonic clock."""
        return {"events": [event for event in self._plant.log if event["time"] >= since]}

    def spoil(
        self, rate: float = 0.0, script: Any = (), latency: float = 0.0, sensor: bool = False
    ) -> None:
        wire = self._lines[sensor][0]
        wire.fault_rate, wire.latency = rate, latency
        wire.script.clear()
        wire.script.extend(script)

    def silence(self, servos: list[int], sensor: bool = False) -> None:
        self._lines[sensor][1].silent = set(servos)

    def deafen(self, seconds: float) -> None:
        self._wire.deafen(seconds)

    def press(self, wrench: list[float]) -> None:
        self._sensor.extra = np.array(wrench, float)

    def freeze(self, frozen: bool) -> None:
        self._sensor.frozen = frozen

    def fault(self, servo: int, bits: int) -> None:
        self._firmware.fault(servo, bits)

    def poke(self, servo: int, address: int, data: list[int]) -> None:
        self._firmware.poke(servo, address, bytes(data))

    def place(self, pose: list[float]) -> None:
        self._plant.place(np.array(pose, float))

    def block(self, joints: list[int]) -> None:
        self._plant.blocked[:] = np.isin(np.arange(len(self._plant.blocked)), joints)

    def heat(self, degrees: float) -> None:
        self._plant.temperature[:] = degrees

    def cover(self, covered: bool) -> None:
        assert self._camera
        self._camera.covered = covered

    def power_cycle(self, sensor: bool = False) -> None:
        self._lines[sensor][1].power_cycle()

    def unplug(self, sensor: bool = False) -> None:
        self._lines[sensor][0].unplug()

    def plug(self, boot_seconds: float = 0.0, sensor: bool = False) -> None:
        wire, firmware = self._lines[sensor]
        wire.plug(boot_seconds, (firmware.banner or b"boot\r\n") * (boot_seconds > 0))


def main() -> None:
    order = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as stack:
        try:
            bench = Bench(RobotFile(**order["file"]), Path(order["link"]), order["quirks"], stack)
        except (UserError, OSError, ImportError) as error:
            print(f"cannot emulate at {order['link']}: {error}")
            return
        # A device does not wait for the host's scheduler.
        keep_time()
        gc.freeze()
        print(flush=True)
        bench.run()


if __name__ == "__main__":
    main()
