"""Watching a six-axis force sensor at the tool, for the guard."""

import math
import time

import numpy as np

from ..envs.body import Array
from .drivers.ft300 import Ft300
from .faults import Disconnected, Fault
from .settings import ForceSensor, Limits

POLL, RETRY = 0.01, 1.0
SILENT = 0.15
"""Seconds without a sound frame after which the sensor counts as lost."""
STUCK = 0.5
"""Seconds of identical frames after which it counts as stale: a live gauge is never that still."""
RELIEF = 1.2
"""An arm that is armed or released while pressed may exceed that load by this factor."""


def _sizes(wrenches: Array) -> Array:
    """The force and the torque in each wrench."""
    return np.asarray(np.linalg.norm(wrenches.reshape(*wrenches.shape[:-1], 2, 3), axis=-1))


class ForceWatch:
    """Sees every frame, also those between two steps. Without a sensor it does nothing.

    It never takes a zero by itself, which would hide a contact that is already there.
    """

    def __init__(self, settings: ForceSensor | None) -> None:
        self._settings = settings
        self._sensor: Ft300 | None = None
        self._wrench = np.zeros(6)
        self._excused = np.zeros(2)
        self._lost = ""
        self._heard_at = self._changed_at = self._tried_at = -math.inf
        self.feel_at = 0.0 if settings else math.inf

    def _poll(self) -> Array:
        """The wrenches since the last call."""
        assert self._settings
        try:
            frames = self._sensor.frames() if self._sensor else []
        except Disconnected as fault:
            self.close()
            frames, self._lost = [], str(fault)
        wrenches: Array = np.reshape(frames, (-1, 6)) - self._settings.zero
        if frames:
            self._heard_at = time.monotonic()
            if (wrenches != self._wrench).any():
                self._changed_at = self._heard_at
            self._wrench = wrenches[-1]
        return wrenches

    def _trouble(self) -> str | None:
        if self._sensor is None:
            return f"the force sensor is not connected: {self._lost}"
        if time.monotonic() - self._heard_at > SILENT:
            return "the force sensor is silent: check its supply and its cable"
        if self._heard_at - self._changed_at > STUCK:
            return "the force sensor repeats one reading: switch it off and on"
        return None

    def refresh(self) -> None:
        """Get a current reading, and start the sensor if that needs it. This can take 0.3 s."""
        if not self._settings:
            return
        self._poll()
        if not self._trouble():
            return
        try:
            self._sensor = self._sensor or Ft300(self._settings.port)
            self._sensor.start()
        except Disconnected as fault:
            self.close()
            self._lost = str(fault)
        deadline = time.monotonic() + SILENT
        while self._sensor and not len(self._poll()) and time.monotonic() < deadline:
            time.sleep(POLL)
        self._tried_at = time.monotonic()

    def excuse(self) -> None:
        """Let the tool back out of the present contact, on a person's word."""
        self._excused = RELIEF * _sizes(self._wrench)

    def feel(self, limits: Limits, armed: bool, active: bool) -> None:
        """Raise a fault if the load is too high, or unknown while armed. It may park blind."""
        if (now := time.monotonic()) < self.feel_at:
            return
        self.feel_at = now + POLL
        sizes = _sizes(self._poll())
        if armed and (trouble := self._trouble()):
            raise Fault(trouble)
        if not active and now > self._tried_at + RETRY:
            self.refresh()
        if active and len(sizes):
            if excess := self._excess(sizes.max(axis=0), limits, self._excused):
                raise Fault(excess)
            self._excused = np.minimum(self._excused, RELIEF * sizes[-1])

    def _excess(self, sizes: Array, limits: Limits, excused: Array) -> str | None:
        rows = ("force", "torque"), ("N", "N m"), sizes, (limits.force, limits.torque), excused
        for name, unit, size, limit, allowed in zip(*rows, strict=True):
            if size > max(limit, allowed):
                return f"the {name} on the tool is {size:.3g} {unit} and its limit is {limit:g}"
        return None

    def obstacles(self, limits: Limits, limp: bool) -> list[str]:
        """Why the robot may not be armed."""
        if not self._settings:
            return []
        if trouble := self._trouble():
            return [trouble]
        if limp and (excess := self._excess(_sizes(self._wrench), limits, np.zeros(2))):
            return [f"{excess}: free the tool, or set sensors.force.zero"]
        return []

    def readings(self) -> dict[str, list[float]]:
        """`force`, in the sensor's own axes, unless it is unknown."""
        return {} if not self._settings or self._trouble() else {"force": self._wrench.tolist()}

    def close(self) -> None:
        if self._sensor:
            self._sensor.close()
        self._sensor = None
