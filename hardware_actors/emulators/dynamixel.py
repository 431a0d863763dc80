"""A chain of Dynamixel XL430-W250 servos."""

import time

from ..drivers import dynamixel as x
from ..drivers.bus import PING, Packet
from ..drivers.dynamixel import FEEDBACK, GOAL, HARDWARE_ERROR, TICK, TORQUE, WATCHDOG
from .bus import BusEmulator

ID, MAX_TEMPERATURE, VELOCITY, POSITION, VOLTAGE, TEMPERATURE = 7, 31, 128, 132, 144, 146
BAD_INSTRUCTION, OUT_OF_RANGE, NO_ACCESS = 2, 4, 7
EXPIRED, OVERHEATED, TOP_SPEED = 0xFF, 0x04, 100.0
BYTES = {x.FIRMWARE: 46, 8: 1, 9: 250, x.OPERATING_MODE: 3, MAX_TEMPERATURE: 72, 63: 0x34, 68: 2}


class DynamixelEmulator(BusEmulator):
    protocol = x.DynamixelProtocol()
    quirks = BusEmulator.quirks | {
        "any_packet_feeds_watchdog": False,
        "watchdog_drops_torque": False,
        "torque_on_keeps_goal": True,
        "limit_error": 6,
        "turns": 0,
    }

    def power_cycle(self) -> None:
        self.tables = {servo: bytearray(256) for servo in self.robot.servos.values()}
        self._fed = dict.fromkeys(self.tables, 0.0)
        for servo in self.tables:
            for address, value in (BYTES | {ID: servo}).items():
                self.put(servo, address, 1, value)
            self.put(servo, 0, 2, 1060)
            self.put(servo, x.RANGE, 4, 4095)
            self._reboot(servo)

    def _reboot(self, servo: int) -> None:
        self.poke(servo, TORQUE, bytes(256 - TORQUE))
        self.put(servo, 68, 1, BYTES[68])
        self.put(servo, GOAL, 4, 2048)
        self.power(servo, False)

    def covers_position(self, address: int, length: int) -> bool:
        return address <= POSITION < address + length

    def heard(self, servos: list[int]) -> None:
        fed = self.tables if self.quirk["any_packet_feeds_watchdog"] else servos
        self._fed |= dict.fromkeys(fed, time.monotonic())

    def _ticks(self, servo: int) -> int:
        return round(2048 + float(self.plant.position[self.joint(servo)]) / TICK)

    def read(self, servo: int) -> int:
        plant, joint = self.plant, self.joint(servo)
        turns = 0 if plant.powered[joint] else self.quirk["turns"]
        self.put(servo, FEEDBACK, 2, 1000 * plant.load[joint])
        self.put(servo, VELOCITY, 4, plant.velocity[joint] / x.SPEED_UNIT)
        self.put(servo, POSITION, 4, self._ticks(servo) + 4096 * turns)
        self.put(servo, VOLTAGE, 2, 120)
        self.put(servo, TEMPERATURE, 1, plant.temperature[joint])
        return x.ALERT if self.tables[servo][HARDWARE_ERROR] else 0

    def write(self, servo: int, address: int, data: bytes) -> int:
        table, written = self.tables[servo], range(address, address + len(data))
        self.heard([servo])
        if address < ID or written.stop > FEEDBACK or (address < TORQUE and table[TORQUE]):
            return NO_ACCESS
        if GOAL in written:
            goal = int.from_bytes(data[GOAL - address :][:4], "little", signed=True)
            if table[WATCHDOG] == EXPIRED:
                return OUT_OF_RANGE
            if not self.get(servo, x.RANGE + 4, 4) <= goal <= self.get(servo, x.RANGE, 4):
                self.plant.note("clamped", servo=servo, goal=goal)
                return int(self.quirk["limit_error"])
        was_on = table[TORQUE]
        self.poke(servo, address, data)
        table[TORQUE] &= not table[HARDWARE_ERROR]
        switched_on = table[TORQUE] and not was_on
        if switched_on and not self.quirk["torque_on_keeps_goal"]:
            self.put(servo, GOAL, 4, self._ticks(servo))
        if switched_on or GOAL in written:
            speed = self.get(servo, x.PROFILE_SPEED, 4) * x.SPEED_UNIT or TOP_SPEED
            self.aim(servo, (self.get(servo, GOAL, 4) - 2048) * TICK, speed)
        self.power(servo, bool(table[TORQUE]))
        return 0

    def other(self, servo: int, request: Packet) -> Packet | None:
        table = self.tables[servo]
        if request.code == PING:
            return Packet(servo, self.read(servo), bytes([*table[:2], table[x.FIRMWARE]]))
        if request.code != x.REBOOT:
            return Packet(servo, self.read(servo) | BAD_INSTRUCTION)
        self._reboot(servo)
        self.plant.note("reboot", servo=servo)
        return Packet(servo, 0)

    def idle(self) -> None:
        for joint, (servo, table) in enumerate(self.tables.items()):
            if self.plant.temperature[joint] > table[MAX_TEMPERATURE]:
                self.fault(servo, OVERHEATED)
            armed = table[TORQUE] and 0 < table[WATCHDOG] < EXPIRED
            if armed and time.monotonic() - self._fed[servo] > 0.02 * table[WATCHDOG]:
                table[WATCHDOG] = EXPIRED
                self.plant.aim(joint, self.plant.setpoint[joint], TOP_SPEED)
                self.plant.note("watchdog", servo=servo)
                if self.quirk["watchdog_drops_torque"]:
                    self.fault(servo, 0)

    def fault(self, servo: int, bits: int) -> None:
        self.tables[servo][HARDWARE_ERROR] |= bits
        self.tables[servo][TORQUE] = 0
        self.power(servo, False)
