"""The Task contract, and the environment that a task and a body make together."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .batch import BatchEnv, Step
from .body import Array, Body, Readings
from .spec import Goals


class Task(ABC):
    """Observation, reward and ending as array functions of a body's readings.

    Besides the body's own, the readings hold `command`, the last command given.
    """

    observation_space: Box
    action_space: Box
    horizon: int
    """Steps after which an episode is truncated."""
    sensors: tuple[str, ...]
    """The readings that `observe` uses. They reach it delayed and noisy."""
    goals: Goals | None = None
    metadata: dict[str, Any] = {}
    """Facts that a deployed policy needs, such as joint names. They go into the export."""
    offers: tuple[object, ...] = ()
    """See `EnvSpec.offers`."""

    @abstractmethod
    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, Array | None]:
        """Begin episodes, each from its own generator. Return the start position and velocity."""

    @abstractmethod
    def observe(self, readings: Readings) -> Array:
        """A new `[instance, ...]` array of observations."""

    @abstractmethod
    def reward(self, before: Readings, action: Array, after: Readings) -> Array: ...

    def terminated(self, readings: Readings) -> Array:
        return np.zeros(len(readings["command"]), bool)

    def command(self, action: Array, readings: Readings) -> Array:
        """What the body is told to do."""
        return action

    def action_for(self, command: Array, readings: Readings) -> Array:
        """The action that comes nearest to giving `command`, for demonstrations by hand."""
        return command

    def rest_command(self, position: Array) -> Array:
        """The command in force when an episode starts at `position`."""
        return np.zeros((len(position), *self.action_space.shape))

    def measures(self, readings: Readings) -> dict[str, Array]:
        """Figures that count at the end of an episode: `success` and `error` (metres)."""
        return {}

    def privileged(self, readings: Readings) -> Array:
        """`[instance, value]` that only a simulator knows, from its undisturbed readings."""
        return np.zeros((len(readings["command"]), 0))

    def marker(self) -> Array | None:
        """A point to draw in videos of the first instance."""
        return None


class TaskEnv(BatchEnv):
    """A task on a body, as a Gymnasium `VectorEnv`."""

    def __init__(self, task: Task, body: Body, **options: Any) -> None:
        """`options` are those of `BatchEnv`."""
        self.task, self.body = task, body
        self.goals, self.model_files, self.facts = task.goals, body.model_files, task.metadata
        self.offers = task.offers
        self._steps = np.zeros(body.size, int)
        self._readings: Readings = {}
        self._sensed: Readings = {}
        super().__init__(
            body.size,
            task.observation_space,
            task.action_space,
            dt=body.dt,
            sensors={name: body.noise.get(name, 0.0) for name in task.sensors},
            body=body,
            **options,
        )

    def _begin(self, ids: Array, seeds: Sequence[int | None]) -> Array:
        position, velocity = self.task.reset(ids, [self.streams.episodes[i] for i in ids])
        self.body.reset(ids, position, velocity)
        rest = self.task.rest_command(position)
        command = np.array(self._readings.get("command", np.zeros((self.num_envs, rest.shape[1]))))
        command[ids] = rest
        self._readings = {"command": command, **self.body.read()}
        self._steps[ids] = 0
        self.disturbances.begin_commands(ids, rest)
        self._sensed = self._readings | self.disturbances.begin_sensing(ids, self._readings)
        return self.task.observe(self._sensed)

    def advance(self, action: Array, ids: Array | None = None) -> Step:
        task, before = self.task, self._readings
        command = task.command(action, self._sensed)
        if (force := self.disturbances.push()) is not None:
            self.body.push(force)
        self.body.step(self.disturbances.command(command), ids)
        self._readings = after = {"command": command, **self.body.read()}
        self._sensed = self.disturbances.sense(after)
        self._steps += 1
        return (
            task.observe(self._sensed),
            task.reward(before, action, after),
            task.terminated(after),
            self._steps >= task.horizon,
        )

    def measures(self) -> dict[str, Array]:
        return self.task.measures(self._readings)

    def privileged(self, names: Sequence[str]) -> Array:
        return np.hstack((super().privileged(names), self.task.privileged(self._readings)))

    def picture(self) -> Array:
        return self.body.render(self.task.marker())

    def close_extras(self, **kwargs: Any) -> None:
        self.body.close()
