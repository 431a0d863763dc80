"""Controllers that correct a Jacobian while they run: with no model, or on constant curvature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs.body import Array
from ...envs.soft.kinematics import ConstantCurvature
from ...envs.soft.offers import HOME, TipControl
from .estimators import Estimator
from .regressors import Regressor, slopes
from .servo import Differential, Memory, Sensed, Shapes
from .settings import EstimatorSettings


@dataclass(frozen=True)
class JacobianPolicy(Differential):
    kind = "soft.jacobian"

    online: EstimatorSettings
    start: Array
    """The estimate when an episode begins."""

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.online, self.control, self.start)

    def shapes(self) -> Shapes:
        return super().shapes() | self.estimator.shapes()

    def begin(self, memory: Memory, fresh: Array, sensed: Sensed) -> None:
        super().begin(memory, fresh, sensed)
        self.estimator.begin(memory, fresh)

    def jacobian(self, memory: Memory, command: Array, moving: Array, moved: Array) -> Array:
        return self.estimator.update(memory, moving, moved)


@dataclass(frozen=True)
class ArcModel:
    """Where constant curvature puts the tip, as the controllers see it."""

    control: TipControl

    @cached_property
    def _arcs(self) -> ConstantCurvature:
        return ConstantCurvature(self.control.arm)

    def __call__(self, commands: Array) -> Array:
        return self.control.seen(self._arcs.tip(commands)) / self.control.unit

    def at_home(self) -> Array:
        """The Jacobian."""
        return np.asarray(slopes(self, np.full((1, self.control.actuators), HOME))[0])


@dataclass(frozen=True)
class CurvaturePolicy(JacobianPolicy):
    """The arcs, plus their error as learned beforehand, times a gain that is learned online."""

    kind = "soft.curvature"

    correction: Regressor | None

    @cached_property
    def _arcs(self) -> ArcModel:
        return ArcModel(self.control)

    def model(self, commands: Array) -> Array:
        return self._arcs(commands) + (self.correction(commands) if self.correction else 0)

    def jacobian(self, memory: Memory, command: Array, moving: Array, moved: Array) -> Array:
        # The smoothed rates are of a moment ago, so they are explained by the model as it was then.
        both = np.array([command, memory.lagged[:, 1, self.control.dims :]])
        # An arm that a load has stiffened is bent less than its commands say, and by that gain.
        gain = (np.vecdot(memory.estimate, self.control.across).sum(axis=1) / 2).clip(0.2, 1.5)
        segments = both.reshape(2, len(command), self.control.arm.segments, -1)
        stretch = segments.mean(axis=-1, keepdims=True)
        bent = stretch + gain[:, None, None] * (segments - stretch)
        now, then = np.split(slopes(self.model, bent.reshape(-1, command.shape[1])), 2)
        return np.asarray(self.estimator.update(memory, np.matvec(then, moving), moved) @ now)
