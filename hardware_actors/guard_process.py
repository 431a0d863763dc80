"""The process around a guard: detached from whoever starts it, with a twin that takes over."""

import fcntl
import gc
import json
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from .client import PROTOCOL, encode, runtime_path
from .device import Device
from .emulators.launch import emulator
from .faults import Disconnected, Fault
from .guard import Answer, Guard, Reply
from .processes import find_process, helper_environment, is_alive, keep_time
from .robot import Robot
from .settings import EMULATED, RobotFile

TAKEOVERS = 5
LONGEST_REQUEST = 1 << 16


def start_guard(file: RobotFile, owner: dict[str, Any] | None = None) -> None:
    """Start a disarmed guard. One with an `owner` ends with that process."""
    with runtime_path(file.name, "log").open("a") as log:
        outcome = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=encode({"file": file.model_dump(), "owner": owner}),
            stdout=subprocess.PIPE,
            stderr=log,
            env=helper_environment(),
            start_new_session=True,
            check=False,
        ).stdout
    if not outcome:
        raise Fault(f"the guard did not start: see {log.name}")
    if problem := json.loads(outcome):
        raise UserError(f"{file.name}: {problem}")


class Server:
    """Carries requests, as lines of JSON, to a guard. No client can make it wait."""

    def __init__(self, guard: Guard, listener: socket.socket, owner: Any) -> None:
        self._guard, self._listener = guard, listener
        self._owner = owner and find_process(owner)
        self._buffers: dict[socket.socket, bytes] = {}
        self._holder: socket.socket | None = None
        self._scheduling = keep_time()

    def run(self) -> None:
        gc.freeze()
        guard = self._guard
        while not guard.finished and (not self._owner or is_alive(self._owner)):
            wait = max(guard.advance() - time.monotonic(), 0)
            for client in select.select([self._listener, *self._buffers], [], [], wait)[0]:
                if client is self._listener:
                    accepted, _ = self._listener.accept()
                    accepted.setblocking(False)
                    self._buffers[accepted] = b""
                elif client in self._buffers:
                    self._receive(client)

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
        except (AttributeError, LookupError, TypeError, ValueError) as error:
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
            guard.release(answer, **arguments)
            return None
        if op in ("stop", "arm", "ready"):
            getattr(guard, op)(**arguments)
        elif op == "quit":
            guard.finished = True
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


def _guard(device: Device, listener: socket.socket, owner: Any, takeover: bool) -> None:
    """The life of a forked child, which never returns."""
    status = 1
    try:
        guard = Guard(device, "its guard was killed") if takeover else Guard(device)
        if takeover:
            with suppress(Fault):
                device.connect(patience=0)
                device.hold()

        def end(*_: object) -> None:
            guard.finished = True

        signal.signal(signal.SIGTERM, end)
        Server(guard, listener, owner).run()
        guard.stop("its guard was told to end")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _supervise(robot: Robot, owner: Any, stack: ExitStack, started: Any) -> None:
    lock = stack.enter_context(runtime_path(robot.name, "lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError("a guard for a robot of this name is already running") from None
    stack.callback(Path(lock.name).unlink)
    log = runtime_path(robot.name, "log")
    stack.callback(lambda: None if log.stat().st_size else log.unlink())
    port = robot.file.port
    if port == EMULATED:
        port = str(runtime_path(robot.name, "port"))
        stack.enter_context(emulator(robot.file, port))
    memory: Array = np.frombuffer(mmap.mmap(-1, 8 * len(robot.joints)))
    memory[:] = np.nan
    device = Device(robot, port, memory)
    device.connect()
    address = runtime_path(robot.name, "sock")
    address.unlink(missing_ok=True)
    listener = stack.enter_context(socket.create_server(str(address), family=socket.AF_UNIX))
    stack.callback(address.unlink, missing_ok=True)
    started.write("null")
    started.close()
    for attempt in range(1 + TAKEOVERS):
        if not (child := os.fork()):
            _guard(device, listener, owner, takeover=attempt > 0)
        # The child has the port now, and this process must not keep it locked.
        device.close()
        signal.signal(signal.SIGTERM, lambda *_, pid=child: os.kill(pid, signal.SIGTERM))
        if os.waitpid(child, 0)[1] == 0:
            break


def main() -> None:
    order = json.load(sys.stdin)
    # Ray kills an actor's children, but it cannot find a grandchild whose parent has gone.
    if os.fork():
        os._exit(0)
    started = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        with ExitStack() as stack:
            _supervise(Robot(RobotFile(**order["file"])), order["owner"], stack, started)
    except (Fault, UserError) as error:
        started.write(json.dumps(str(error)))
        started.close()


if __name__ == "__main__":
    main()
