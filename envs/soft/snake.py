"""`rollyard/SnakeGoals-v0`: a snake in PyBullet visits one goal after another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ...tracking.settings import Positive, Settings
from ..batch import split_arguments
from ..body import Array, Parameter, Readings
from ..bullet import BulletBody, Servo, pb
from ..bullet_camera import Camera
from ..task import Task, TaskEnv

URDF = Path(__file__).parent / "models" / "snake.urdf"
DT, JOINTS, LIMIT = 0.1, 5, 1.2
TOLERANCE, GOALS = 0.1, 16
"""A goal counts as reached within this many metres. After `GOALS` of them the turns repeat."""


class Snake(BulletBody):
    """Its links slide along themselves more easily than sideways, as on scales or wheels."""

    def __init__(self, size: int) -> None:
        super().__init__(
            URDF, size, dt=DT, substeps=8, servo=Servo(lag=0.08), free_base_height=0.02
        )
        self.takes = ""
        self.parameters["rolling"] = Parameter.of(0.05, "share of the sideways friction")
        self._values["rolling"] = np.zeros((size, 1))
        self.set("rolling", np.arange(size), np.tile(self.parameters["rolling"].nominal, (size, 1)))

    def _apply(self, name: str, body: int, client: int, values: list[float]) -> None:
        if name != "rolling":
            super()._apply(name, body, client, values)
            return
        for link in self._links:
            pb.changeDynamics(
                body, link, anisotropicFriction=(values[0], 1, 1), physicsClientId=client
            )

    def render(self, marker: Array | None = None) -> Array:
        # The view must hold the next goal, and the floor's pattern shows the motion.
        if self._camera is None:
            body, client = self._instances[0]
            self._camera = Camera(client, body, 0.8, floor=False)
        return super().render(marker)


class PatternGenerator:
    """A chain of coupled phase oscillators (Ijspeert et al. 2007), which makes a travelling wave.

    Its three inputs, from -1 to 1, set the amplitude, the frequency and a bend that steers.
    """

    inputs = 3
    COUPLING, SETTLING, WAVE = 3.0, 0.25, 2 * np.pi / JOINTS

    def __init__(self, size: int) -> None:
        self._phase = np.zeros((size, JOINTS))
        self._amplitude, self._bend = np.zeros((2, size, 1))

    def reset(self, ids: Array, phases: Array) -> None:
        self._phase[ids], self._amplitude[ids], self._bend[ids] = phases, 0, 0

    def __call__(self, inputs: Array) -> Array:
        """Advance, and return the joints' angles."""
        amplitude, frequency, bend = inputs.T[..., None]
        pull = np.sin(np.diff(self._phase) + self.WAVE)
        coupling = np.diff(pull, prepend=0, append=0)
        self._phase += DT * (2 * np.pi * (0.8 + 0.4 * frequency) + self.COUPLING * coupling)
        share = -np.expm1(-DT / self.SETTLING)
        self._amplitude += share * (0.4 * (1 + amplitude) - self._amplitude)
        self._bend += share * (0.5 * bend - self._bend)
        return np.asarray(self._bend + self._amplitude * np.sin(self._phase))

    def state(self) -> Array:
        head = self._phase[:, :1]
        return np.hstack((np.sin(head), np.cos(head), self._amplitude, self._bend))


def _heading(pose: Array) -> Array:
    """The direction of the head, as a complex number."""
    x, y, z, w = pose[:, 3:].T
    return np.asarray(np.exp(1j * np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))))


def _plane(vectors: Array) -> Array:
    return vectors[:, 0] + 1j * vectors[:, 1]


class SnakeGoals(Task):
    """Each goal lies 0.5 to 0.9 m beyond the last, and up to 70 degrees off the last leg's line."""

    sensors = ("base_pose", "base_velocity", "position")

    def __init__(self, size: int, seconds: float, generator: PatternGenerator | None) -> None:
        self.horizon, self._generator = max(round(seconds / DT), 1), generator
        self.action_space = Box(-1, 1, (generator.inputs if generator else JOINTS,), np.float32)
        values = 6 + JOINTS + (generator.state().shape[1] if generator else 0)
        self.observation_space = Box(-np.inf, np.inf, (values,), np.float32)
        self._legs = np.zeros((size, GOALS), complex)
        self._goal, self._course = np.zeros((2, size), complex)
        self._reached = np.zeros(size, int)

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        draws = np.array([rng.random((3, GOALS)) for rng in rngs])
        turns = np.radians(70) * (2 * draws[:, 1] - 1)
        self._legs[ids] = (0.5 + 0.4 * draws[:, 0]) * np.exp(1j * turns)
        self._goal[ids], self._course[ids], self._reached[ids] = 0, 1, 0
        self._next_goal(ids)
        if self._generator:
            wave = 2 * np.pi * draws[:, 2, :1] - self._generator.WAVE * np.arange(JOINTS)
            self._generator.reset(ids, wave)
        return np.zeros((len(ids), JOINTS)), None

    def _next_goal(self, ids: Array) -> None:
        leg = self._course[ids] * self._legs[ids, self._reached[ids] % GOALS]
        self._goal[ids] += leg
        self._course[ids] = leg / np.abs(leg)

    def rest_command(self, position: Array) -> Array:
        return position

    def _miss(self, readings: Readings) -> Array:
        return np.asarray(self._goal - _plane(readings["base_pose"]))

    def command(self, action: Array, readings: Readings) -> Array:
        if len(arrived := np.flatnonzero(np.abs(self._miss(readings)) < TOLERANCE)):
            self._reached[arrived] += 1
            self._next_goal(arrived)
        action = action.clip(-1, 1)
        return self._generator(action).clip(-LIMIT, LIMIT) if self._generator else LIMIT * action

    def observe(self, readings: Readings) -> Array:
        heading, velocity = _heading(readings["base_pose"]), readings["base_velocity"]
        miss, speed = self._miss(readings) / heading, _plane(velocity) / heading
        way = np.exp(1j * np.angle(miss))
        parts = [way.real, way.imag, np.abs(miss), speed.real, speed.imag, velocity[:, 5]]
        inner = [self._generator.state()] if self._generator else []
        return np.column_stack([*parts, readings["position"], *inner]).astype(np.float32)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        distance = np.abs(self._miss(after))
        return np.asarray(10 * (np.abs(self._miss(before)) - distance) + (distance < TOLERANCE))

    def measures(self, readings: Readings) -> dict[str, Array]:
        return {"goals": self._reached.astype(float), "success": self._reached > 1}

    def marker(self) -> Array:
        return np.array([self._goal[0].real, self._goal[0].imag, 0.02])


class SnakeSettings(Settings):
    """The task's `env_args`."""

    seconds: Positive = 20.0
    pattern_generator: bool = True
    """Actions steer a central pattern generator. Without it they are the joints' angles."""


def snake_goals(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """The goal-following task on simulated snakes."""
    settings, options = split_arguments(SnakeSettings, arguments)
    generator = PatternGenerator(num_envs) if settings.pattern_generator else None
    return TaskEnv(SnakeGoals(num_envs, settings.seconds, generator), Snake(num_envs), **options)
