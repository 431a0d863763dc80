"""`rollyard/CartPoleSwingUp-v0`, with the constants of Deisenroth and Rasmussen's PILCO code."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from ...tracking.settings import NonNegative, Settings
from ..batch import split_arguments
from ..body import Array, Body, Parameter, Readings
from ..task import Task, TaskEnv
from .cost import SaturatingCost
from .sketch import sketch

LENGTH, MAX_FORCE, TOLERANCE, SUBSTEP = 0.5, 10.0, 0.1, 0.025
COST = SaturatingCost(
    angles=(1,),
    point=((1, 0, 0, LENGTH, 0), (0, 0, 0, 0, -LENGTH)),
    target=(0, LENGTH),
    widths=(0.25,),
)
"""On the distance of the pole's tip from its place above the middle of the track."""


class CartPole(Body):
    """A uniform rod on a cart that takes a force. The angle is zero when the rod hangs."""

    def __init__(self, size: int, dt: float, noise: float) -> None:
        self.size, self.dt, self.joints = size, dt, ["cart", "pole"]
        self.noise = {"position": noise, "velocity": noise}
        self.parameters = {
            "cart_mass": Parameter.of(0.5, "kg", minimum=1e-3),
            "pole_mass": Parameter.of(0.5, "kg"),
            "pole_length": Parameter.of(LENGTH, "m", minimum=1e-2),
            "damping": Parameter.of(0.1, "N s/m"),
            "gravity": Parameter.of(9.82, "m/s^2"),
        }
        self._values = {name: np.repeat(p.nominal, size) for name, p in self.parameters.items()}
        self._state = np.zeros((4, size))

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values[:, 0]

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self._state = self._state.copy()
        self._state[:2, ids] = position.T
        self._state[2:, ids] = 0 if velocity is None else velocity.T

    def _rates(self, state: Array, force: Array) -> Array:
        cart, pole, length, damping, gravity = self._values.values()
        _, angle, speed, spin = state
        sin, cos = np.sin(angle), np.cos(angle)
        push = force - damping * speed + pole * length / 2 * spin**2 * sin
        surge = (push + 0.75 * pole * gravity * sin * cos) / (cart + pole - 0.75 * pole * cos**2)
        return np.array([speed, spin, surge, -1.5 * (surge * cos + gravity * sin) / length])

    def step(self, command: Array, ids: Array | None = None) -> None:
        substeps = ceil(self.dt / SUBSTEP - 1e-9)
        state, force, h = self._state, command[:, 0], self.dt / substeps
        for _ in range(substeps):
            a = self._rates(state, force)
            b = self._rates(state + h / 2 * a, force)
            c = self._rates(state + h / 2 * b, force)
            state = state + h / 6 * (a + 2 * (b + c) + self._rates(state + h * c, force))
        self._state = state

    def read(self) -> Readings:
        return {"position": self._state[:2].T, "velocity": self._state[2:].T}

    def render(self, marker: Array | None = None) -> Array:
        (x, angle), length = self._state[:2, 0], self._values["pole_length"][0]
        tip = (x + length * np.sin(angle), -length * np.cos(angle))
        return sketch(np.array([(x - 0.1, 0), (x + 0.1, 0), (x, 0), tip]), marker, (0, 0), 3.0)


class SwingUpSettings(Settings):
    """The task's `env_args`."""

    seconds: Annotated[float, Field(ge=0.5)] = 2.5
    """The length of an episode."""
    rate: Annotated[float, Field(ge=2, le=500)] = 10
    """Commands per second."""
    start_spread: NonNegative = 0.1
    """The deviation of each value of the start state."""
    noise: NonNegative = 0.01
    """The deviation of each measured value."""


class SwingUp(Task):
    """The policy sees the cart's place, the pole's angle and their rates.

    An episode succeeds if the tip stays within 10 cm of its target for all of the second half.
    """

    sensors = ("position", "velocity")
    observation_space = Box(-np.inf, np.inf, (4,), np.float32)
    action_space = Box(-MAX_FORCE, MAX_FORCE, (1,), np.float32)
    offers = (COST,)

    def __init__(self, settings: SwingUpSettings, size: int) -> None:
        self.horizon, self._spread = round(settings.seconds * settings.rate), settings.start_spread
        self._held = np.zeros(size, int)

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, Array]:
        start = np.array([rng.normal(0, self._spread, 4) for rng in rngs])
        self._held[ids] = 0
        return start[:, :2], start[:, 2:]

    def command(self, action: Array, readings: Readings) -> Array:
        return action.clip(-MAX_FORCE, MAX_FORCE)

    def observe(self, readings: Readings) -> Array:
        return np.hstack((readings["position"], readings["velocity"]), dtype=np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        state = self.observe(after)
        self._held = (self._held + 1) * (COST.distance(state) < TOLERANCE)
        return 1 - COST(state)

    def measures(self, readings: Readings) -> dict[str, Array]:
        error = COST.distance(self.observe(readings))
        return {"error": error, "success": self._held >= self.horizon / 2}

    def marker(self) -> Array:
        return np.array([0, 0, LENGTH])


def swing_up(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    settings, options = split_arguments(SwingUpSettings, arguments)
    body = CartPole(num_envs, 1 / settings.rate, settings.noise)
    return TaskEnv(SwingUp(settings, num_envs), body, **options)
