"""The `prior` section, and fetching the policies and data that it names."""

from contextlib import closing
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any

from pydantic import model_validator

from ..algorithms.controller import ControllerSettings
from ..algorithms.experts import Advised, Random
from ..algorithms.learner import Request, Setup
from ..algorithms.privileged import with_width
from ..algorithms.registry import ALGORITHMS, find_algorithm
from ..algorithms.rollout import Rollout
from ..algorithms.stored import StoredPolicy
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..envs.recording import load_recording
from ..envs.spec import EnvSpec
from ..tracking.errors import UserError
from ..tracking.settings import Fraction, Positive, Settings, Whole, parse

DEMONSTRATION_BATCH = 64
PRIOR_PATHS = {f"prior.{key}" for key in ("start", "base", "encoder", "expert", "data")}
PolicySource = str | dict[str, Any]
"""A run folder, or a controller's name, preset or `algorithm` block."""


class PriorSettings(Settings):
    start: str | None = None
    """A run whose best policy the learner starts from, with its critics if they fit."""
    base: PolicySource | None = None
    """A run, or a controller's preset or block, whose actions the learner corrects."""
    scale: Positive = 0.3
    """The largest correction to `base`, as a share of half the action's range."""
    encoder: str | None = None
    """A run whose encoder turns observations into the features that the learner sees."""
    data: list[str] = []
    """Recordings, Minari datasets, or runs whose robots' recordings are meant."""
    expert: PolicySource | None = None
    """A run or a controller that gives demonstrations, or that `dagger` asks."""
    episodes: Whole = 20
    """How many demonstrations `expert` gives in the simulator."""
    randomness: Fraction = 0.0
    """The share of the demonstrations' steps that are random, for wider coverage."""

    @model_validator(mode="before")
    @classmethod
    def _one_path_is_a_list(cls, data: Any) -> Any:
        single = isinstance(data, dict) and isinstance(data.get("data"), str)
        return data | {"data": [data["data"]]} if single else data


def controller_in(source: PolicySource, directory: Path, key: str) -> ControllerSettings | None:
    """The controller that a source names. None if it names a run."""
    if isinstance(source, str):
        if source.lower() not in ALGORITHMS or (directory / source).exists():
            return None
        source = {"name": source}
    if not isinstance(source.get("name"), str):
        raise UserError(f"{key}.name: this is required")
    name, schema = find_algorithm(source["name"], directory)
    if not issubclass(schema, ControllerSettings):
        raise UserError(f"{key}: {name} has to be trained first, so name its run folder")
    return parse(schema, source | {"name": name}, key)


def recorded(paths: list[str], directory: Path, env: EnvSpec) -> list[Fragment]:
    episodes: list[Fragment] = []
    for name in paths:
        path = directory / Path(name).expanduser()
        is_run = (path / "experiment.yaml").exists()
        files = sorted(path.glob("robots/*.jsonl")) if is_run else [path]
        recordings = list(map(load_recording, files))
        for dt in {recording.about.get("dt") for recording in recordings}:
            if dt and env.dt and not isclose(dt, env.dt, rel_tol=1e-3):
                raise UserError(
                    f"prior.data: {path} has a step of {dt:g} s, and this task one of {env.dt:g} s"
                )
        found = [episode for recording in recordings for episode in recording.episodes]
        if not found:
            raise UserError(f"prior.data: {path} holds no recorded steps")
        wanted = (env.observations.size, env.actions.size)
        for episode in found:
            if (sizes := (episode.obs.shape[2], episode.action.shape[2])) != wanted:
                raise UserError(
                    f"prior.data: {path} was recorded for another task, with {sizes[0]} observed "
                    f"values and {sizes[1]} actions. This one has {wanted[0]} and {wanted[1]}."
                )
        episodes += found
    return episodes


def demonstrations(
    expert: StoredPolicy, recipe: EnvRecipe, episodes: int, randomness: float, setup: Setup
) -> list[Fragment]:
    """The same seed gives the same ones, so a resumed run finds them again."""
    policy = Advised(Random(*expert.layouts), expert, 1 - randomness)
    size, shown = min(episodes, DEMONSTRATION_BATCH), []
    with closing(recipe.make(size)) as env:
        rollout = Rollout(env, (setup.seed, 0, 0, 1))
        for done in range(0, episodes, size):
            fragment = with_width(rollout.run(Request(policy)), env.observations.size)
            fragment.valid[:, episodes - done :] = False
            shown.append(replace(fragment, episodes={}))
    return shown
