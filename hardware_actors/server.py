"""Carrying requests, as lines of JSON, to a guard. No client can make it wait."""

import gc
import json
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..tracking.errors import UserError
from .client import PROTOCOL, encode
from .faults import Disconnected, Fault
from .guard import Guard
from .motion import Answer, Reply
from .processes import find_process, is_alive, keep_time
from .settings import EMULATED

LONGEST_REQUEST = 1 << 16
PROMPT, LEISURELY = 1.0, 30.0
"""How soon the loop has to come round, in seconds: while the robot can move, and otherwise."""


class Server:
    def __init__(
        self, guard: Guard, listener: socket.socket, owner: Any, promise: Callable[[float], None]
    ) -> None:
        """It ends with the process `owner`, if there is one. `promise` tells the guard's twin
        within how many seconds it will be called again.
        """
        self._guard, self._listener, self._promise = guard, listener, promise
        self._owner = owner and find_process(owner)
        guard.finished = bool(owner and not self._owner)
        self._buffers: dict[socket.socket, bytes] = {}
        self._holder: socket.socket | None = None
        self._scheduling = keep_time()

    def run(self) -> None:
        gc.freeze()
        guard = self._guard
        while not guard.finished and (not self._owner or is_alive(self._owner)):
            self._renew()
            wait = max(guard.advance() - time.monotonic(), 0)
            self._renew()
            for client in select.select([self._listener, *self._buffers], [], [], wait)[0]:
                if client is self._listener:
                    accepted, _ = self._listener.accept()
                    accepted.setblocking(False)
                    self._buffers[accepted] = b""
                elif client in self._buffers:
                    self._receive(client)

    def _renew(self) -> None:
        self._promise(PROMPT if self._guard.active else LEISURELY)

    def _receive(self, client: socket.socket) -> None:
        data = b""
        with suppress(OSError):
            data = client.recv(LONGEST_REQUEST)
        *lines, self._buffers[client] = (self._buffers[client] + data).split(b"\n")
        for line in lines:
            self._serve(client, line)
        if not data or len(self._buffers[client]) > LONGEST_REQUEST:
            del self._buffers[client]
            client.close()
            if self._holds(client):
                self._guard.stop("the process that commanded it died")
                self._end_lease()

    def _serve(self, client: socket.socket, line: bytes) -> None:
        answer: Answer = partial(_answer, client, None)
        try:
            request = json.loads(line)
            answer = partial(_answer, client, request.pop("id", None))
            if (reply := self._dispatch(client, answer, request.pop("op"), request)) is not None:
                answer(reply)
        except (Fault, UserError) as error:
            if isinstance(error, Disconnected):
                self._guard.device.close()
            answer(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if self._holds(client):
                self._guard.stop(f"it was sent a malformed request ({error})")
            answer(Fault(f"malformed request: {error!r}"))

    def _dispatch(
        self, client: socket.socket, answer: Answer, op: str, arguments: dict[str, Any]
    ) -> Reply | None:
        """The reply, or nothing if the guard gives it later."""
        guard = self._guard
        if op == "status":
            about = {"protocol": PROTOCOL, "pid": os.getpid(), "scheduling": self._scheduling}
            return guard.status() | about | {"file": guard.robot.file.model_dump()}
        if op == "release":
            self._promise(LEISURELY)
            guard.release(answer, **arguments)
            return None
        if op == "quit":
            unused = arguments.get("if_unused", False) and guard.device.target is None
            guard.finished = bool(self._owner or unused)
            return {"ended": guard.finished}
        if op == "arm":
            guard.arm(**arguments)
            # A real robot with power needs its guard for longer than a dry run borrowed it.
            self._owner = self._owner if guard.robot.file.port == EMULATED else None
        elif op == "stop":
            guard.halt(**arguments)
        elif op == "ready":
            guard.ready()
        elif op == "lease":
            guard.grant(**arguments)
            self._holder = client
        elif client is not self._holder or guard.lease is None:
            raise Fault(f"{guard.robot.name} is not leased to this process")
        elif op in ("step", "home", "ask"):
            getattr(guard, op)(answer, **arguments)
            return None
        elif op == "abort":
            guard.stop(**arguments)
        elif op == "beat":
            guard.lease.beaten_at = time.monotonic()
        else:
            {"pause": guard.pause, "end": self._end_lease}[op]()
        return {}

    def _holds(self, client: socket.socket) -> bool:
        return client is self._holder and self._guard.lease is not None

    def _end_lease(self) -> None:
        self._guard.end_lease()
        self._holder = None


def _answer(client: socket.socket, number: int | None, outcome: Reply | Exception) -> None:
    if number is None:
        return
    if isinstance(outcome, Exception):
        outcome = {"error": str(outcome), "mistake": isinstance(outcome, UserError)}
    # A client that has stopped reading gets no more replies, and so misses its deadline.
    with suppress(OSError):
        client.sendall(encode({"id": number, **outcome}))
