"""Telling from a robot's own readings that it is blocked, limp, leaking or out of bounds."""

import time

import numpy as np

from .device import Device
from .envelope import Envelope
from .faults import Fault

OVERLOAD = 0.25
"""How long a load may stay above its limit, in seconds."""


class StrainWatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.relax()

    def relax(self) -> None:
        self._easy_at = time.monotonic()

    def check(self, envelope: Envelope, active: bool) -> None:
        """Raise a fault if the last reading shows one in a robot that is armed or moving."""
        device, robot = self._device, self._device.robot
        if not active or (target := device.target) is None:
            return self.relax()
        load = np.abs(device.sample.values.get("load", 0))
        if load.max() <= envelope.limits.load:
            self.relax()
        elif time.monotonic() - self._easy_at > OVERLOAD:
            raise Fault(f"{robot.joints[load.argmax()]} is blocked: its load is {load.max():.0%}")
        if device.measured is None:
            return None
        if strays := device.strays():
            raise Fault(strays[0])
        if (error := np.abs(device.measured - target)).max() > envelope.following_error:
            joint, off = robot.joints[error.argmax()], robot.mechanism.show(error.max())
            raise Fault(f"{joint} is blocked or limp: it is {off} off target")
        return None
