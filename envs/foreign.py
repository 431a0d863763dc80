"""Any plain Gymnasium environment, as a batch with flat observations and actions."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..tracking.errors import UserError
from .batch import BatchEnv, Step
from .body import Array
from .spec import Goals, leaves

NUMBERS = (int, float, np.number, np.bool_)


def _ravel(obs: Any) -> Array:
    """Three times as quick as `np.ravel`, which shows in a cheap environment."""
    return np.asarray(obs).ravel()


class ForeignEnv(BatchEnv):
    """Steps its environments one after another. Delays and noise apply to them too."""

    envs: Sequence[Any] = ()

    def __init__(self, make: Callable[[], Any], size: int, **options: Any) -> None:
        # Many PyBullet environments load their models at each reset, by relative paths.
        self._folder = Path.cwd()
        self.envs = [make() for _ in range(size)]
        first = self.envs[0]
        if not isinstance(first, gymnasium.Env):
            raise UserError(f"env: expected one gymnasium.Env, but got {type(first).__name__}")
        space = first.observation_space
        # Blending or adding noise would turn a discrete observation into nonsense.
        analogue = all(
            isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.floating)
            for _, leaf in leaves(space)
        )
        dt = getattr(first.unwrapped, "dt", None)
        super().__init__(
            size,
            space,
            first.action_space,
            dt=float(dt) if isinstance(dt, int | float) else None,
            sensors={"obs": 0.0} if analogue else {},
            **options,
        )
        self._flatten = _ravel if isinstance(space, spaces.Box) else partial(spaces.flatten, space)
        self._action_space = first.action_space
        self._obs = np.zeros((size, self.observations.size), self.observations.dtype)
        self._infos: list[dict[str, Any]] = [{}] * size
        layout = self.actions
        self._rest = np.concatenate([np.clip(0.0, layout.low, layout.high), layout.first])
        self.goals = self._goals(first)
        if model := getattr(first.unwrapped, "fullpath", None):
            self.model_files = (Path(model).resolve(),)

    def _goals(self, env: gymnasium.Env[Any, Any]) -> Goals | None:
        """The layout of an environment that follows Gymnasium-Robotics' goal convention."""
        spans = {part.name: part.span for part in self.observations.parts}
        if not ({"achieved_goal", "desired_goal"} <= set(spans)):
            return None
        if not env.has_wrapper_attr("compute_reward"):
            return None
        reward = env.get_wrapper_attr("compute_reward")
        return Goals(
            spans["achieved_goal"],
            spans["desired_goal"],
            lambda achieved, desired, _: np.asarray(reward(achieved, desired, {})),
        )

    def _store(self, index: int, obs: Any) -> None:
        flat: Any = self._flatten(obs)
        if flat.size != self._obs.shape[1]:
            raise UserError(
                f"env: it gave an observation of {flat.size} values, but its observation_space "
                f"has {self.observations.size}"
            )
        self._obs[index] = flat

    def _begin(self, ids: Array, seeds: Sequence[int | None]) -> Array:
        self._obs = self._obs.copy()
        for index, seed in zip(ids, seeds, strict=True):
            with contextlib.chdir(self._folder):
                obs, self._infos[index] = self.envs[index].reset(seed=seed)
            self._store(index, obs)
        self.disturbances.begin_commands(ids, np.tile(self._rest, (len(ids), 1)))
        return self.disturbances.begin_sensing(ids, {"obs": self._obs}).get("obs", self._obs)

    def advance(self, action: Array, ids: Array | None = None) -> Step:
        action, self._obs = self.disturbances.command(action), self._obs.copy()
        reward = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        actions = self.actions.members(self._action_space, action)
        for i in range(self.num_envs) if ids is None else ids.tolist():
            result = self.envs[i].step(actions[i])
            obs, reward[i], terminated[i], truncated[i], self._infos[i] = result
            self._store(i, obs)
        return self.disturbances.sense({"obs": self._obs})["obs"], reward, terminated, truncated

    def measures(self) -> dict[str, Array]:
        keys = {"is_success": "success", "success": "success", "error": "error"}
        figures = {}
        for key, name in keys.items():
            values = [info.get(key) for info in self._infos]
            if any(isinstance(value, NUMBERS) for value in values):
                figures[name] = np.array([v if isinstance(v, NUMBERS) else np.nan for v in values])
        return figures

    def picture(self) -> Array:
        frame = self.envs[0].render()
        if frame is None:
            raise NotImplementedError("the environment's render() gave no picture")
        return np.asarray(frame)

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()
