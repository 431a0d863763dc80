"""The Harvard Ctrl-P pressure controller, firmware 2.3, on a serial port."""

import math
import re
import time
from collections.abc import Sequence

import numpy as np

from ...envs.body import Array
from ..faults import BadReply, Fault
from ..mechanisms import Chambers
from ..settings import Physics, RobotFile
from .base import FROM_BELOW, Driver, Model, Sample, retried
from .link import Link

PSI = 6894.757
"""The driver speaks psi, the unit that the board starts in, so a reset changes no meaning."""
DIRECT, PRESSURE, RAMP = 0, 1, 3
USUAL_CHANNELS, STREAM_SHARE = 8, 0.9
HEADROOM = 1.2
"""The board vents by itself at this multiple of `limits.pressure`, even with no guard alive."""
VENT = b"\nVALVE;-1\nMODE;0\nECHO;0\nCHAN;1\nSET;0;0\n"
"""It first ends any half line. A channel that is switched off would not vent."""
_MEASURED = re.compile(rb"(\d+)\t1((?:\t-?\d{1,3}\.\d{3})+)\t?\r?")


def stream_bytes(channels: int) -> int:
    """Of one period's lines: setpoints, measurements and the supply."""
    return 2 * (13 + 7 * channels) + 21


class CtrlP(Driver):
    """It owns the whole controller: channels that drive no chamber are kept at zero."""

    def __init__(self, link: Link, servos: dict[str, int], file: RobotFile) -> None:
        super().__init__(link, servos, file)
        self._channels = list(servos.values())
        self._count, self._period, self._rest, self._stamp = 0, 0.0, b"", b""

    @staticmethod
    def traffic(joints: int) -> tuple[int, int]:
        # Commands are shorter than the stream, and go the other way at the same time.
        return stream_bytes(max(joints, USUAL_CHANNELS)), 0

    def _ask(self, command: str) -> list[str]:
        """The fields of a command's echo, which comes between the lines of the stream."""
        name = command.partition(";")[0]
        echo = re.compile(rf"_(?:NEW )?{name}: ([^\r\n]*)\r\n")
        self._rest, text = b"", ""
        for chunk in self.link.ask(f"\nECHO;1\n{command}\n".encode(), 2 * self.traffic(1)[0]):
            text += chunk.decode("ascii", "replace")
            if found := echo.search(text):
                return found[1].split()
        raise BadReply("no Ctrl-P answers: check its power, the cable and the baud")

    def _numbers(self, command: str) -> Array:
        try:
            return np.array(self._ask(command), float)
        except ValueError:
            raise BadReply("the Ctrl-P's answer is garbled") from None

    def _set(self, name: str, values: Sequence[float], expected: Sequence[float] = ()) -> None:
        """Lines have no checksum, so a setting counts once its echo agrees."""

        def once() -> None:
            found = self._numbers(";".join([name, *(f"{value:g}" for value in values)]))
            wanted = expected or list(values) * self._count
            if len(found) != len(wanted) or not np.allclose(found, wanted, atol=0.011):
                raise BadReply(f"the Ctrl-P does not accept {name}")

        retried(once)

    def connect(self) -> str:
        version = " ".join(retried(lambda: self._ask("FIRMWARE")))
        if not version.startswith("2."):
            raise Fault(f"this Ctrl-P has firmware {version}, and the driver knows version 2")

        def count() -> int:
            if len(modes := self._numbers("MODE")) != len(self._numbers("CHAN")):
                raise BadReply("the Ctrl-P's answer is garbled")
            return len(modes)

        def stream() -> None:
            if self._ask("UNITS;0") != ["psi", "psi"]:
                raise BadReply("the Ctrl-P does not accept UNITS")
            self._ask("ON")

        self._count = retried(count)
        if max(self._channels) >= self._count:
            raise Fault(f"joints: this Ctrl-P has channels 0 to {self._count - 1}")
        milliseconds = math.ceil(1000 * self.link.seconds(stream_bytes(self._count)) / STREAM_SHARE)
        self._period = milliseconds / 1000
        self._set("TIME", [milliseconds], [milliseconds])
        retried(stream)
        return f"Ctrl-P, firmware {version}, {self._count} channels"

    def sense(self) -> Sample:
        """The newest measurement that has not been given before, or else the next."""
        deadline = time.monotonic() + 2 * self._period + self.link.patience
        data = self.link.drain()
        while True:
            *lines, self._rest = (self._rest + data)[-4096:].split(b"\n")
            for found in filter(None, map(_MEASURED.fullmatch, reversed(lines))):
                values = np.array(found[2].split(), float)
                if len(values) == self._count and found[1] != self._stamp:
                    self._stamp = found[1]
                    return Sample({"pressure": PSI * values[self._channels]})
            if time.monotonic() > deadline:
                raise BadReply("the Ctrl-P sends no pressures")
            data = self.link.receive(deadline - time.monotonic())

    def holding(self, pose: Array | None) -> bool:
        return bool(retried(lambda: self._numbers("MODE")).any())

    def _setpoints(self, pose: Array) -> list[float]:
        """One for every channel: with fewer, the board gives the first to all of them."""
        setpoints = np.zeros(self._count)
        setpoints[self._channels] = np.floor(1000 * pose.clip(min=0) / PSI) / 1000
        return list(setpoints.tolist())

    def power_on(self, pose: Array, speed: float) -> None:
        assert self.file.limits.pressure
        self._set("VALVE", [-1])
        self._set("MINP", [0])
        self._set("MAXP", [round(HEADROOM * self.file.limits.pressure / PSI, 3)])
        self._set("CHAN", [1])
        self._set("SET", setpoints := [0, *self._setpoints(pose)], setpoints)
        # A ramp starts from the last setpoint in force, which the plain mode replaces.
        self._set("MODE", [PRESSURE])
        self._set("MODE", [RAMP])
        # The line has no room for echoes beside the stream.
        self.link.send(b"ECHO;0\n")

    def move(self, pose: Array, speed: float, seconds: float) -> None:
        values = ";".join(f"{value:g}" for value in self._setpoints(pose))
        self.link.send(f"SET;{seconds:.3f};{values}\n".encode())

    def power_off(self) -> None:
        self.link.send(VENT)


CTRL_P = Model(
    CtrlP,
    baud=115_200,
    about="A pneumatic soft arm on a Ctrl-P pressure controller, with a camera for its tip.",
    mechanism=Chambers,
    emulator="rollyard.hardware_actors.emulators.ctrlp:CtrlPEmulator",
    physics=Physics(body="rollyard.envs.soft.body:pneumatic_arm"),
    example={
        "joints": {f"chamber_{channel + 1}": channel for channel in range(6)},
        "limits": {"pressure": 180e3, "pressure_rate": 400e3},
        **FROM_BELOW,
    },
)
