"""From the name in an experiment file to a batch of environments."""

import contextlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from ..tracking.errors import UserError, unknown
from .batch import BatchEnv
from .foreign import ForeignEnv
from .native import silenced
from .registry import BATCHED

TWINS = {
    name: f"rollyard/{name.rpartition(':')[2]}"
    for name in (
        "Swimmer-v5",
        "Hopper-v5",
        "HalfCheetah-v5",
        "pybullet_envs_gymnasium:AntBulletEnv-v0",
    )
}
"""Gymnasium ids whose batched twin is used instead, unless the experiment passes `env_args`."""


def _search_in(directory: Path) -> None:
    for folder in (Path.cwd(), directory):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


def import_user_module(name: str, directory: Path, key: str) -> Any:
    """Import a module from `directory`, the current folder or the installed packages."""
    _search_in(directory)
    try:
        return importlib.import_module(name)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(f"{key}: cannot import '{name}' (looked in {directory}): {error}") from None


def import_user_object(path: str, directory: Path, key: str) -> Any:
    """The object that `module:name` stands for."""
    module_name, _, name = path.partition(":")
    module = import_user_module(module_name, directory, key)
    if not hasattr(module, name):
        public = (f"{module_name}:{n}" for n, v in vars(module).items() if callable(v))
        raise unknown(key, path, public)
    return getattr(module, name)


@dataclass(frozen=True)
class EnvRecipe:
    """All that a process needs to make an environment.

    `name` is a Gymnasium id, `module:Id-v0` for an id that a module registers, or
    `module:factory`. A factory returns one `gymnasium.Env` or, if it takes `num_envs`, a
    `BatchEnv`.
    """

    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    randomize: Mapping[str, Any] = field(default_factory=dict)
    directory: Path = Path()
    """Where the user's modules and model files are."""
    registration: Any = None

    def portable(self) -> "EnvRecipe":
        """This recipe with its registration, for an id that only this process has registered."""
        registration = BATCHED.get(self.name) or gymnasium.registry.get(self.name)
        return replace(self, registration=registration)

    def register(self) -> None:
        """Make the id of a portable recipe known in this process."""
        if isinstance(self.registration, str):
            BATCHED.setdefault(self.name, self.registration)
        elif self.registration:
            gymnasium.registry.setdefault(self.name, self.registration)

    def files(self) -> list[Path]:
        """The user's module, once `make` has imported it, and any file named in `args`."""
        module = sys.modules.get(self.name.rpartition(":")[0])
        names = (getattr(module, "__file__", None), *self.args.values())
        paths = (self.directory / name for name in names if isinstance(name, str))
        return [path.resolve() for path in paths if os.path.isfile(path)]  # noqa: PTH113

    def make(self, size: int, render: bool = False) -> BatchEnv:
        directory = self.directory.resolve()
        if not directory.is_dir():
            if ":" in self.name and self.name not in TWINS:
                raise UserError(f"directory: {directory} does not exist. Pass directory=FOLDER.")
            # A registered environment still works where its run has been copied to.
            directory = Path.cwd()
        factory, batched = self._factory(directory, render)
        try:
            with contextlib.chdir(directory):
                if batched:
                    return self._batch(factory, size)
                return ForeignEnv(partial(factory, **self.args), size, randomize=self.randomize)
        except UserError:
            raise
        except Exception as error:
            place, given = traceback.extract_tb(error.__traceback__)[-1], dict(self.args)
            raise UserError(
                f"env: cannot make {self.name}{f' with env_args {given}' if given else ''}: "
                f"{type(error).__name__}: {error} (at {place.filename}, line {place.lineno})"
            ) from error

    def _batch(self, factory: Callable[..., Any], size: int) -> BatchEnv:
        randomize = {"randomize": self.randomize} if self.randomize else {}
        env = factory(num_envs=size, **self.args, **randomize)
        if not isinstance(env, BatchEnv):
            raise UserError(
                f"env: {self.name} takes num_envs, so it should return a TaskEnv, not a "
                f"{type(env).__name__}. Otherwise drop num_envs and return one gymnasium.Env."
            )
        return env

    def _factory(self, directory: Path, render: bool) -> tuple[Callable[..., Any], bool]:
        """The function that makes the environment, and whether it makes a whole batch."""
        module, _, name = (self.name if self.args else TWINS.get(self.name, self.name)).rpartition(
            ":"
        )
        if module and name.isidentifier():
            factory = import_user_object(self.name, directory, "env")
            accepted = inspect.signature(factory).parameters
            if render and "render_mode" in accepted:
                factory = partial(factory, render_mode="rgb_array")
            return factory, "num_envs" in accepted
        if module:
            with silenced():
                import_user_module(module, directory, "env")
        found = BATCHED.get(name) or self.registration or gymnasium.registry.get(name)
        if found is None:
            raise unknown("env", name, gymnasium.registry)
        if isinstance(found, str):
            return load_env_creator(found), True
        drawing: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
        return partial(gymnasium.make, found, disable_env_checker=True, **drawing), False
