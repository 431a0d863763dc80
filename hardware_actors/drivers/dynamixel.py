"""Dynamixel X-series servos, through Protocol 2.0, in any arm that has a URDF."""

import math
import struct
import time
from dataclasses import replace

import numpy as np

from ...envs.body import Array
from ..faults import Fault
from ..mechanisms import Tendons
from ..settings import Physics
from .base import FROM_BELOW, Model, Sample
from .bus import BusDriver, Packet, Protocol, bit_names
from .feetech import SO101

TICK = 2 * math.pi / 4096
SPEED_UNIT = 0.229 * 2 * math.pi / 60
FIRMWARE, DRIVE_MODE, OPERATING_MODE, OFFSET, CURRENT_LIMIT, RANGE = 6, 10, 11, 20, 38, 48
TORQUE, HARDWARE_ERROR, WATCHDOG, PROFILE_SPEED, GOAL, FEEDBACK = 64, 70, 98, 112, 116, 126
REBOOT, STATUS, ALERT = 0x08, 0x55, 0x80
POSITION_MODE, TIME_BASED_PROFILE, FIRST_WITH_WATCHDOG = 3, 0x04, 38
WATCHDOG_TICKS = 25
"""Of 20 ms. Longer than the guard tolerates silence, so it only fires when the guard is gone."""
REBOOT_SECONDS = 0.5
NAMES = {
    1020: "XM430-W350",
    1030: "XM430-W210",
    1060: "XL430-W250",
    1190: "XL330-M077",
    1200: "XL330-M288",
}
LOAD_IN_THOUSANDTHS = (1060, 1070, 1080, 1090, 1160)
"""The XL430 and XC430 families. The others report a current."""
ERRORS = {0x01: "voltage", 0x04: "overheating", 0x08: "encoder", 0x10: "shock", 0x20: "overload"}


def _crc_entry(byte: int) -> int:
    crc = byte << 8
    for _ in range(8):
        crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
    return crc


_CRC_TABLE = [_crc_entry(byte) for byte in range(256)]


def crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc = (crc << 8 & 0xFFFF) ^ _CRC_TABLE[crc >> 8 ^ byte]
    return crc


class DynamixelProtocol(Protocol):
    width = 2
    header = b"\xff\xff\xfd\x00"

    def request(self, packet: Packet) -> bytes:
        body = (bytes([packet.code]) + packet.data).replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        frame = self.header + struct.pack("<BH", packet.id, len(body) + 2) + body
        return frame + struct.pack("<H", crc16(frame))

    def reply(self, packet: Packet) -> bytes:
        return self.request(Packet(packet.id, STATUS, bytes([packet.code]) + packet.data))

    def frame_length(self, data: bytes) -> int:
        return 7 + int.from_bytes(data[5:7], "little")

    def decode(self, frame: bytes, reply: bool) -> Packet | None:
        if len(frame) < 10 + reply or struct.pack("<H", crc16(frame[:-2])) != frame[-2:]:
            return None
        body = frame[7:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")
        if (body[0] == STATUS) != reply:
            return None
        return Packet(frame[4], body[reply], body[reply + 1 :])


class Dynamixel(BusDriver):
    protocol = DynamixelProtocol()
    torque_register = TORQUE
    calibrated = False

    @staticmethod
    def traffic(joints: int) -> tuple[int, int]:
        return 14 + 33 * joints, 14 + 9 * joints

    def connect(self) -> str:
        rows, names = [], set()
        for servo, table in self.table(0, RANGE + 8).items():
            model, current_limit = (
                struct.unpack_from("<H", table, at)[0] for at in (0, CURRENT_LIMIT)
            )
            offset, high, low = (
                struct.unpack_from("<i", table, at)[0] for at in (OFFSET, RANGE, RANGE + 4)
            )
            if not 1000 <= model < 1300:
                raise Fault(f"{self.label(servo)} is model {model}, which is not of the X series")
            if table[OPERATING_MODE] != POSITION_MODE or table[DRIVE_MODE] & TIME_BASED_PROFILE:
                raise Fault(
                    f"{self.label(servo)} needs operating mode 3 (position) and a velocity-based "
                    "profile: set them in Dynamixel Wizard"
                )
            if table[FIRMWARE] < FIRST_WITH_WATCHDOG:
                raise Fault(f"{self.label(servo)} needs firmware 38 or later for its bus watchdog")
            full_load = 1000 if model in LOAD_IN_THOUSANDTHS else max(current_limit, 1)
            rows.append((low, high, offset, full_load))
            names.add(NAMES.get(model, f"model {model}"))
        low, high, self._offset, self._full_load = np.array(rows).T
        self.travel = (np.array([low, high]) - 2048) * TICK
        return f"{len(rows)} Dynamixel {', '.join(sorted(names))}"

    def sense(self) -> Sample:
        replies = self.read(FEEDBACK, 21)
        rows = [struct.unpack("<hii8xHB", reply.data) for reply in replies]
        load, speed, position, voltage, temperature = np.array(rows, float).T
        # Without torque a servo counts whole turns, and it drops them when the torque comes on.
        position = (position - self._offset) % 4096 + self._offset
        values = {
            "position": (position - 2048) * TICK,
            "velocity": speed * SPEED_UNIT,
            "load": load / self._full_load,
            "voltage": voltage / 10,
            "temperature": temperature,
        }
        self.faulty = {reply.id for reply in replies if reply.code}
        causes = self.read(HARDWARE_ERROR, 1) if self.faulty else []
        faults = (
            f"{self.label(cause.id)}: {bit_names(cause.data[0], ERRORS)} fault, which only "
            "`rollyard robot arm --reboot` or a power cycle clears"
            for cause in causes
            if cause.id in self.faulty
        )
        return Sample(values, tuple(faults))

    def _goals(self, pose: Array, speed: float) -> dict[int, bytes]:
        limit = max(int(speed / SPEED_UNIT), 1)  # zero would mean "as fast as possible"
        ticks = np.rint(2048 + pose / TICK).astype(int)
        return {i: struct.pack("<2i", limit, goal) for i, goal in zip(self.ids, ticks, strict=True)}

    def power_on(self, pose: Array, speed: float) -> None:
        self.write_all(WATCHDOG, 0)
        self.confirm(PROFILE_SPEED, self._goals(pose, speed))
        self.write_all(TORQUE, 1)
        self.write_all(WATCHDOG, WATCHDOG_TICKS)

    def move(self, pose: Array, speed: float, seconds: float) -> None:
        self.write(PROFILE_SPEED, self.healthy(self._goals(pose, speed)))

    def hold(self, pose: Array, speed: float) -> None:
        # A watchdog that has fired would refuse this goal, and those of parking after it.
        self.write(WATCHDOG, dict.fromkeys(self.ids, b"\0"))
        super().hold(pose, speed)
        self.write(WATCHDOG, dict.fromkeys(self.ids, bytes([WATCHDOG_TICKS])))

    def reboot(self) -> None:
        sound = [servo for servo in self.ids if servo not in self.faulty]
        for servo in self.faulty:
            self.link.send(self.protocol.request(Packet(servo, REBOOT)))
            # The other servos hold the arm up, and their watchdogs must not fire meanwhile.
            for _ in range(5):
                time.sleep(REBOOT_SECONDS / 5)
                self.link.send(self.protocol.sync_read(TORQUE, 1, sound))


DYNAMIXEL = Model(
    Dynamixel,
    baud=57_600,
    about="Your own arm and URDF, with Dynamixel X-series servos (Protocol 2.0).",
    emulator="rollyard.hardware_actors.emulators.dynamixel:DynamixelEmulator",
    origin=SO101.origin,
    example={
        "urdf": str(SO101.urdf),
        "tip": SO101.tip,
        "joints": SO101.joints,
        "park": SO101.park,
        "baud": SO101.baud,
    },
)
TENDON = replace(
    DYNAMIXEL,
    about="A soft arm whose tendons Dynamixel X-series servos wind, with a camera for its tip.",
    mechanism=Tendons,
    origin={},
    physics=Physics(body="rollyard.envs.soft.body:tendon_arm"),
    example={
        "joints": {f"tendon_{servo}": servo for servo in (1, 2, 3)},
        "baud": 1_000_000,
        "spool_radius": 0.012,
        "limits": {"pull": 0.031, "speed": 5, "homing_speed": 1.5},
        **FROM_BELOW,
    },
)
