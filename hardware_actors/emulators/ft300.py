"""An FT 300 at the tool of an emulated arm, and a plate with a hole for the tool to feel."""

import math
import struct
import time

import numpy as np

from ...envs.body import Array
from ..drivers.ft300 import COUNTS, HEADER, RATE, START, sealed
from ..mount import Mount
from .base import Emulator

NOISE = np.repeat([0.1, 0.004], 3)
STIFFNESS = 2000.0
PLATE, THICKNESS, PLAY = 0.04, 0.03, 0.002
"""The plate's radius and thickness, and how far off centre the tip still enters the hole."""


class Plate:
    """Level, with the mouth of its hole at `origin`. It pushes the tip like a spring."""

    def __init__(self, origin: Array) -> None:
        self._origin, self._in_hole = origin, False

    def __call__(self, tip: Array) -> Array:
        *side, height = tip - self._origin
        off = math.hypot(*side)
        if not (off < PLATE and -THICKNESS < height < 0):
            self._in_hole = off < PLAY
            return np.zeros(3)
        self._in_hole |= off < PLAY
        if self._in_hole:
            return np.asarray(-STIFFNESS * (1 - PLAY / max(off, PLAY)) * np.array([*side, 0]))
        return np.array([0, 0, -STIFFNESS * height])


class Ft300Emulator(Emulator):
    def power_cycle(self) -> None:
        settings, skeleton = self.robot.file.sensors.force, self.robot.skeleton
        assert settings and skeleton
        self._mount, self._zero = Mount(skeleton, settings), np.array(settings.zero)
        self._random, self._heard, self._frame = np.random.default_rng(0), b"", b""
        self.stream_at, self.frozen = math.inf, False
        self.extra = np.zeros(6)
        """A load besides the plate's, in the base's axes and about the tip."""

    def receive(self, data: bytes) -> list[bytes]:
        self._heard = (self._heard + data)[-64:]
        if self.stream_at < math.inf:
            if b"\xff" * 8 in self._heard:
                self._heard, self.stream_at = b"", math.inf
        elif START in self._heard:
            self._heard, self.stream_at = b"", time.monotonic()
            return [sealed(START[:6])]
        return []

    def stream(self) -> list[bytes]:
        self.stream_at = max(self.stream_at + 1 / RATE, time.monotonic())
        if not (self.frozen and self._frame):
            load = self.extra + np.append(self.plant.contact, np.zeros(3))
            wrench = self._mount.at_sensor(self.plant.readings["position"], load) + self._zero
            counts = np.rint(self._random.normal(wrench, NOISE) * COUNTS).clip(-32768, 32767)
            self._frame = sealed(HEADER + struct.pack("<6h", *counts.astype(int)))
        return [] if self.silent else [self._frame]
