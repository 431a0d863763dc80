"""Offering a batched environment to Gymnasium's `make` and `make_vec`."""

from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from .batch import BatchEnv
from .body import Array

BATCHED: dict[str, str] = {}
"""The factory of each id that `register` was given."""


def register(env_id: str, factory: str) -> None:
    """`factory` is `module:function`. It takes `num_envs` and returns a `BatchEnv`."""
    BATCHED[env_id] = factory
    single = partial(SingleEnv, factory)
    single.metadata = SingleEnv.metadata  # type: ignore[attr-defined]
    gymnasium.register(env_id, entry_point=single, vector_entry_point=factory)


class SingleEnv(gymnasium.Env[Array, Array]):
    """A batch of one, as a plain environment."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, factory: str, render_mode: str | None = None, **options: Any) -> None:
        batch: Any = load_env_creator(factory)(num_envs=1, **options)
        self.batch: BatchEnv = batch
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.render_mode, self.dt = render_mode, batch.dt
        self.metadata = self.metadata | {"render_fps": batch.metadata["render_fps"]}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self.batch.reset(seed=seed)[0][0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated = self.batch.advance(self.batch.checked([action]))
        info = {name: values[0].item() for name, values in self.batch.measures().items()}
        return obs[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self.batch.picture() if self.render_mode else None

    def close(self) -> None:
        self.batch.close()
