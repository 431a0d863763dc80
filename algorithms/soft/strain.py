"""Laws that drive every strain of an arm, on its Cosserat model."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.soft.body import CosseratBody
from ...envs.soft.offers import ShapeControl
from ...envs.spec import ActionLayout, ObservationLayout
from ..stored import Extras, StoredPolicy


@dataclass(frozen=True)
class StrainPolicy(StoredPolicy):
    spaces: tuple[ObservationLayout, ActionLayout]
    control: ShapeControl

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        return self.spaces

    @cached_property
    def model(self) -> CosseratBody:
        return CosseratBody(self.control.arm)

    def __getstate__(self) -> dict[str, Any]:
        # The model's arrays are views of each other, which a copy would part.
        return {name: value for name, value in vars(self).items() if name != "model"}

    @abstractmethod
    def force(self, strain: Array, rate: Array, target: Array, state: Array) -> Array:
        """One arm's generalized force. It updates `state` in place."""

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        arm, state = self.control.arm, np.array(state, float)
        rows = zip(obs.astype(float).reshape(len(obs), 3, -1), state, strict=True)
        forces = np.array([self.force(q, rate, target, own) for (q, rate, target), own in rows])
        wrench = forces * arm.piece_count / arm.length
        return wrench.clip(-arm.full_command, arm.full_command), state, {}


@dataclass(frozen=True)
class StrainPd(StrainPolicy):
    """PD, with the elastic force at the target and the present weight and load fed forward."""

    kind = "soft.strain_pd"

    kp: float
    kd: float

    def force(self, strain: Array, rate: Array, target: Array, state: Array) -> Array:
        matrix, resting = self.model.dynamics(strain, 0 * rate)
        (stiffness, viscosity), dt = self.model.material(), self.control.dt
        # `resting` holds the present elastic force, so the 1 turns that into the target's.
        pull, damper = (1 + self.kp) * stiffness * (target - strain), self.kd * stiffness
        # The rate is taken at the step's end (Tan et al. 2011), or the light modes would diverge.
        friction = damper + viscosity
        accel = np.linalg.solve(matrix + np.diag(dt * friction), pull - friction * rate)
        return np.asarray(pull - damper * (rate + dt * accel) - resting)


@dataclass(frozen=True)
class Backstepping(StrainPolicy):
    """Each block follows q'' = e1 - 2 e2 - (kp / kq) e1, with e1 = q - target and e2 = q' + e1.

    Then V = (kp e1^2 + kq e2^2) / 2 falls as exp(-2 t). The slow block, at the tip, has its
    acceleration renewed only every `slow_period` steps. The force uses the whole mass matrix.
    """

    kind = "soft.backstepping"

    kp: float
    kq: float
    slow_pieces: int
    slow_period: int

    @property
    def state_size(self) -> int:
        return 1 + 2 * len(self.control.arm.dofs)

    def force(self, strain: Array, rate: Array, target: Array, state: Array) -> Array:
        half, ratio = self.control.dt / 2, self.kp / self.kq
        steps, (before, accel) = state[0], state[1:].reshape(2, -1)
        if steps:
            # Under a held force the light modes' rates relax within the step, so a rate read at
            # its end is biased. The step's mean rate is not.
            rate = (strain - before) / self.control.dt + half * accel
        e1 = strain - target
        law = e1 - 2 * (rate + e1) - ratio * e1
        # A held acceleration should be the law's at the middle of the hold.
        jerk = -2 * law - (1 + ratio) * rate
        fast = len(strain) - self.slow_pieces * len(self.control.arm.free)
        accel[:fast] = (law + half * jerk)[:fast]
        if steps % self.slow_period == 0:
            accel[fast:] = (law + half * self.slow_period * jerk)[fast:]
        state[0], before[:], mean_rate = steps + 1, strain, rate + half * accel
        matrix, force = self.model.dynamics(strain + half * mean_rate, mean_rate)
        return np.asarray(matrix @ accel - force)
