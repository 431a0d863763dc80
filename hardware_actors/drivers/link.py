"""A serial port whose every way of vanishing is one fault."""

import errno
import select
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import serial

from ..faults import Disconnected

BITS_PER_BYTE = 10
FIRST_PATIENCE, WRITE_PATIENCE = 0.1, 0.05
BACKLOG_READS = 64

_REMEDIES = {
    errno.ENOENT: "it does not exist. Plug the robot in, and look under /dev/serial/by-id",
    errno.EACCES: "permission denied. Join the group that owns it, usually dialout",
    errno.EAGAIN: "another program has it open. Close that program, or release the robot",
}


class Link:
    def __init__(self, port: str, baud: int) -> None:
        self.port, self.baud = port, baud
        self.patience = FIRST_PATIENCE
        """How long a reply may take beyond its time on the wire."""
        self._clear_at = 0.0
        try:
            self._serial = serial.Serial(port, baud, timeout=0, write_timeout=0, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            cause = _REMEDIES.get(getattr(error, "errno", 0), error)
            raise Disconnected(f"cannot open {port}: {cause}") from None
        # FTDI adapters otherwise sit on short replies for 16 ms. Other ports lack the setting.
        with suppress(ValueError, NotImplementedError):
            self._serial.set_low_latency_mode(True)

    def seconds(self, count: int) -> float:
        """The time that `count` bytes spend on the wire."""
        return count * BITS_PER_BYTE / self.baud

    def send(self, data: bytes) -> None:
        # pyserial's own timeout would also fire if this process was held up after a whole write.
        with self._connected():
            sent = 0
            while sent < len(data):
                if not select.select([], [self._serial], [], WRITE_PATIENCE)[1]:
                    raise TimeoutError("it takes no data")
                sent += self._serial.write(data[sent:]) or 0
        self._clear_at = max(self._clear_at, time.monotonic()) + self.seconds(len(data))

    def ask(self, request: bytes, reply_length: int) -> Iterator[bytes]:
        """Drop old input, send a request, and give what arrives until the reply is overdue."""
        with self._connected():
            self._serial.reset_input_buffer()
        self.send(request)
        deadline = self._clear_at + self.seconds(reply_length) + self.patience
        while data := self.receive(deadline - time.monotonic()):
            yield data
            if time.monotonic() > deadline + self.patience:
                return

    def receive(self, seconds: float) -> bytes:
        """The next bytes to arrive, or none if the line is quiet for that long."""
        with self._connected():
            ready = select.select([self._serial], [], [], max(seconds, 0))[0]
            return bytes(self._serial.read(4096)) if ready else b""

    def drain(self) -> bytes:
        """All that has arrived, without waiting. Of a long backlog, only the end."""
        data = b""
        for _ in range(BACKLOG_READS):
            if not (more := self.receive(0)):
                break
            data = (data + more)[-4096:]
        return data

    def close(self) -> None:
        with suppress(OSError, termios.error):
            self._serial.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:  # SerialException is an OSError
            raise Disconnected(f"{self.port} was disconnected ({error})") from None
