"""Feetech STS3215 servos, and the SO-101 arm that is made of six."""

import math
import struct
from collections.abc import Callable

import numpy as np

from ...envs.arms import ARMS
from ...envs.body import Array
from ..faults import BadReply, Fault
from ..settings import RobotFile
from .base import Model, Sample
from .bus import BusDriver, Packet, Protocol, bit_names
from .lerobot import Motor, read_calibration
from .link import Link

STS3215 = 777
TICK = 2 * math.pi / 4095
"""LeRobot divides a turn by 4095, not 4096. Doing the same gives the angles in its data sets."""
MODEL, RANGE, PHASE, OFFSET, MODE, TORQUE, GOAL, FEEDBACK = 3, 9, 18, 31, 33, 40, 42, 56
FINE_SPEED = 0x04
"""With this bit of the phase, speeds count in ticks a second. Without it, in fifties."""
ERRORS = {0x01: "voltage", 0x02: "encoder", 0x04: "temperature", 0x08: "current", 0x20: "overload"}
MID_RANGE = {"gripper": math.pi / 4}
"""The URDF angle in the middle of a joint's range, where that is not zero."""


def from_sign_magnitude(word: int, bit: int) -> int:
    magnitude = word & ((1 << bit) - 1)
    return -magnitude if word >> bit & 1 else magnitude


def to_sign_magnitude(value: int, bit: int) -> int:
    return abs(value) | (value < 0) << bit


class FeetechProtocol(Protocol):
    width = 1
    header = b"\xff\xff"

    def request(self, packet: Packet) -> bytes:
        body = bytes([packet.id, len(packet.data) + 2, packet.code]) + packet.data
        return self.header + body + bytes([~sum(body) & 0xFF])

    def reply(self, packet: Packet) -> bytes:
        return self.request(packet)

    def frame_length(self, data: bytes) -> int:
        return 4 + sum(data[3:4])

    def decode(self, frame: bytes, reply: bool) -> Packet | None:
        if len(frame) < 6 or frame[2] == 0xFF or sum(frame[2:]) & 0xFF != 0xFF:
            return None
        return Packet(frame[2], frame[4], frame[5:-1])


class Feetech(BusDriver):
    protocol = FeetechProtocol()
    torque_register = TORQUE

    def __init__(
        self, link: Link, servos: dict[str, int], file: RobotFile, motors: dict[str, Motor]
    ) -> None:
        """`motors` are the entries of the LeRobot calibration, if the file names one."""
        super().__init__(link, servos, file)
        self._motors = motors

    @classmethod
    def opener(cls, servos: dict[str, int], file: RobotFile) -> Callable[[Link], "Feetech"]:
        motors = read_calibration(name) if (name := file.calibration.lerobot) else {}
        return lambda link: cls(link, servos, file, motors)

    @staticmethod
    def traffic(joints: int) -> tuple[int, int]:
        return 8 + 15 * joints, 8 + 7 * joints

    def connect(self) -> str:
        tables = self.table(0, MODE + 1)
        stored = {}
        for joint, (servo, table) in zip(self.servos, tables.items(), strict=True):
            model, low, high, offset = (
                int.from_bytes(table[at : at + 2], "little")
                for at in (MODEL, RANGE, RANGE + 2, OFFSET)
            )
            if model != STS3215:
                raise Fault(f"{self.label(servo)} is model {model}, not an STS3215 ({STS3215})")
            if table[MODE] != 0 or low >= high:
                raise Fault(f"{self.label(servo)} is not in single-turn position mode")
            stored[joint] = (servo, from_sign_magnitude(offset, 11), low, high)
        ticks = np.array([row[2:] for row in stored.values()]).T
        self.calibrated = bool((np.ptp(ticks, axis=0) < 4095).any())
        self._per_tick = TICK * self._directions(stored)
        middle = np.array([MID_RANGE.get(joint, 0.0) for joint in self.servos])
        self._zero = ticks.mean(axis=0) - middle / self._per_tick
        self._speed_unit = np.array([1 if t[PHASE] & FINE_SPEED else 50 for t in tables.values()])
        self.travel = np.sort((ticks - self._zero) * self._per_tick, axis=0)
        firmware = sorted({f"{table[0]}.{table[1]}" for table in tables.values()})
        return f"{len(tables)} Feetech STS3215, firmware {', '.join(firmware)}"

    def _directions(self, stored: dict[str, tuple[int, int, int, int]]) -> Array:
        """Each joint's sign in the LeRobot file, once the servos prove that it is this arm's."""
        if not (name := self.file.calibration.lerobot):
            return np.ones(len(stored))
        for joint, found in stored.items():
            motor = self._motors.get(joint)
            saved = motor and (motor.id, motor.homing_offset, motor.range_min, motor.range_max)
            if saved != found:
                raise Fault(
                    f"the LeRobot calibration '{name}' is not this arm's: for {joint} it has "
                    f"(id, offset, min, max) = {saved}, and the servo has {found}. "
                    "Name the right file, or calibrate again in LeRobot"
                )
        return np.array([1 - 2 * self._motors[joint].drive_mode for joint in stored])

    def sense(self) -> Sample:
        replies = self.read(FEEDBACK, 8)
        rows = []
        for reply in replies:
            position, speed, load, voltage, temperature = struct.unpack("<3H2B", reply.data)
            if load >> 11:
                raise BadReply(f"{self.label(reply.id)} reports an impossible load")
            signed = map(from_sign_magnitude, (position, speed, load), (15, 15, 10))
            rows.append((*signed, voltage, temperature))
        position, speed, load, voltage, temperature = np.array(rows, float).T
        self.faulty = {reply.id for reply in replies if reply.code}
        values = {
            "position": (position % 4096 - self._zero) * self._per_tick,
            "velocity": speed * self._speed_unit * self._per_tick,
            "load": load / 1000 * np.sign(self._per_tick),
            "voltage": voltage / 10,
            "temperature": temperature,
        }
        faults = (
            f"{self.label(r.id)}: {bit_names(r.code, ERRORS)} fault" for r in replies if r.code
        )
        return Sample(values, tuple(faults))

    def _goals(self, pose: Array, speed: float) -> dict[int, bytes]:
        ticks = np.rint(self._zero + pose / self._per_tick).astype(int)
        # A speed of zero would mean "as fast as possible".
        speeds = np.maximum(speed / TICK / self._speed_unit, 1).astype(int)
        rows = zip(self.ids, ticks, speeds, strict=True)
        return {servo: struct.pack("<3H", goal, 0, limit) for servo, goal, limit in rows}

    def power_on(self, pose: Array, speed: float) -> None:
        # The goal is confirmed first: with an old one, the torque would throw the arm there.
        self.confirm(GOAL, self._goals(pose, speed))
        self.write_all(TORQUE, 1)

    def move(self, pose: Array, speed: float, seconds: float) -> None:
        self.write(GOAL, self.healthy(self._goals(pose, speed)))


SO101 = Model(
    Feetech,
    baud=1_000_000,
    about="The SO-101 arm, with Feetech STS3215 servos.",
    urdf=ARMS["so101"].urdf,
    tip=ARMS["so101"].tip,
    joints={
        "shoulder_pan": 1,
        "shoulder_lift": 2,
        "elbow_flex": 3,
        "wrist_flex": 4,
        "wrist_roll": 5,
        "gripper": 6,
    },
    park={"shoulder_lift": -1.72, "elbow_flex": 1.66, "wrist_flex": 0.8},
    origin={"shoulder_pan": 0.6, "elbow_flex": 0.15, "wrist_flex": 1.42},
    emulator="rollyard.hardware_actors.emulators.feetech:FeetechEmulator",
)
