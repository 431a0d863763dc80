"""Talking to a guard. Only light modules are imported, so that a stop is not kept waiting."""

import itertools
import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ..tracking.errors import UserError
from .faults import Disconnected, Fault

PROTOCOL = 2


def runtime_folder() -> Path:
    """The same in every login of one user, so that any terminal can stop any robot."""
    folder = Path(os.environ.get("ROLLYARD_RUNTIME_DIR", f"/tmp/rollyard-robots-{os.getuid()}"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UserError(f"{folder} must be a folder of your own that nobody else can use")
    return folder


def runtime_path(name: str, kind: str) -> Path:
    return runtime_folder() / f"{name}.{kind}"


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Client:
    """One thread at a time may `request`. Any thread may `notify`."""

    def __init__(self, address: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._numbers, self._buffer, self._sending = itertools.count(), b"", threading.Lock()
        self._name = address.stem
        try:
            self._socket.settimeout(5)
            self._socket.connect(str(address))
        except OSError:
            self._socket.close()
            raise Disconnected(f"{self._name} has no guard on this machine") from None

    @classmethod
    def to_guard(cls, name: str) -> Self:
        return cls(runtime_path(name, "sock"))

    def notify(self, op: str, **arguments: Any) -> None:
        """Send a request that needs no reply. A guard that has gone needs no telling."""
        with suppress(OSError), self._sending:
            self._socket.sendall(encode({"op": op, **arguments}))

    def request(self, op: str, timeout: float | None = 5.0, **arguments: Any) -> dict[str, Any]:
        number = next(self._numbers)
        self.notify(op, id=number, **arguments)
        # Replies to requests that were interrupted are skipped.
        while (reply := self._receive(timeout)).pop("id") != number:
            pass
        if "error" in reply:
            raise (UserError if reply["mistake"] else Fault)(reply["error"])
        return reply

    def _receive(self, timeout: float | None) -> dict[str, Any]:
        try:
            self._socket.settimeout(timeout)
            while b"\n" not in self._buffer:
                if not (data := self._socket.recv(1 << 16)):
                    raise ConnectionError
                self._buffer += data
        except OSError:
            raise Disconnected(f"the guard of {self._name} does not answer") from None
        line, _, self._buffer = self._buffer.partition(b"\n")
        return dict(json.loads(line))

    def wait_until_closed(self) -> None:
        """The guard's twin is the last to hold the lock on the robot's name."""
        deadline = time.monotonic() + 5
        while runtime_path(self._name, "lock").exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def guards() -> dict[str, Client]:
    """A connection to each guard of this user on this machine."""
    found = {}
    for address in sorted(runtime_folder().glob("*.sock")):
        with suppress(Disconnected):
            found[address.stem] = Client(address)
    return found


def stop(names: list[str] | None = None) -> list[str]:
    """Stop and disarm these robots, and return their names.

    In an emergency nobody should have to spell: unless every name is that of a running guard,
    all robots on this machine stop.
    """
    running = guards()
    chosen = list(names if names and running.keys() >= set(names) else running)
    reason = "a person stopped it"
    try:
        for name in chosen:
            running[name].notify("stop", reason=reason)
        for name in chosen:
            running[name].request("stop", reason=reason)
    finally:
        for client in running.values():
            client.close()
    return chosen
