"""What all batched environments share: seeding, randomization and Gymnasium's vector interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ..tracking.settings import S, parse
from .body import Array, Body, Noise
from .disturbances import Disturbances
from .randomize import Owner, Randomizer
from .spec import ActionLayout, EnvSpec, Goals, ObservationLayout
from .streams import Streams

Step = tuple[Array, Array, Array, Array]
"""Observations, rewards, terminated and truncated."""


def split_arguments(schema: type[S], arguments: Mapping[str, Any]) -> tuple[S, dict[str, Any]]:
    """Separate a task's own, checked `env_args` from the options of `BatchEnv`."""
    own = dict(arguments)
    options: dict[str, Any] = {
        k: own.pop(k) for k in ("randomize", "autoreset_mode", "render_mode") if k in own
    }
    return parse(schema, own, "env_args"), options


class BatchEnv(VectorEnv[Array, Array, Array], ABC):
    """The rollout loop calls `restart` and `advance`. Other libraries call `reset` and `step`."""

    goals: Goals | None = None
    model_files: tuple[Path, ...] = ()
    facts: dict[str, Any] = {}
    offers: tuple[object, ...] = ()

    def __init__(
        self,
        size: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        dt: float | None,
        sensors: Mapping[str, Noise],
        body: Body | None = None,
        randomize: Mapping[str, Any] | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
    ) -> None:
        """`sensors` gives the nominal noise of each reading that the policy sees."""
        self.num_envs, self.dt, self.render_mode = size, dt, render_mode
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, size)
        self.action_space = batch_space(action_space, size)
        self.observations = ObservationLayout.of(observation_space)
        self.actions = ActionLayout.of(action_space)
        self.metadata = {
            "autoreset_mode": AutoresetMode(autoreset_mode),
            "render_modes": ["rgb_array"],
            "render_fps": round(1 / dt) if dt else 30,
        }
        self.streams = Streams(size)
        pushable = body is not None and type(body).push is not Body.push
        self.disturbances = Disturbances(
            self.streams, dt, sensors, pushable, discrete=bool(self.actions.choices)
        )
        owners: list[Owner] = [self.disturbances] if body is None else [body, self.disturbances]
        self.randomizer = Randomizer(randomize or {}, owners, self.streams)
        self._ended = np.zeros(size, bool)

    @abstractmethod
    def _begin(self, ids: Array, seeds: Sequence[int | None]) -> Array:
        """Start episodes in `ids`, and return the observations of the whole batch."""

    @abstractmethod
    def advance(self, action: Array, ids: Array | None = None) -> Step:
        """Step without resetting. If `ids` is given, the other rows of the result mean nothing."""

    @abstractmethod
    def measures(self) -> dict[str, Array]:
        """Each instance's `success` and `error` after the last step, where the task has them."""

    @abstractmethod
    def picture(self) -> Array:
        """An RGB picture of the first instance."""

    def restart(self, ids: Array, seeds: Sequence[int | None] | None = None) -> Array:
        """Start episodes in `ids` with new random parameters. Return all observations."""
        seeds = [None] * len(ids) if seeds is None else seeds
        self.streams.seed(ids, seeds)
        self.randomizer.draw(ids)
        return self._begin(ids, seeds)

    def privileged(self, names: Sequence[str]) -> Array:
        """For each instance: a 1, and the present values of the parameters `names`."""
        return np.hstack([np.ones((self.num_envs, 1)), *map(self.randomizer.current, names)])

    def describe(self) -> EnvSpec:
        return EnvSpec(
            self.observations, self.actions, self.dt, self.goals, self.facts, self.offers
        )

    def checked(self, actions: Any) -> Array:
        array, shape = np.asarray(actions), (self.num_envs, self.actions.size)
        if array.shape != shape:
            raise ValueError(f"actions should have the shape {shape}, not {array.shape}")
        return array

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        ids = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs)))
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + self.num_envs)
        self._ended[ids] = False
        return self.restart(ids, None if seed is None else [seed[i] for i in ids.tolist()]), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        obs, reward, terminated, truncated = self.advance(self.checked(actions))
        mode, stepped = self.metadata["autoreset_mode"], ~self._ended
        info: dict[str, Any] = {}
        for name, values in self.measures().items():
            info |= {name: values, f"_{name}": stepped}
        if mode is AutoresetMode.NEXT_STEP:
            if not stepped.all():
                obs = self.restart(np.flatnonzero(self._ended))
            reward, terminated, truncated = (x * stepped for x in (reward, terminated, truncated))
            self._ended = terminated | truncated
        elif mode is AutoresetMode.SAME_STEP and (ended := terminated | truncated).any():
            info |= {"final_obs": obs, "_final_obs": ended}
            obs = self.restart(np.flatnonzero(ended))
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return (self.picture(),) if self.render_mode else None
