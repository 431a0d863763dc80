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
from typing import Any

import numpy as np

from ...envs.recipe import import_user_object
from ...tracking.errors import UserError, unknown
from ..client import encode
from ..processes import keep_time
from ..robot import Robot
from ..settings import RobotFile
from .base import Emulator
from .launch import CAMERA_POSE, picture_path
from .plant import make_plant
from .wire import Wire

IDLE = 1 / 30
"""The longest sleep, which is also the time between two pictures."""


class Bench:
    """Its public methods, but for `run`, are the requests of the control socket."""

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
        self._plant = make_plant(robot)
        self._firmware: Emulator = firmware(robot, self._plant, quirks)
        self._camera = None
        if file.sensors.camera:
            from .camera import EmulatedCamera

            pose = file.calibration.camera or CAMERA_POSE
            self._camera = EmulatedCamera(file.sensors.camera, pose, picture_path(link))
            self._camera.shoot(self._plant.readings["tip"])
            stack.callback(picture_path(link).unlink, missing_ok=True)
        self._wire = Wire(link, robot.baud)
        stack.callback(self._wire.unplug)
        address = Path(f"{link}.control")
        address.unlink(missing_ok=True)
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX)
        stack.callback(address.unlink, missing_ok=True)
        self._clients: list[socket.socket] = []

    def run(self) -> None:
        """Until standard input closes."""
        wire, idle_at = self._wire, 0.0
        while True:
            for arrival, data in wire.arrived():
                self._plant.now = arrival
                self._plant.advance()
                wire.answer(self._firmware.receive(data))
            if time.monotonic() >= idle_at:
                self._plant.now = time.monotonic()
                idle_at = self._plant.now + IDLE
                self._plant.advance()
                self._firmware.idle()
                if self._camera:
                    self._camera.shoot(self._plant.readings["tip"])
            wait = max(min(wire.flush(), idle_at) - time.monotonic(), 0)
            sources: list[Any] = [sys.stdin, self._listener, *self._clients]
            sources += [] if wire.descriptor is None else [wire.descriptor]
            for source in select.select(sources, [], [], wait)[0][:1]:
                if source is sys.stdin:
                    return
                if source is self._listener:
                    self._clients.append(self._listener.accept()[0])
                elif isinstance(source, socket.socket):
                    self._serve(source)
                else:
                    wire.listen()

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

    def spoil(self, rate: float = 0.0, script: Any = (), latency: float = 0.0) -> None:
        self._wire.fault_rate, self._wire.latency = rate, latency
        self._wire.script.clear()
        self._wire.script.extend(script)

    def silence(self, servos: list[int]) -> None:
        self._firmware.silent = set(servos)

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

    def power_cycle(self) -> None:
        self._firmware.power_cycle()

    def unplug(self) -> None:
        self._wire.unplug()

    def plug(self, boot_seconds: float = 0.0) -> None:
        self._wire.plug(boot_seconds, (self._firmware.banner or b"boot\r\n") * (boot_seconds > 0))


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
