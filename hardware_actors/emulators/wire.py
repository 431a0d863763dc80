"""A pseudo-terminal that takes as long as a serial line, and spoils replies on demand."""

import math
import os
import random
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..drivers.link import BITS_PER_BYTE

FAULTS = ("corrupt", "late", "missing")
LATENESS = 0.06


class Wire:
    def __init__(self, link: Path, baud: int) -> None:
        self._link, self._baud = link, baud
        self.descriptor: int | None = None
        self.fault_rate, self.latency = 0.0, 0.0
        """The share of replies that are spoilt, and the period of a USB adapter's timer."""
        self.script: deque[str | None] = deque()
        """What happens to the next replies: one of `FAULTS`, `half`, `forged` or nothing."""
        self.spoilt = dict.fromkeys((*FAULTS, "half", "forged"), 0)
        self.replies = 0
        self._random = random.Random(0)
        self._incoming: deque[tuple[float, bytes]] = deque()
        self._outgoing: deque[tuple[float, bytes]] = deque()
        self._in_until = self._out_until = self._deaf_until = 0.0
        self.plug()

    def plug(self, deaf_seconds: float = 0.0, banner: bytes = b"") -> None:
        self.unplug()
        # The far end stays open here too, or reading would fail whenever no client has it.
        self.descriptor, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self.descriptor, False)
        self._link.symlink_to(os.ttyname(self._far_end))
        self.deafen(deaf_seconds)
        if banner:
            self._outgoing.append((self._deaf_until, banner))

    def deafen(self, seconds: float) -> None:
        """Lose what the client sends for this long."""
        self._deaf_until = time.monotonic() + seconds

    def unplug(self) -> None:
        if self._link.is_symlink():
            self._link.unlink()
        if self.descriptor is not None:
            os.close(self.descriptor)
            os.close(self._far_end)
        self.descriptor = None
        self._incoming.clear()
        self._outgoing.clear()

    def listen(self) -> None:
        """Take what the client wrote. It arrives when its last byte would."""
        assert self.descriptor is not None
        data, now = os.read(self.descriptor, 4096), time.monotonic()
        # Rates without a constant of their own are not visible from this side.
        speed = getattr(termios, f"B{self._baud}", None)
        if now >= self._deaf_until and speed in (None, termios.tcgetattr(self.descriptor)[5]):
            self._in_until = max(self._in_until, now) + self._seconds(data)
            self._incoming.append((self._in_until, data))

    def arrived(self) -> Iterator[tuple[float, bytes]]:
        while self._incoming and self._incoming[0][0] <= time.monotonic():
            yield self._incoming.popleft()

    def answer(self, replies: list[bytes]) -> None:
        """Queue replies. They leave in order, so a late one holds up those behind it."""
        self._out_until, sent = max(self._out_until, time.monotonic()), b""
        for reply in replies:
            self.replies += 1
            fault = self.script.popleft() if self.script else None
            if self._random.random() < self.fault_rate:
                fault = self._random.choice(FAULTS)
            if fault:
                self.spoilt[fault] += 1
            if fault == "late":
                self._queue(sent)
                self._out_until, sent = self._out_until + LATENESS, b""
            sent += self._spoil(reply, fault)
        self._queue(sent)

    @property
    def free_at(self) -> float:
        """When the last reply will have left."""
        return self._out_until

    def _spoil(self, reply: bytes, fault: str | None) -> bytes:
        data = bytearray(reply)
        if fault == "corrupt":
            data[self._random.randrange(len(data))] ^= self._random.randrange(1, 256)
        elif fault == "forged":
            # Two errors that cancel in a Feetech checksum, and move its position by 1.2 rad.
            shift = -3 if data[6] >= 8 else 3
            data[6], data[-1] = data[6] + shift, (data[-1] - shift) % 256
        return bytes(data[: {"missing": 0, "half": len(data) // 2}.get(fault or "")])

    def _queue(self, data: bytes) -> None:
        self._out_until = due = self._out_until + self._seconds(data)
        if self.latency:
            due = math.ceil(due / self.latency) * self.latency
        if data and self.descriptor is not None:
            self._outgoing.append((due, data))

    def flush(self) -> float:
        """Deliver what is due, and return when the next thing is."""
        while self._outgoing and self._outgoing[0][0] <= time.monotonic():
            assert self.descriptor is not None
            with suppress(BlockingIOError):
                os.write(self.descriptor, self._outgoing.popleft()[1])
        return min((q[0][0] for q in (self._incoming, self._outgoing) if q), default=math.inf)

    def _seconds(self, data: bytes) -> float:
        return len(data) * BITS_PER_BYTE / self._baud
