"""A Ctrl-P pressure controller with chambers on some of its channels."""

import math
import time
from collections.abc import Callable

import numpy as np

from ...envs.body import Array
from ..drivers.ctrlp import DIRECT, PSI, RAMP, USUAL_CHANNELS
from .base import Emulator
from .soft import PressurePlant

UNITS = {"psi": PSI, "kPa": 1e3, "bar": 1e5, "atm": 101_325.0}
SPIKE_SECONDS, NOISE, AT_ONCE = 0.3, 30.0, 1e9
BURST, STUCK_OPEN = 0x01, 0x02
"""The bits of `fault`, whose `servo` is a channel."""


def _number(text: str) -> float:
    """As Arduino's `toFloat`, for which nonsense is zero."""
    try:
        return value if math.isfinite(value := float(text)) else 0.0
    except ValueError:
        return 0.0


class CtrlPEmulator(Emulator):
    quirks = {"channels": USUAL_CHANNELS, "saved_units": 0, "supply_line": True}
    banner = b"_LCD Not Attached!\r\n"
    plant: PressurePlant

    def power_cycle(self) -> None:
        count = self.quirk["channels"]
        self._channels, self._random = list(self.robot.servos.values()), np.random.default_rng(0)
        starts = {"SET": 0, "MODE": 1, "VALVE": 0, "MAXP": 28 * PSI, "MINP": 0, "CHAN": 1}
        self._rows = {name: np.full(count, value, float) for name, value in starts.items()}
        self._unit = list(UNITS)[self.quirk["saved_units"]]
        self._line, self._echo, self._ramp, self._period = b"", True, 0.0, 0.0
        self._born, self.stream_at = time.monotonic(), math.inf
        self._over_at: float | None = None
        self._tripped = False
        self._drive()

    def receive(self, data: bytes) -> list[bytes]:
        *lines, self._line = (self._line + data).split(b"\n")
        self._line, replies = self._line[-200:], []
        for line in lines:
            word, *texts = line.decode("ascii", "replace").upper().split(";")
            text = self._run(word, [_number(text) for text in texts if text])
            if self._echo or word.startswith("ECHO"):
                replies.append(f"_{text}\r\n".encode("ascii", "replace"))
        return replies

    def _run(self, word: str, values: list[float]) -> str:
        def on(_: object) -> str:
            self.stream_at = time.monotonic()
            return "ON: Outputs On"

        def off(_: object) -> str:
            self.stream_at = math.inf
            return "OFF: Outputs Off"

        commands: dict[str, Callable[[list[float]], str]] = {
            "SET": self._set,
            "UNITS": self._units,
            "TIME": self._time,
            "ECHO": self._echoing,
            "ON": on,
            "OFF": off,
            "FIRMWARE": lambda _: "FIRMWARE: 2.3.6",
            "ERROR": lambda _: f"ERROR: 0\t{self._tripped:d}",
        }
        for name in (*commands, *self._rows):
            if word.startswith(name):
                return commands[name](values) if name in commands else self._row(name, values)
        return f"UNREC: Unrecognized Command: {word}"

    def _each(self, values: list[float]) -> Array:
        """With too few values, every channel gets the first."""
        count = self.quirk["channels"]
        return np.array(values[:count] if len(values) >= count else values[:1] * count)

    def _set(self, values: list[float]) -> str:
        rows, unit = self._rows, UNITS[self._unit]
        if new := len(values) > 1:
            self._ramp, wanted = max(values[0], 0), self._each(values[1:]) * unit
            rows["SET"] = np.clip(wanted, rows["MINP"], rows["MAXP"])
            if (rows["SET"] != wanted).any():
                self.plant.note("clamped", goal=wanted.tolist())
            self._drive()
            if rows["MODE"].any():
                self.plant.note_goal()
        fields = "\t".join(f"{value:.2f}" for value in (self._ramp, *rows["SET"] / unit))
        return f"{'NEW ' * new}SET: {fields}"

    def _row(self, name: str, values: list[float]) -> str:
        unit = UNITS[self._unit] if name in ("MAXP", "MINP") else 1
        if values:
            self._rows[name] = self._each(values) * unit
            self._tripped &= not (name == "MODE" and self._rows[name].any())
            self._drive()
        style = ".0f" if name in ("MODE", "CHAN") else ".4f"
        fields = "".join(f"{value:{style}}\t" for value in self._rows[name] / unit)
        return f"{'NEW ' * bool(values)}{name}: {fields}"

    def _units(self, values: list[float]) -> str:
        if values and 0 <= values[0] < len(UNITS):
            self._unit = list(UNITS)[int(values[0])]
        return f"{'NEW ' * bool(values)}UNITS: {self._unit}\t{self._unit}"

    def _time(self, values: list[float]) -> str:
        self._period = int(values[0]) / 1000 if values else self._period
        return f"{'NEW ' * bool(values)}TIME: {1000 * self._period:.0f}"

    def _echoing(self, values: list[float]) -> str:
        self._echo = bool(values[0]) if values else self._echo
        return f"ECHO: {'ON' if self._echo else 'OFF'}"

    def _drive(self) -> None:
        plant, rows = self.plant, self._rows
        for joint, channel in enumerate(self._channels):
            mode, valve, enabled = (rows[name][channel] for name in ("MODE", "VALVE", "CHAN"))
            filling = not (enabled and mode == DIRECT and valve < 0)
            if plant.powered[joint] != filling:
                plant.power(joint, filling)
                plant.note("power", servo=channel, on=bool(filling))
            goal, speed = rows["SET"][channel], AT_ONCE
            if not enabled or mode == DIRECT:
                goal = plant.supply if enabled and valve > 0 else plant.position[joint]
            elif mode == RAMP and self._ramp:
                speed = abs(goal - plant.setpoint[joint]) / self._ramp
            plant.aim(joint, goal, speed)

    def _spread(self, chambers: Array) -> Array:
        values = np.zeros(self.quirk["channels"])
        values[self._channels] = chambers
        return values

    def stream(self) -> list[bytes]:
        now = time.monotonic()
        self.stream_at = max(self.stream_at + self._period, now)
        measured = self._spread(self.plant.position)
        rows = [self._spread(self.plant.setpoint), self._random.normal(measured, NOISE)]
        rows += [np.array([self.plant.supply])] * self.quirk["supply_line"]
        lines = (
            (str(int(1000 * (now - self._born))), str(kind), *(f"{value:.3f}" for value in row))
            for kind, row in enumerate(row / UNITS[self._unit] for row in rows)
        )
        return ["\t".join(fields).encode() + b"\r\n" for fields in lines]

    def idle(self) -> None:
        if not (self._spread(self.plant.position) > self._rows["MAXP"]).any():
            return
        # The firmware never restarts this timer, so a second excursion trips at once.
        self._over_at = self._over_at or time.monotonic()
        if time.monotonic() - self._over_at > SPIKE_SECONDS:
            self._rows["MODE"][:], self._rows["VALVE"][:], self._tripped = DIRECT, -1, True
            self._drive()

    def fault(self, servo: int, bits: int) -> None:
        joint = self._channels.index(servo)
        self.plant.burst[joint], self.plant.stuck_open[joint] = bits & BURST, bits & STUCK_OPEN
