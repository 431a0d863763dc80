"""Actions that choose a primitive and its parameters, after Zhang et al. (2022)."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from ..batch import Step
from ..body import Array, Readings
from ..task import TaskEnv
from .settings import PegSettings
from .task import Insert
from .wrist import RADIUS

SLIDE, TURN, PUSH = range(3)
LONGEST = 0.8
"""Seconds after which any primitive ends."""
TRAVEL = np.array([3e-3, 3e-3, 0, *np.radians([3, 3, 1.5])])
"""Of a slide or a turn at the parameters' limits."""
STALLED = 0.003
"""A push ends when the peg, in contact, sinks slower than this many m/s."""


class PrimitiveInsert(Insert):
    """Each primitive presses down with the force that the third parameter sets: 4 to 20 N.

    A slide travels by the first two and a turn by the angular ones. Either ends early when the
    side force, or the moment over the radius, passes the last parameter: 2 to 14 N. A push yields
    to side loads, and ends when the peg stalls.
    """

    def __init__(self, settings: PegSettings, size: int) -> None:
        super().__init__(settings, size)
        parts = {"parameters": Box(-1, 1, (self.axes + 1,), np.float32), "primitive": Discrete(3)}
        self.action_space, self.offers = Dict(parts), ()  # type: ignore[assignment]
        self._left = np.zeros((size, self.axes))

    def begin(self, action: Array) -> None:
        kind, axes = action[:, -1:], self.axes
        used = kind == np.array([SLIDE, SLIDE, -1, TURN, TURN, TURN])[:axes]
        self._left = used * action[:, :axes].clip(-1, 1) * (TRAVEL / self.strides)[:axes]

    def command(self, action: Array, readings: Readings) -> Array:
        step = self._left / np.abs(self._left).max(axis=1, keepdims=True).clip(min=1)
        self._left = self._left - step
        wanted, yielding = 12 + 8 * action[:, 2].clip(-1, 1), 0.5 * (action[:, -1] == PUSH)
        step += self.pressing(readings["force"], wanted, yielding)
        return super().command(step * np.c_[self.moving], readings)

    def finished(self, action: Array, readings: Readings) -> Array:
        force, kind = readings["force"], action[:, -1]
        side, moment = np.hypot(*force[:, :2].T), np.linalg.norm(force[:, 3:], axis=1)
        blocked = np.where(kind == SLIDE, side, moment / RADIUS) > 8 + 6 * action[:, -2].clip(-1, 1)
        sinking = (self._last_pose[:, 2] - readings["pose"][:, 2]) / self.dt
        stalled = (sinking < STALLED) & (force[:, 2] > 2)
        return np.where(kind == PUSH, stalled, blocked | ~self._left.any(axis=1))


class PrimitiveEnv(TaskEnv):
    """One step runs a primitive to its end, and earns the rewards on the way."""

    task: PrimitiveInsert

    def advance(self, action: Array, ids: Array | None = None) -> Step:
        task, moving = self.task, np.zeros(self.num_envs, bool)
        moving[slice(None) if ids is None else ids] = True
        task.begin(action)
        result: list[Array] = []
        for _ in range(round(LONGEST / task.dt)):
            task.moving, steps = moving, self._steps.copy()
            obs, reward, *endings = super().advance(action, np.flatnonzero(moving))
            # The instances whose primitive has ended wait outside time.
            self._steps[~moving] = steps[~moving]
            if result:
                for kept, new in zip(result, (obs, result[1] + reward, *endings), strict=True):
                    kept[moving] = new[moving]
            else:
                result = [obs, reward, *endings]
            moving = moving & ~(result[2] | result[3] | task.finished(action, self._sensed))
            if not moving.any():
                break
        return result[0], result[1], result[2], result[3]
