"""The process around a guard: detached from whoever starts it, with a twin that takes over."""

import fcntl
import json
import math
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
from pathlib import Path
from typing import Any

import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from .client import encode, runtime_path
from .device import Device
from .emulators.launch import emulator
from .faults import Fault
from .guard import Guard
from .processes import helper_environment
from .robot import Robot
from .server import Server
from .settings import EMULATED, RobotFile

TAKEOVERS = 5
CONNECTING = 3
"""Attempts to reach a robot whose guard has died."""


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


def _shared(size: int) -> Array:
    """Numbers that a forked child and its parent both see."""
    return np.frombuffer(mmap.mmap(-1, 8 * size))


def _take_over(device: Device) -> None:
    for _ in range(CONNECTING):
        with suppress(Fault, UserError):
            device.connect(patience=0, securing=True)
            return device.secure()
    return None


def _guard(device: Device, listener: socket.socket, owner: Any, due: Array, reason: str) -> None:
    """The life of a forked child, which never returns. With a `reason` it takes over."""
    status = 1
    try:
        if reason:
            _take_over(device)
        guard = Guard(device, reason) if reason else Guard(device)

        def end(*_: object) -> None:
            guard.finished = True

        signal.signal(signal.SIGTERM, end)
        Server(guard, listener, owner, lambda seconds: due.fill(time.monotonic() + seconds)).run()
        guard.stop("its guard was told to end")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _outlive(child: int, lifeline: int, due: Array) -> str:
    """Wait for a guard's end, and end one that hangs. Says what went wrong, if anything did."""
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
    reason = "its guard was killed"
    while not select.select([lifeline], [], [], 0.1)[0]:
        if time.monotonic() > due[0]:
            os.kill(child, signal.SIGKILL)
            reason = "its guard hung"
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return reason if os.waitpid(child, 0)[1] else ""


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
    memory, due, reason = _shared(len(robot.joints)), _shared(1), ""
    memory[:] = np.nan
    device = Device(robot, port, memory)
    device.connect()
    address = runtime_path(robot.name, "sock")
    address.unlink(missing_ok=True)
    listener = stack.enter_context(socket.create_server(str(address), family=socket.AF_UNIX))
    stack.callback(address.unlink, missing_ok=True)
    started.write("null")
    started.close()
    for _ in range(1 + TAKEOVERS):
        due[0], (lifeline, held) = math.inf, os.pipe()
        if not (child := os.fork()):
            _guard(device, listener, owner, due, reason)
        # The child has the port now, and this process must not keep it locked.
        device.close()
        os.close(held)
        reason = _outlive(child, lifeline, due)
        os.close(lifeline)
        if not reason:
            return
        # A person may have armed it, and then it does not end with whoever started it.
        owner = owner if robot.file.port == EMULATED or np.isnan(memory).any() else None
    _take_over(device)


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
