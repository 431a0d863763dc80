"""Finding a robot, and what a person does with its guard: arm it, release it, answer it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..tracking.errors import UnavailableError, UserError
from .client import PROTOCOL, Client, guards
from .emulators.launch import emulated_robot, with_emulated_sensors
from .faults import Disconnected, Fault
from .guard_process import start_guard
from .processes import this_process
from .robot import Robot
from .settings import EMULATED, RobotFile, is_file, read_robot_file

Named = str | Path | RobotFile
"""A robot file, the name of a robot whose guard is running, or `emulated:MODEL`."""
PARKING_SECONDS = 120


def guard_status(name: str) -> dict[str, Any] | None:
    with suppress(Disconnected), Client.to_guard(name) as guard:
        status = guard.request("status")
        if status["protocol"] != PROTOCOL:
            raise UserError(f"the guard of {name} is from another Rollyard: release it with that")
        return status
    return None


def find_robot(robot: Named, copy: int = 0) -> RobotFile:
    """`copy` tells apart several `emulated:MODEL` in one process."""
    if isinstance(robot, RobotFile):
        return robot
    kind, _, model = str(robot).partition(":")
    if kind == EMULATED and model:
        return emulated_robot(model, f"{EMULATED}-{os.getpid()}-{copy}")
    if isinstance(robot, Path) or is_file(robot):
        return with_emulated_sensors(read_robot_file(robot))
    if status := guard_status(robot):
        return RobotFile(**status["file"])
    running = ", ".join(status["name"] for status in statuses()) or "none"
    raise UserError(
        f"no robot called '{robot}' is running on this machine (running: {running}). Give the "
        "path of its robot file, or start it with `rollyard robot arm FILE`"
    )


def statuses() -> list[dict[str, Any]]:
    """The state of every guard on this machine."""
    found = []
    for guard in guards().values():
        with suppress(Disconnected), guard:
            found.append(guard.request("status"))
    return found


def describe_state(status: dict[str, Any] | None) -> str:
    if not status:
        return "released"
    if not status["armed"]:
        return f"disarmed ({status['reason']})"
    if status["waiting_for_operator"]:
        return f"waiting for `rollyard robot ready {status['name']}`"
    return f"armed, leased to {status['leased_to']}" if status["leased_to"] else "armed and free"


def guard_of(file: RobotFile) -> dict[str, Any] | None:
    """The status of this robot's guard. One of its name on another port has another robot."""
    status = guard_status(file.name)
    if status and Path(port := status["file"]["port"]).resolve() != Path(file.port).resolve():
        raise UserError(
            f"the running guard of {file.name} has the port {port}, not {file.port}. Give this "
            f"robot another name, or end that guard with `rollyard robot release {file.name}`"
        )
    return status


def _current_status(file: RobotFile) -> dict[str, Any] | None:
    """An edited limit that silently did not apply would be worse than a refusal."""
    if (status := guard_of(file)) and RobotFile(**status["file"]) != file:
        raise UserError(
            f"the guard of {file.name} was started with another version of its robot file. "
            f"Run `rollyard robot release {file.name}`, then arm it again"
        )
    return status


def ensure_guard(file: RobotFile, owner: dict[str, Any] | None = None) -> bool:
    """Start a disarmed guard unless there is one, and say whether that was needed."""
    Robot(file)
    if missing := _current_status(file) is None:
        start_guard(file, owner)
    return missing


def arm(robot: Named, *, parked: bool = False, reboot: bool = False) -> dict[str, Any]:
    """Give the robot power and allow it to move. Only a person should call this.

    `parked` vouches that an arm without feedback is in its park pose.
    """
    file = find_robot(robot)
    started = ensure_guard(file)
    with Client.to_guard(file.name) as guard:
        try:
            guard.request("arm", 30, parked=parked or file.port == EMULATED, reboot=reboot)
        except BaseException:
            # A guard that never had power would only keep the port, and an old robot file.
            if started and guard.request("quit", if_unused=True)["ended"]:
                guard.wait_until_closed()
            raise
        return guard.request("status")


def release(robot: Named, *, force: bool = False) -> str:
    """Park, power down, and free the port. With `force` the arm goes limp where it is."""
    file = find_robot(robot)
    if guard_of(file) is None:
        start_guard(file)
    with Client.to_guard(file.name) as guard:
        try:
            guard.request("release", PARKING_SECONDS, force=force)
        except Fault as fault:
            advice = "" if force else ". If it cannot park, hold the arm and add --force"
            raise Fault(f"{fault}{advice}") from None
        except KeyboardInterrupt:
            guard.notify("stop", reason="its parking was interrupted")
            raise
        guard.wait_until_closed()
    return file.name


def ready(robot: Named) -> str:
    """Tell a robot with `reset: operator` that the next episode may begin."""
    guard_of(file := find_robot(robot))
    with Client.to_guard(file.name) as guard:
        guard.request("ready")
    return file.name


def require_armed(file: RobotFile) -> None:
    """Refuse a robot that no run could move. An emulator of the run's own needs nobody's leave."""
    status = _current_status(file)
    if status is None and file.port == EMULATED:
        return
    if status is None or not status["armed"]:
        reason = status["reason"] if status else "its guard is not running"
        target = file.name if status else "FILE"
        raise UnavailableError(
            f"{file.name} is not armed ({reason}): run `rollyard robot arm {target}`"
        )
    if status["leased_to"]:
        raise UnavailableError(f"{file.name} is leased to {status['leased_to']}")


@contextmanager
def guarded(file: RobotFile, moving: bool = True) -> Iterator[None]:
    """Have a guard for the robot. One that is started here ends here, or with this process,
    unless a person arms the robot meanwhile.
    """
    if moving:
        require_armed(file)
    if not ensure_guard(file, this_process()):
        yield
        return
    with Client.to_guard(file.name) as guard:
        try:
            if moving and file.port == EMULATED:
                guard.request("arm", 30, parked=True)
            yield
        finally:
            with suppress(Disconnected):
                if guard.request("quit")["ended"]:
                    guard.wait_until_closed()
