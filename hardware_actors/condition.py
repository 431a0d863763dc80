"""What a device and its force sensor last showed, for a guard's status and for a check."""

from typing import Any

from .device import Device
from .force import ForceWatch


def obstacles(device: Device, force: ForceWatch) -> list[str]:
    """Why the robot may not be armed."""
    if not device.connected:
        return []
    return device.obstacles() + force.obstacles(device.robot.file.limits, device.target is None)


def condition(device: Device, force: ForceWatch) -> dict[str, Any]:
    robot, envelope = device.robot, device.envelope
    return {
        "connected": device.connected,
        "identity": device.identity,
        "powered": device.powered,
        "target": None if device.target is None else device.target.tolist(),
        "readings": {name: robot.named(row) for name, row in device.sample.values.items()},
        "travel": [envelope.low.tolist(), envelope.high.tolist()],
        "obstacles": obstacles(device, force),
        "round_trip": device.round_trip,
        "replies": device.replies,
        "bad_replies": device.bad_replies,
        **force.readings(),
    }
