"""Local models of the Jacobian, which take in the arm's latest motions while it runs.

A sample is a row of commands, their change and the tip's change, scaled to a change of length one.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...envs.body import Array
from .estimators import STILL
from .regressors import squared_distances
from .servo import Differential, Memory, Shapes

WINDOW, INTERVAL = 24, 0.1
"""So many recent motions are kept, one from each such interval, in seconds."""
OLD_NOISE, NEW_NOISE, VARIATION, CHANGE = 0.03, 0.02, 0.2, 0.1
"""Deviations, in arm lengths per range: of babbled and of recent samples' errors, of the Jacobian
over the workspace, and of its change since babbling."""


@dataclass(frozen=True)
class LocalPolicy(Differential):
    kind = "soft.local"

    method: Literal["gp", "lwr"]
    width: float
    memory: float
    mean: Array
    """The Jacobian that fits all samples best."""
    centres: Array
    samples: Array
    """`[region, sample, value]`: those nearest to each centre."""

    def shapes(self) -> Shapes:
        estimate, recent = self.mean.shape, (WINDOW, self.samples.shape[-1])
        return super().shapes() | {"recent": recent, "learned": estimate, "used": estimate}

    def _remember(self, memory: Memory, due: Array, moving: Array, moved: Array) -> None:
        where = memory.lagged[due, 1, self.control.dims :]
        size = np.sqrt(np.vecdot(moving, moving) + STILL**2)[due, None]
        memory.recent[due, 1:] = memory.recent[due, :-1]
        memory.recent[due, 0] = np.hstack((where, moving[due] / size, moved[due] / size))

    def jacobian(self, memory: Memory, command: Array, moving: Array, moved: Array) -> Array:
        dt, steps = self.control.dt, memory.steps[:, 0]
        if (due := steps % max(round(INTERVAL / dt), 1) == 0).any():
            self._remember(memory, due, moving, moved)
            memory.learned[due] = self.predict(command[due], memory.recent[due])
        # Blending hides the jumps between refits and between regions.
        share = np.where(steps == 0, 1, -np.expm1(-dt / INTERVAL))[:, None, None]
        memory.used += share * (memory.learned - memory.used)
        return np.asarray(memory.used)

    def predict(self, command: Array, recent: Array) -> Array:
        """The Jacobian at each row of `command`, from its region's samples and its recent ones."""
        count, region = command.shape[1], squared_distances(command, self.centres).argmin(axis=1)
        rows = np.concatenate((recent, self.samples[region]), axis=1)
        where, change, motion = np.split(rows, [count, 2 * count], axis=2)
        miss, age = motion - change @ self.mean.T, INTERVAL * np.arange(WINDOW) / self.memory
        noise = np.full(rows.shape[1], OLD_NOISE**2)
        noise[:WINDOW] = NEW_NOISE**2
        near = np.exp(-squared_distances(command[:, None], where) / (2 * self.width**2))
        if self.method == "lwr":
            # Recent samples outweigh the babbled ones, all together, until they age.
            near[..., :WINDOW] *= np.exp(-age) * self.samples.shape[1] / 4
            weighted = change.mT * near / noise
            square = weighted @ change + np.eye(count) / VARIATION**2
            return np.asarray(self.mean + np.linalg.solve(square, weighted @ miss).mT)
        # Each entry of the Jacobian is a smooth field, plus a change that fades with time.
        kernel = VARIATION**2 * np.exp(-squared_distances(where, where) / (2 * self.width**2))
        kernel[:, :WINDOW, :WINDOW] += CHANGE**2 * np.exp(-np.abs(age - age[:, None]))
        near = VARIATION**2 * near
        near[..., :WINDOW] += CHANGE**2 * np.exp(-age)
        weights = np.linalg.solve(kernel * (change @ change.mT) + np.diag(noise), miss)
        return np.asarray(self.mean + (weights.mT * near) @ change)
