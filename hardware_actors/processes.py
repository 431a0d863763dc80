"""Naming, watching and prioritising the processes around a robot."""

import ctypes
import os
import platform
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

FULL_PRIORITY = {"RAY_worker_niceness": "0"}
"""Ray's workers start at niceness 15, which makes actions late and which a user cannot undo."""
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NANOSECONDS = 100_000


def this_process() -> dict[str, Any]:
    process = psutil.Process()
    return {"host": socket.gethostname(), "pid": process.pid, "born": process.create_time()}


def find_process(name: dict[str, Any]) -> psutil.Process | None:
    """The process that `this_process` named, if it is on this machine."""
    with suppress(psutil.Error):
        process = psutil.Process(name["pid"])
        if name["host"] == socket.gethostname() and abs(process.create_time() - name["born"]) < 2:
            return process
    return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        halted = psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP
        return process.status() not in halted
    return False


def helper_environment() -> dict[str, str]:
    """For a helper that has to find the same modules, and that forks, so must have no threads."""
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    return os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def keep_time(real_time: bool = True) -> str:
    """Ask the kernel to wake the calling thread promptly, and say what it granted."""
    if sys.platform != "linux":
        return "normal"
    if real_time:
        with suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(10))
            return "real-time"
    # Since Linux 6.12 a thread that asks for short slices preempts others, with no privilege.
    version = tuple(int(part) for part in platform.release().split("-")[0].split(".")[:2])
    if version >= (6, 12) and (call := _SCHED_SETATTR.get(platform.machine())):
        request = struct.pack("IIQiIQQQ", 48, 0, 0, os.nice(0), 0, _SLICE_NANOSECONDS, 0, 0)
        if ctypes.CDLL(None).syscall(call, 0, request, 0) == 0:
            return "short slice"
    return "normal"
