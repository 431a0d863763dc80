"""Controllers that use a learned inverse: of the statics, or of small motions."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from .regressors import Regressor
from .servo import Differential, Memory, Sensed, Servo

UNWINDING = 10.0


@dataclass(frozen=True)
class StaticsPolicy(Servo):
    """The regressor maps a tip to the commands that hold it there."""

    kind = "soft.statics"

    inverse: Regressor

    def commands(self, memory: Memory, aim: Array, nudge: Array, sensed: Sensed) -> Array:
        commands = self.inverse(aim + nudge)
        # Past the actuators' range there are no samples, and the integral would lose itself there.
        excess = np.abs(commands - commands.clip(0, 1)).max(axis=1, keepdims=True)
        memory.sum *= np.exp(-UNWINDING * self.control.dt * excess)
        return commands


@dataclass(frozen=True)
class KinematicsPolicy(Differential):
    """The regressor maps the commands and a motion of the tip to a change of the commands."""

    kind = "soft.kinematics"

    inverse: Regressor

    def jacobian(self, memory: Memory, command: Array, moving: Array, moved: Array) -> Array:
        # A control step is far smaller than any motion in the data. So the regressor is asked
        # about motions of the usual size, to and fro along each axis, and taken as linear.
        dims, count = self.control.dims, len(command)
        usual = self.inverse.scaling["x_scale"][-dims:]
        motions = np.tile(np.vstack((np.diag(usual), -np.diag(usual))), (count, 1))
        changes = self.inverse(np.hstack((command.repeat(2 * dims, axis=0), motions)))
        to, fro = changes.reshape(count, 2, dims, -1).swapaxes(0, 1)
        rows = (to - fro) / (2 * usual[:, None])
        return np.asarray(np.linalg.solve(rows @ rows.mT + 1e-6 * np.eye(dims), rows))
