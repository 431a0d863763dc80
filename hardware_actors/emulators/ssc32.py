"""A Lynxmotion SSC-32U with hobby servos on some of its 32 channels."""

import re
import time

import numpy as np

from ...envs.body import Array
from ..drivers.ssc32 import CENTRE, PULSE_PER_RADIAN, PULSES
from .base import Emulator

CHANNELS, TOP_SPEED, CREEP = 32, 100.0, 0.1
_MOVE = re.compile(rb"#(\d{1,2})P(\d{1,5})(?:S(\d{1,5}))?")


class Ssc32Emulator(Emulator):
    quirks = {"idle_pulse": 0, "rounds_query": False, "first_move_ramps_from_500": False}
    banner = b"SSC-32U\r\n"

    def power_cycle(self) -> None:
        self._line = b""
        # Each channel is on a ramp between two pulses and two times. A pulse of 0 is off.
        self._from, self._to, self._begin, self._end, self._offset = np.zeros((5, CHANNELS))
        self._busy_until = 0.0
        self._channels = list(self.robot.servos.values())
        self._drive("goal", log=False)

    def receive(self, data: bytes) -> list[bytes]:
        *lines, self._line = (self._line + data).split(b"\r")
        self._line = self._line[-1000:]
        commands = (line.rpartition(b"\x1b")[2].upper().translate(None, b" \t\n") for line in lines)
        return [reply for command in commands if (reply := self._run(command))]

    def _pulses(self) -> Array:
        share = (time.monotonic() - self._begin) / np.maximum(self._end - self._begin, 1e-9)
        pulses: Array = self._from + share.clip(0, 1) * (self._to - self._from)
        return pulses

    def _run(self, line: bytes) -> bytes:
        def channels(pattern: bytes) -> list[int]:
            matches = re.fullmatch(b"(?:%s)+" % pattern, line) and re.findall(pattern, line)
            return [int(match) for match in matches or () if int(match) < CHANNELS]

        if line == b"VER":
            return b"SSC32-V2.50USB\r"
        if line == b"Q":
            return b"+" if time.monotonic() < self._busy_until else b"."
        if asked := channels(rb"QP(\d{1,2})"):
            pulses = np.where(self._to > 0, self._pulses(), self.quirk["idle_pulse"])[asked]
            return bytes(((pulses + 5 * self.quirk["rounds_query"]) // 10).astype(int).tolist())
        if re.fullmatch(rb"(V[A-H])+", line):
            return bytes(len(line) // 2)
        if re.fullmatch(rb"([A-F]L?){1,8}", line):
            return b"1" * len(line.replace(b"L", b""))
        if stopped := channels(rb"STOP(\d{1,2})"):
            self._from[stopped] = self._to[stopped] = self._pulses()[stopped]
            self._drive("hold")
        elif released := channels(rb"#(\d{1,2})(?:L|P0)"):
            self._from[released] = self._to[released] = 0
            self._drive("goal", log=False)
        elif offset := re.fullmatch(rb"#([12]?\d|3[01])PO(-?\d{1,3})", line):
            self._offset[int(offset[1])] = np.clip(int(offset[2]), -100, 100)
        elif move := re.fullmatch(rb"((?:%s)+)(?:T(?P<time>\d{1,5}))?" % _MOVE.pattern, line):
            self._move(_MOVE.findall(move[1]), int(move["time"] or 0) / 1000)
        return b""

    def _move(self, moves: list[tuple[bytes, bytes, bytes]], seconds: float) -> None:
        pulses, now = self._pulses(), time.monotonic()
        moved = [int(channel) for channel, _, _ in moves if int(channel) < CHANNELS]
        for channel, pulse, speed in ((int(c), int(p), int(s or 0)) for c, p, s in moves):
            if channel >= CHANNELS:
                continue
            target = min(max(pulse, PULSES[0]), PULSES[1])
            if target != pulse:
                self.plant.note("clamped", servo=channel, goal=pulse)
            start = pulses[channel]
            if not self._to[channel]:
                timed = self.quirk["first_move_ramps_from_500"] and (seconds or speed)
                start = PULSES[0] if timed else target
            self._from[channel], self._to[channel] = start, target
            seconds = max(seconds, abs(target - start) / speed if speed else 0)
        self._begin[moved], self._end[moved], self._busy_until = now, now + seconds, now + seconds
        self._drive("goal")

    def _drive(self, kind: str, log: bool = True) -> None:
        plant, duration = self.plant, self._end - self._begin
        for joint, channel in enumerate(self._channels):
            on = bool(self._to[channel])
            timed = duration[channel] and (plant.powered[joint] or self._from[channel] == PULSES[0])
            if plant.powered[joint] != on:
                plant.power(joint, on)
                plant.note("power", servo=channel, on=on)
            if on:
                angle = (self._to[channel] + self._offset[channel] - CENTRE) / PULSE_PER_RADIAN
                distance = abs((self._to[channel] - self._from[channel]) / PULSE_PER_RADIAN)
                speed = max(distance / duration[channel], CREEP) if timed else TOP_SPEED
                plant.aim(joint, angle, speed)
        if log:
            plant.note_goal(kind)
