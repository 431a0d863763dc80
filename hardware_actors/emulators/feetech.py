"""A chain of Feetech STS3215 servos, calibrated as LeRobot leaves them."""

import numpy as np

from ..drivers import feetech as sts
from ..drivers.bus import Packet
from ..drivers.feetech import FEEDBACK, GOAL, TICK, TORQUE, from_sign_magnitude, to_sign_magnitude
from .bus import BusEmulator

ID, MAX_TEMPERATURE, SPEED, LOCK, STATUS = 5, 13, 46, 55, 65
DEFERRED_WRITE, ACTION = 0x04, 0x05
OVERHEATED, TOP_SPEED = 0x04, 100.0
DEFAULTS = {0: 3, 1: 10, 8: 1, MAX_TEMPERATURE: 70, 14: 80, 15: 40, 21: 32, 22: 32, LOCK: 1}


class FeetechEmulator(BusEmulator):
    protocol = sts.FeetechProtocol()
    quirks = BusEmulator.quirks | {"goal_enables_torque": True, "fine_speed": True}

    def power_cycle(self) -> None:
        self.tables = {servo: bytearray(256) for servo in self.robot.servos.values()}
        self._deferred: dict[int, bytes] = {}
        middle = np.array([sts.MID_RANGE.get(joint, 0.0) for joint in self.robot.joints])
        self._zero = 2047 - middle / TICK
        bounds = self.robot.mechanism.bounds(self.robot.file.limits)
        half = np.maximum(bounds.high - middle, middle - bounds.low) / TICK
        for joint, servo in enumerate(self.tables):
            phase = 0x08 | sts.FINE_SPEED * self.quirk["fine_speed"]
            for address, value in (DEFAULTS | {ID: servo, sts.PHASE: phase}).items():
                self.put(servo, address, 1, value)
            words = {sts.MODEL: sts.STS3215, 16: 1000, 48: 1000, GOAL: 2047}
            words[sts.OFFSET] = to_sign_magnitude(-709 + 300 * joint, 11)
            words[sts.RANGE], words[sts.RANGE + 2] = (
                2047 - int(half[joint]),
                2047 + int(half[joint]),
            )
            for address, value in words.items():
                self.put(servo, address, 2, value)
            self.power(servo, False)

    def covers_position(self, address: int, length: int) -> bool:
        return address <= FEEDBACK < address + length

    def _speed_unit(self, servo: int) -> float:
        return TICK * (1 if self.tables[servo][sts.PHASE] & sts.FINE_SPEED else 50)

    def read(self, servo: int) -> int:
        plant, joint = self.plant, self.joint(servo)
        speed = round(plant.velocity[joint] / self._speed_unit(servo))
        self.put(servo, FEEDBACK, 2, round(self._zero[joint] + plant.position[joint] / TICK) % 4096)
        self.put(servo, FEEDBACK + 2, 2, to_sign_magnitude(speed, 15))
        self.put(servo, FEEDBACK + 4, 2, to_sign_magnitude(round(1000 * plant.load[joint]), 10))
        self.poke(servo, FEEDBACK + 6, bytes([74, round(plant.temperature[joint])]))
        self.put(servo, STATUS + 1, 1, speed != 0)
        return self.tables[servo][STATUS]

    def write(self, servo: int, address: int, data: bytes) -> int:
        table, written = self.tables[servo], range(address, address + len(data))
        if address < ID or written.stop > FEEDBACK:
            return 0
        self.poke(servo, address, data)
        if GOAL in written and self.quirk["goal_enables_torque"]:
            table[TORQUE] = 1
        if GOAL in written or (TORQUE in written and not self.plant.powered[self.joint(servo)]):
            # The goal is clamped inside the servo, and still reads back as it was written.
            low, high = self.get(servo, sts.RANGE, 2), self.get(servo, sts.RANGE + 2, 2)
            asked = from_sign_magnitude(self.get(servo, GOAL, 2), 15)
            if not low <= asked <= high:
                self.plant.note("clamped", servo=servo, goal=asked)
            speed = self.get(servo, SPEED, 2) * self._speed_unit(servo) or TOP_SPEED
            if GOAL in written or table[TORQUE] == 1:
                goal = min(max(asked, low), high) - self._zero[self.joint(servo)]
                self.aim(servo, goal * TICK, speed)
        self.power(servo, table[TORQUE] == 1)
        return 0

    def other(self, servo: int, request: Packet) -> Packet | None:
        if request.code == DEFERRED_WRITE:
            self._deferred[servo] = request.data
        elif request.code == ACTION and (data := self._deferred.pop(servo, None)):
            self.write(servo, data[0], data[1:])
        else:
            return super().other(servo, request)
        return Packet(servo, self.read(servo))

    def idle(self) -> None:
        for servo, degrees in zip(self.tables, self.plant.temperature, strict=True):
            if degrees > self.tables[servo][MAX_TEMPERATURE]:
                self.fault(servo, OVERHEATED)

    def fault(self, servo: int, bits: int) -> None:
        self.tables[servo][STATUS] |= bits
        self.tables[servo][TORQUE] = 0
        self.power(servo, False)
