"""Gymnasium's Swimmer, Hopper and HalfCheetah (v5), batched. They match it step for step."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..tracking.settings import Settings
from .batch import split_arguments
from .body import Array, Readings
from .mjcf import MujocoBody
from .task import Task, TaskEnv


class Locomotion(Task):
    """Go along x as fast as possible, at a cost for effort."""

    model: str
    substeps: int
    control_cost: float
    hidden_positions = 1
    reset_noise = 0.1
    horizon = 1000
    sensors = ("position", "velocity")

    def __init__(self, body: MujocoBody) -> None:
        model = body.model
        self._dt, self._rest, self._dofs = body.dt, model.qpos0.copy(), model.nv
        self.action_space = Box(*model.actuator_ctrlrange.astype(np.float32).T)
        size = model.nq - self.hidden_positions + model.nv
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)

    @classmethod
    def make(cls, num_envs: int = 1, **arguments: Any) -> TaskEnv:
        _, options = split_arguments(Settings, arguments)
        path = files("gymnasium") / "envs" / "mujoco" / "assets" / cls.model
        body = MujocoBody(str(path), num_envs, substeps=cls.substeps)
        return TaskEnv(cls(body), body, **options)

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, Array]:
        noise = self.reset_noise
        position = np.array([rng.uniform(-noise, noise, len(self._rest)) for rng in rngs])
        return self._rest + position, np.array([self.start_velocity(rng) for rng in rngs])

    def start_velocity(self, rng: np.random.Generator) -> Array:
        return np.asarray(rng.uniform(-self.reset_noise, self.reset_noise, self._dofs))

    def observe(self, readings: Readings) -> Array:
        position = readings["position"][:, self.hidden_positions :]
        return np.concatenate((position, readings["velocity"]), axis=1)

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        speed = (after["position"][:, 0] - before["position"][:, 0]) / self._dt
        reward: Array = speed - self.control_cost * np.vecdot(action, action)
        return reward


class Swimmer(Locomotion):
    model, substeps, control_cost, hidden_positions = "swimmer.xml", 4, 1e-4, 2


class HalfCheetah(Locomotion):
    model, substeps, control_cost = "half_cheetah.xml", 5, 0.1

    def start_velocity(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.reset_noise * rng.standard_normal(self._dofs))


class Hopper(Locomotion):
    model, substeps, control_cost, reset_noise = "hopper.xml", 4, 1e-3, 5e-3

    def observe(self, readings: Readings) -> Array:
        return super().observe(readings | {"velocity": readings["velocity"].clip(-10, 10)})

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        reward: Array = super().reward(before, action, after) + ~self.terminated(after)
        return reward

    def terminated(self, readings: Readings) -> Array:
        position = readings["position"]
        state = np.abs(np.concatenate((position[:, 2:], readings["velocity"]), axis=1))
        fallen: Array = (position[:, 1] <= 0.7) | (state[:, 0] >= 0.2) | (state.max(axis=1) >= 100)
        return fallen


swimmer, hopper, half_cheetah = Swimmer.make, Hopper.make, HalfCheetah.make
