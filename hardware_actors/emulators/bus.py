"""What the Feetech and Dynamixel emulators share: servos with registers, on one wire."""

import time
from abc import abstractmethod
from typing import Any, ClassVar

from ..drivers.bus import BROADCAST, PING, READ, SYNC_READ, SYNC_WRITE, WRITE, Packet, Protocol
from .base import Emulator

PACKET_GAP = 0.1
"""A servo forgets half a packet after this long."""


class BusEmulator(Emulator):
    protocol: ClassVar[Protocol]
    quirks: ClassVar[dict[str, Any]] = {"answers_behind_silent_id": False, "acknowledges": True}
    tables: dict[int, bytearray]
    _buffer, _heard_at = b"", 0.0

    @abstractmethod
    def read(self, servo: int) -> int:
        """Bring a servo's sensor registers up to date, and return its error byte."""

    @abstractmethod
    def write(self, servo: int, address: int, data: bytes) -> int:
        """Apply a write, and return the error that it adds to the reply."""

    def other(self, servo: int, request: Packet) -> Packet | None:
        """Answer a ping, or an instruction that only one protocol has."""
        return Packet(servo, self.read(servo)) if request.code == PING else None

    def heard(self, servos: list[int]) -> None:
        """Note which servos a packet was for."""

    def joint(self, servo: int) -> int:
        return list(self.tables).index(servo)

    def get(self, servo: int, address: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.tables[servo][address : address + size], "little", signed=signed)

    def put(self, servo: int, address: int, size: int, value: float) -> None:
        self.poke(servo, address, (round(value) % 256**size).to_bytes(size, "little"))

    def poke(self, servo: int, address: int, data: bytes) -> None:
        self.tables[servo][address : address + len(data)] = data

    def receive(self, data: bytes) -> list[bytes]:
        if time.monotonic() - self._heard_at > PACKET_GAP:
            self._buffer = b""
        self._heard_at = time.monotonic()
        requests, self._buffer = self.protocol.split(self._buffer + data, replies=False)
        return [self.protocol.reply(reply) for each in requests for reply in self._serve(each)]

    def _serve(self, request: Packet) -> list[Packet]:
        width, data = self.protocol.width, request.data
        address, length = (int.from_bytes(data[at : at + width], "little") for at in (0, width))
        present = [servo for servo in self.tables if servo not in self.silent]
        rest, replies = data[2 * width :], []
        self._aimed = False
        if request.code == SYNC_READ:
            self.heard(list(rest))
            for servo in rest:
                if servo in present:
                    replies.append(self._read(servo, address, length))
                elif not self.quirk["answers_behind_silent_id"]:
                    break
            if self.covers_position(address, length):
                self.plant.note("reading", pose=self.plant.readings["position"].tolist())
        elif request.code == SYNC_WRITE:
            for at in range(0, len(rest) - length, length + 1):
                if rest[at] in present:
                    self.write(rest[at], address, rest[at + 1 : at + 1 + length])
        else:
            for servo in (servo for servo in present if request.id in (servo, BROADCAST)):
                self.heard([servo])
                reply = self._serve_one(servo, request, address, length)
                if reply and (request.id != BROADCAST or request.code == PING):
                    replies.append(reply)
        if self._aimed:
            self.plant.note_goal()
        return replies

    def _serve_one(self, servo: int, request: Packet, address: int, length: int) -> Packet | None:
        if request.code == READ:
            return self._read(servo, address, length)
        if request.code != WRITE:
            return self.other(servo, request)
        error = self.write(servo, address, request.data[self.protocol.width :])
        return Packet(servo, error | self.read(servo)) if self.quirk["acknowledges"] else None

    def _read(self, servo: int, address: int, length: int) -> Packet:
        error = self.read(servo)
        return Packet(servo, error, bytes(self.tables[servo][address : address + min(length, 250)]))

    @abstractmethod
    def covers_position(self, address: int, length: int) -> bool: ...

    def aim(self, servo: int, angle: float, speed: float) -> None:
        self.plant.aim(self.joint(servo), angle, speed)
        self._aimed = True

    def power(self, servo: int, on: bool) -> None:
        if self.plant.powered[self.joint(servo)] != on:
            self.plant.power(self.joint(servo), on)
            self.plant.note("power", servo=servo, on=on)
