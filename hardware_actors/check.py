"""Finding out what is wrong with a robot, without moving it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

from ..tracking.errors import UserError
from .condition import condition
from .device import Device
from .faults import BadReply, Fault
from .force import ForceWatch
from .operations import Named, find_robot, guard_of, guarded
from .robot import Robot
from .settings import EMULATED

READINGS = 30
USUAL_RATE = 20
WARM = 10
"""Degrees below the limit at which a servo is worth a remark."""


def check(robot: Named, rate: float | None = None) -> dict[str, Any]:
    """Identity, calibration, health and round-trip time. Each of `problems` has its remedy."""
    found = Robot(find_robot(robot))
    rate = rate or found.file.rate or USUAL_RATE
    result = {"name": found.name, "model": found.file.model, "port": found.file.port, "rate": rate}
    try:
        with ExitStack() as scope:
            if found.file.port == EMULATED:
                scope.enter_context(guarded(found.file, moving=False))
            state = guard_of(found.file) or _probe(found)
            problems = list(_problems(found, state, rate))
    except Fault as fault:
        return result | {"ok": False, "problems": [str(fault)]}
    busy = max(state["round_trip"], found.wire_seconds()[0]) + found.wire_seconds()[1]
    calibration = found.file.calibration
    return result | {
        "ok": not problems,
        "problems": problems,
        "identity": state["identity"],
        "calibration": calibration.model_dump(exclude_defaults=True),
        "travel": dict(zip(found.joints, zip(*state["travel"], strict=True), strict=True)),
        "health": state["readings"],
        "unit": found.mechanism.unit,
        "force": state.get("force"),
        "powered": state["powered"],
        "armed": state.get("armed", False),
        "scheduling": state.get("scheduling"),
        "round_trip_ms": round(1000 * state["round_trip"], 2),
        "fastest_rate": int(min(found.fastest_rate, 1 / busy)),
        "bad_replies": state["bad_replies"],
    }


def _probe(robot: Robot) -> dict[str, Any]:
    with closing(Device(robot, robot.file.port)) as device:
        device.connect()
        for _ in range(READINGS):
            with suppress(BadReply):
                device.sense()
        with closing(ForceWatch(robot.file.sensors.force)) as force:
            force.refresh()
            return condition(device, force)


def _problems(robot: Robot, state: dict[str, Any], rate: float) -> Iterator[str]:
    file = robot.file
    if not state["connected"]:
        yield f"{file.port} is disconnected: plug it in again"
    yield from state["obstacles"]
    try:
        robot.check_rate(rate)
        yield from robot.slow_replies(state["round_trip"], rate)
    except UserError as error:
        yield str(error)
    if state["bad_replies"] > 0.05 * state["replies"]:
        yield (
            f"{state['bad_replies']} of {state['replies']} readings were corrupt or missing: check "
            "the connectors and the supply, and try a shorter cable or a lower baud"
        )
    for joint, degrees in state["readings"].get("temperature", {}).items():
        if 0 < file.limits.temperature - degrees <= WARM:
            yield f"{joint} is at {degrees:.0f} C, close to its limit: let it cool"
    if file.sensors.camera:
        from .camera import Tracker

        if not file.calibration.camera:
            yield "the camera's pose is unknown: run `rollyard robot calibrate`"
        try:
            with closing(Tracker(file.sensors.camera)) as tracker:
                tracker.look(2)
        except (Fault, UserError) as error:
            yield f"{error}: check sensors.camera, the light, and that nothing hides the marker"
