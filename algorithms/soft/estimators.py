"""Recursive estimates of a matrix A, from pairs with y = A x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs.body import Array
from ...envs.soft.offers import TipControl
from .servo import Memory, Shapes, outer
from .settings import EstimatorSettings

STILL = 0.05
"""A rate, in ranges or arm lengths per second, below which motion says little."""
NOISE = 0.005
"""The error of a rate's mean over one second."""
DOUBT, STIFFNESS_DOUBT = 0.1, 0.5
"""Relative errors of the first estimate: of each entry, and of all its sideways motion together."""
MOST_DRIFT = 10.0


@dataclass(frozen=True)
class Estimator:
    """It keeps its state in a policy's memory."""

    settings: EstimatorSettings
    control: TipControl
    start: Array

    def shapes(self) -> Shapes:
        return {"estimate": self.start.shape, "covariance": self._prior.shape, "drift": (1, 1)}

    @cached_property
    def _prior(self) -> Array:
        """The covariance of the entries. A load or a wrong modulus stiffens the arm in every
        sideways direction, so that motion along one tells about the others."""
        sideways = (self.control.across @ self.start).ravel()
        entry = np.square(self.start).mean()
        together = STIFFNESS_DOUBT**2 * outer(sideways, sideways)
        return np.asarray(DOUBT**2 * entry * np.eye(sideways.size) + together)

    def begin(self, memory: Memory, fresh: Array) -> None:
        memory.estimate[fresh], memory.covariance[fresh] = self.start, self._prior

    def update(self, memory: Memory, x: Array, y: Array) -> Array:
        """The new estimate."""
        miss = y - np.matvec(memory.estimate, x)
        share = -np.expm1(-self.control.dt / self.settings.memory)
        if self.settings.estimator == "optimization":
            # The least change that explains the motion is Broyden's update. A part of it is taken.
            memory.estimate += share * outer(miss, x / (np.vecdot(x, x)[:, None] + STILL**2))
        elif self.settings.estimator == "kalman":
            self._filter(memory, x, miss, share)
        return np.asarray(memory.estimate)

    def _filter(self, memory: Memory, x: Array, miss: Array, share: float) -> None:
        dt, covariance, (outputs, inputs) = self.control.dt, memory.covariance, self.start.shape
        # The estimate wanders only while the arm moves, so that a rest cannot wind the filter up.
        speed = np.vecdot(x, x)[:, None, None]
        drift = self.settings.drift**2 * (1 + memory.drift) * speed / (speed + STILL**2)
        covariance += dt * drift * (self._prior / STIFFNESS_DOUBT**2)
        rows = covariance.reshape(len(x), -1, outputs, inputs)
        spread = np.vecdot(rows, x[:, None, None])
        square = (x[:, None, None] @ spread.reshape(len(x), outputs, inputs, outputs))[:, :, 0]
        gain = spread @ np.linalg.inv(square + NOISE**2 / dt * np.eye(outputs))
        memory.estimate += np.matvec(gain, miss).reshape(memory.estimate.shape)
        covariance -= gain @ spread.mT
        covariance[:] = (covariance + covariance.mT) / 2
        # The process noise adapts: it rises while the misses are larger than the sensor explains.
        surprise = np.minimum(np.vecdot(miss, miss) / NOISE**2, MOST_DRIFT**2)[:, None, None]
        memory.drift += share * (surprise - memory.drift)
