"""The feedback that all tip controllers share. They differ in how they turn an aim into commands.

Here points are in arm lengths, also in images, and commands are shares of their range.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import cos, prod, sin
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ...envs.body import Array
from ...envs.soft.offers import HOME, TipControl
from ...envs.spec import ActionLayout, EnvSpec, ObservationLayout
from ...tracking.errors import UserError
from ..stored import Extras, StoredPolicy
from .settings import ServoSettings

Shapes = dict[str, tuple[int, ...]]
Memory = SimpleNamespace
"""Named `[instance, ...]` views of the next state, which a step changes in place."""
RATE_FILTER = 0.2
"""The time constant of each of the two lags through which estimators see the motion."""
CALM = 0.05
"""A change of the tip's speed within that time, in arm lengths per second, that halts learning."""
WINDUP, LEAD, SINGULAR = 0.6, 0.3, 0.02


class Sensed(NamedTuple):
    tip: Array
    goal: Array
    velocity: Array
    """The goal's."""
    command: Array
    measured: Array


def outer(a: Array, b: Array) -> Array:
    return np.asarray(a[..., :, None] * b[..., None, :])


@dataclass(frozen=True)
class ArmPolicy(StoredPolicy):
    """A policy for the tip tasks whose state has named parts."""

    spaces: tuple[ObservationLayout, ActionLayout]
    control: TipControl

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        return self.spaces

    def require_fit(self, env: EnvSpec) -> None:
        super().require_fit(env)
        if env.dt != self.control.dt:
            raise UserError(f"env_args.rate: this controller was made for {1 / self.control.dt:g}")

    def shapes(self) -> Shapes:
        return {"steps": (1,)}

    @cached_property
    def _spans(self) -> list[tuple[str, slice, tuple[int, ...]]]:
        spans, start = [], 0
        for name, shape in self.shapes().items():
            spans.append((name, slice(start, start := start + prod(shape)), (-1, *shape)))
        return spans

    @property
    def state_size(self) -> int:
        return int(self._spans[-1][1].stop)

    def recall(self, state: Array) -> tuple[Array, Memory]:
        """A copy of the state, and its parts."""
        state = np.array(state[:, : self.state_size], float)
        return state, Memory(**{k: state[:, span].reshape(to) for k, span, to in self._spans})

    def sense(self, obs: Array) -> Sensed:
        tip, goal, velocity, command, measured = self.control.split(obs)
        unit = self.control.unit
        return Sensed(tip / unit, goal / unit, velocity / unit, command, measured)

    def action(self, wanted: Array, command: Array) -> Array:
        return np.asarray(((wanted.clip(0, 1) - command) / self.control.stride).clip(-1, 1))


@dataclass(frozen=True)
class Servo(ArmPolicy):
    """Aims at a smoothed goal, ahead by the actuators' lag, and corrected by the tip's error."""

    servo: ServoSettings

    def shapes(self) -> Shapes:
        names = ("reference", "midway", "error", "sum", "aim")
        return super().shapes() | dict.fromkeys(names, (self.control.dims,))

    def begin(self, memory: Memory, fresh: Array, sensed: Sensed) -> None:
        """Fill the memory of the instances `fresh`, whose episodes begin."""
        memory.reference[fresh] = memory.midway[fresh] = memory.aim[fresh] = sensed.tip[fresh]

    @abstractmethod
    def commands(self, memory: Memory, aim: Array, nudge: Array, sensed: Sensed) -> Array:
        """Those under which the tip would rest at `aim + nudge`.

        The nudge is the quick, noisy part. `memory.aim` still holds the last aim.
        """

    @cached_property
    def _gains(self) -> tuple[float, float, float, float]:
        """Integral along the arm; and integral, proportional and derivative across it.

        Bending swings and must be damped; stretch does not, and bears a higher gain. The damping
        is advanced in phase by the delay of sampling, at the arm's first frequency.
        """
        dt, frequency, servo = self.control.dt, self.control.arm.frequency, self.servo
        delay = min(frequency * dt, 1.5)
        # A sampled integrator must not close more than a part of the error in one step.
        return (
            min(servo.stretch_gain, 0.15 / dt),
            min(servo.bending_gain, 0.15 / dt),
            -servo.damping * sin(delay) * delay / (1 + delay**2),
            servo.damping * cos(delay) / frequency,
        )

    def _across(self, vectors: Array, tip: Array) -> Array:
        """Their part at right angles to the line from the base to the tip.

        The tip answers stretch at once, so damping that reached it would set it buzzing.
        """
        if self.control.image:
            return vectors
        return np.asarray(
            vectors - tip * (np.vecdot(vectors, tip) / (np.vecdot(tip, tip) + 1e-9))[..., None]
        )

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        sensed, servo = self.sense(obs), self.servo
        (state, memory), dt, lag = self.recall(state), self.control.dt, self.control.arm.lag
        if (fresh := memory.steps[:, 0] == 0).any():
            self.begin(memory, fresh, sensed)
        # Two lags turn a jump of the goal into a motion that does not set the arm swinging.
        share = -np.expm1(-dt / servo.approach)
        memory.midway += share * (sensed.goal - memory.midway)
        memory.reference += share * (memory.midway - memory.reference)
        error = memory.reference - sensed.tip
        change = -np.expm1(-dt / servo.smoothing) * (error - memory.error)
        memory.error += change
        stretch, bending, proportional, derivative = self._gains
        swing = proportional * memory.error + derivative / dt * change
        sideways, nudge = self._across(np.array([error, swing]), memory.reference)
        memory.sum += dt * (bending * sideways + stretch * (error - sideways))
        memory.sum.clip(-WINDUP, WINDUP, out=memory.sum)
        # There is nothing to gain from actuators that settle within a step.
        boost = servo.valve_gain * np.exp(-dt / (lag + 1e-9)) ** 2
        aim = memory.reference + (lag / (1 + boost) + dt) * sensed.velocity + memory.sum
        wanted = self.commands(memory, aim, nudge, sensed)
        memory.aim[:] = aim
        memory.midway += dt * sensed.velocity
        memory.reference += dt * sensed.velocity
        memory.steps += 1
        return self.action(wanted + boost * (wanted - sensed.measured), sensed.command), state, {}


@dataclass(frozen=True)
class Differential(Servo):
    """Moves the commands through a Jacobian's inverse, and draws spare ones back to mid-range."""

    def shapes(self) -> Shapes:
        count = self.control.actuators
        own = {"lagged": (2, self.control.dims + count), "base": (count,), "unrest": (1,)}
        return super().shapes() | own

    def begin(self, memory: Memory, fresh: Array, sensed: Sensed) -> None:
        super().begin(memory, fresh, sensed)
        memory.lagged[fresh] = np.hstack((sensed.tip, sensed.measured))[fresh, None]
        memory.base[fresh] = sensed.command[fresh]

    @abstractmethod
    def jacobian(self, memory: Memory, command: Array, moving: Array, moved: Array) -> Array:
        """`[instance, point, actuator]` at `command`, having learned from the latest motion.

        `moving` and `moved` are the smoothed rates of the measured actuators and of the tip.
        """

    def commands(self, memory: Memory, aim: Array, nudge: Array, sensed: Sensed) -> Array:
        dt, dims, lagged, base = self.control.dt, self.control.dims, memory.lagged, memory.base
        share = -np.expm1(-dt / RATE_FILTER)
        change = share * (np.hstack((sensed.tip, sensed.measured)) - lagged[:, 0])
        lagged[:, 0] += change
        rates = share * (lagged[:, 0] - lagged[:, 1]) / dt
        lagged[:, 1] += dt * rates
        # While the tip accelerates, its inertia would pass for a change of the Jacobian.
        surge = (change / dt - rates)[:, :dims] / CALM
        memory.unrest[:] = np.maximum(
            (1 - share / 2) * memory.unrest, np.vecdot(surge, surge)[:, None]
        )
        rates /= 1 + memory.unrest**2
        jacobian = self.jacobian(memory, base, rates[:, dims:], rates[:, :dims])
        # A command near the end of its range takes a smaller part in the motion.
        weighted = (4 * base * (1 - base) + 0.02)[..., None] * jacobian.mT
        inverse = weighted @ np.linalg.inv(jacobian @ weighted + SINGULAR**2 * np.eye(dims))
        home = self.servo.centring * dt * (HOME - base)
        base += home + np.matvec(inverse, aim - memory.aim - np.matvec(jacobian, home))
        # A robot's guard may hold the commands back, and then these must not run away from them.
        base[:] = base.clip(sensed.command - LEAD, sensed.command + LEAD).clip(0, 1)
        # The integral is already in the commands, whose limits are its limits.
        aim -= memory.sum
        memory.sum[:] = 0
        return np.asarray(base + np.matvec(inverse, nudge))
