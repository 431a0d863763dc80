"""The experiment file: its schema, presets and dotted overrides."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from ..algorithms.adaptive import AdaptiveSettings
from ..algorithms.learner import AlgorithmSettings
from ..algorithms.network import PolicySettings
from ..algorithms.registry import find_algorithm
from ..algorithms.robust import AdversarySettings
from ..envs.randomize import Variation
from ..envs.recipe import EnvRecipe
from ..hardware_actors.settings import RunLimits, is_file
from ..tracking.errors import UserError, unknown
from ..tracking.files import parse_yaml, read_yaml
from ..tracking.settings import Count, Fraction, Positive, Settings, Whole, parse
from ..tracking.wandb_log import WandbSettings
from .prior import PRIOR_PATHS, PriorSettings

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}

Overrides = Iterable[str] | Mapping[str, Any]
"""Dotted keys and their values, as `["stop.seconds=60"]` or `{"stop.seconds": 60}`."""


class EvalSettings(Settings):
    episodes: Count = 10
    """Greedy episodes in each evaluation."""
    every: Count | None = None
    """Steps between evaluations. By default, often enough to cost about a twentieth of the run."""
    seed: Whole = 1_000_000
    """The first episode's seed. Every evaluation of a run plays the same episodes."""
    randomize: dict[str, Variation] | None = None
    """The randomization to evaluate under. By default, the training's."""
    env_args: dict[str, Any] | None = None
    """The environment's arguments in evaluation. By default, the training's."""
    robot: bool = False
    """With `envs: 0`, evaluate on the robots. Otherwise their training episodes are the score."""
    video: bool = True
    """Record `video.mp4` of the best policy when training ends."""


class StopSettings(Settings):
    steps: Count | None = None
    """Environment steps. With no limit given, most learners stop at one million."""
    seconds: Positive | None = None
    """Seconds of training, over all sessions, not counting start-up."""
    score: float | None = None
    """An evaluation's mean return."""
    updates: Count | None = None
    """The learner's updates, which is the measure for one that learns offline."""

    def used(self, steps: int, seconds: float, updates: int) -> list[float]:
        """The share of each given budget that is used, the most repeatable first."""
        budgets = ((steps, self.steps), (updates, self.updates), (seconds, self.seconds))
        return [amount / limit for amount, limit in budgets if limit]


class CheckpointSettings(Settings):
    seconds: Annotated[float, Field(ge=0, le=60)] = 30
    """Seconds between checkpoints."""
    keep: Count = 3
    """How many checkpoints stay, besides the best."""


class Experiment(Settings):
    env: str
    """A Gymnasium id, `module:Id-v0` for an id that a module registers, or `module:factory`."""
    env_args: dict[str, Any] = {}
    """Keyword arguments for the environment."""
    directory: str = "."
    """Where your modules and model files are, relative to the experiment file."""
    algorithm: SerializeAsAny[AlgorithmSettings]
    """The learner and its settings."""
    policy: PolicySettings
    """The networks."""
    envs: Annotated[int, Field(ge=0, le=1_000_000)] = 64
    """Simulated environments, in total over all workers. With 0, only `robots` give data."""
    workers: Whole | Literal["auto"] = "auto"
    """Ray actors that step the environments. `auto` is one a core. With 0, Ray never starts."""
    threads: Count | Literal["auto"] = "auto"
    """The learner's CPU threads. `auto` is the cores that workers leave, from 1 to 4."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner computes. `auto` takes a GPU if there is one."""
    randomize: dict[str, Variation] = {}
    """Parameters that each environment draws anew at each reset."""
    adr: AdaptiveSettings | None = None
    """Automatic domain randomization: start at the nominal values, and widen up to `randomize`."""
    adversary: AdversarySettings | None = None
    """Train against a second policy that learns to disturb this one. Evaluation is without it."""
    prior: PriorSettings = Field(default_factory=PriorSettings)
    """What is known beforehand. Paths count from `directory`."""
    robots: list[str] = []
    """Robots that join in: robot files, names of running or served robots, or `emulated:MODEL`."""
    robot_share: Fraction = 0.25
    """The share of each off-policy batch that is robots' steps."""
    robot_lag: Count = 16
    """On-policy learners drop a robot's steps whose policy is more updates old than this."""
    robot_limits: RunLimits = Field(default_factory=RunLimits)
    """Limits for this run, which can only be tighter than each robot file's."""
    eval: EvalSettings = Field(default_factory=EvalSettings)
    """The fixed conditions on which checkpoints are ranked."""
    stop: StopSettings = Field(default_factory=StopSettings)
    """Training ends at whichever limit comes first."""
    checkpoints: CheckpointSettings = Field(default_factory=CheckpointSettings)
    """How often the whole state is saved."""
    seed: Whole = 0
    """Seeds the learner and every environment."""
    wandb: WandbSettings | None = None
    """Without this block the W&B run stays offline, in the run folder."""
    search: dict[str, Any] | None = None
    """Read by `rollyard sweep`, and ignored by `rollyard train`."""

    @field_validator("workers", "threads", mode="wrap")
    @classmethod
    def _count_or_auto(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value.lower() if isinstance(value, str) else value)
        except ValueError:
            raise ValueError(f"should be auto or a count (got {value!r})") from None

    @field_validator("env_args")
    @classmethod
    def _storable(cls, arguments: dict[str, Any]) -> Any:
        # Raises a ValueError for an object that `experiment.yaml` could not hold.
        return to_jsonable_python(arguments, inf_nan_mode="constants")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.envs:
            if not self.robots:
                raise ValueError("envs: 0 trains on robots alone, so `robots` has to name one")
            if self.eval.robot and self.stop.score is not None and not self.eval.every:
                raise ValueError("eval.every: stop.score needs this when robots evaluate")
            self.workers = 0
        elif self.eval.robot:
            raise ValueError("eval.robot: this needs `envs: 0`. Use `rollyard eval RUN --robot`")
        if self.workers != "auto" and self.workers > self.envs:
            raise ValueError(f"workers: {self.workers} is more than envs ({self.envs})")
        if self.robots and self.envs and self.workers == 0:
            raise ValueError(
                "workers: robots run as Ray actors, so this cannot be 0 beside them. "
                "With `envs: 0` the robots train alone"
            )
        if self.algorithm.offline:
            self.stop.steps = None
        if self.stop.model_dump() == StopSettings().model_dump():
            self.stop = StopSettings(**self.algorithm.default_stop)
        return self

    @property
    def learner_envs(self) -> int:
        """How many environments answer the learner's requests: `Setup.envs`."""
        return self.envs or len(self.robots)

    @property
    def scored_on(self) -> Literal["simulator", "robot", "robot training episodes"]:
        if self.envs:
            return "simulator"
        return "robot" if self.eval.robot else "robot training episodes"

    def recipe(self, evaluation: bool = False) -> EnvRecipe:
        keys = self.pinned_evaluation() if evaluation else self.to_dict()
        recipe = EnvRecipe(self.env, keys["env_args"], keys["randomize"], Path(self.directory))
        return recipe.portable()

    def pinned_evaluation(self) -> dict[str, Any]:
        """The `eval` block, with what it would take from the training's keys written out."""
        data = self.to_dict()
        inherited = {
            key: data[key] for key in ("randomize", "env_args") if data["eval"][key] is None
        }
        return {**data["eval"], **inherited}

    def to_dict(self) -> dict[str, Any]:
        """Every key, as plain data that loads back to the same experiment."""
        data = self.model_dump(mode="json")
        for section in (data["randomize"], data["eval"]["randomize"] or {}):
            for key, rule in section.items():
                section[key] = {name: value for name, value in rule.items() if value}
        return data


Source = str | Path | Mapping[str, Any] | Experiment
"""A preset's name, a file, or what such a file would hold."""


def load_experiment(source: Source, overrides: Overrides = ()) -> Experiment:
    """Read and check an experiment. Raises `UserError`, naming the key, for any mistake."""
    data = read_experiment(source, overrides)
    for key in data:
        if key not in Experiment.model_fields:
            raise unknown("key", str(key), Experiment.model_fields)
    section = data.get("algorithm")
    if not isinstance(section, dict) or not isinstance(section.get("name"), str):
        raise UserError("algorithm.name: this is required, as in `algorithm: {name: ppo}`")
    name, schema = find_algorithm(section["name"], Path(data["directory"]))
    data["algorithm"] = parse(schema, section | {"name": name}, "algorithm")
    experiment = parse(Experiment, _merged({"policy": {}, **schema.experiment_defaults}, data))
    for key in ("base", "expert"):
        named = getattr(experiment.prior, key)
        if isinstance(named, str) and not Path(data["directory"], named).exists():
            # Written out, so that a stored run keeps its controller if the preset changes.
            block = named.lower() in PRESETS and read_experiment(named.lower())["algorithm"]
            setattr(experiment.prior, key, block or named)
    return experiment


def read_experiment(source: Source, overrides: Overrides = ()) -> dict[str, Any]:
    """The keys that the user gave, unchecked and without defaults."""
    data, base = _read(source)
    if isinstance(data.get("algorithm"), str):
        data["algorithm"] = {"name": data["algorithm"]}
    changes = parse_overrides(overrides)
    if "algorithm" in changes and isinstance(changes["algorithm"], str):
        changes = {"algorithm": {"name": changes.pop("algorithm")}, **changes}
    for key, value in changes.items():
        _assign(data, key, value)
    # A path typed on the command line is relative to where it was typed.
    if "robots" in data:
        data["robots"] = _robots(data["robots"], Path.cwd() if "robots" in changes else base)
    base = Path.cwd() if "directory" in changes else base
    directory = (base / Path(str(data.get("directory") or ".")).expanduser()).resolve()
    for key in PRIOR_PATHS & changes.keys():
        _assign(data, key, _as_typed(changes[key], directory))
    return data | {"directory": str(directory)}


def _as_typed(value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_as_typed(item, directory) for item in value]
    here = isinstance(value, str | Path) and Path(value).exists()
    return os.path.relpath(value, directory) if here else value


def _robots(entries: Any, base: Path) -> Any:
    entries = [entries] if isinstance(entries, str) else entries or []
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        return entries
    return [str(base / Path(entry).expanduser()) if is_file(entry) else entry for entry in entries]


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return copy.deepcopy(dict(overrides))
    changes: dict[str, Any] = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise UserError(f"'{text}' should have the form KEY=VALUE, as in stop.seconds=60")
        if key in changes:
            raise UserError(f"repeated key '{key}'")
        changes[key] = parse_yaml(value, key)
    return changes


def _read(source: Source) -> tuple[dict[str, Any], Path]:
    """The experiment's keys, and the folder to which its paths are relative."""
    if isinstance(source, Experiment):
        return source.to_dict(), Path.cwd()
    if isinstance(source, Mapping):
        return copy.deepcopy(dict(source)), Path.cwd()
    path = Path(source).expanduser()
    if not path.is_file() and str(source).lower() in PRESETS:
        return read_yaml(PRESETS[str(source).lower()]), Path.cwd()
    if path.exists():
        return read_yaml(path), path.resolve().parent
    neighbours = [str(other) for other in path.parent.glob("*.y*ml")]
    raise unknown("file or preset", str(source), [*PRESETS, *neighbours])


def _assign(data: Any, key: str, value: Any) -> None:
    """Set a dotted key, in which a number picks from a list. `null` brings back the default."""
    # The keys of a search space hold dots themselves.
    names: list[Any] = key.split(".", 2 if key.startswith("search.space.") else -1)
    for depth, name in enumerate(names):
        if isinstance(data, list) and name in map(str, range(len(data))):
            name = int(name)
        elif not isinstance(data, dict):
            raise UserError(f"{key}: {'.'.join(names[:depth])} has no part called '{name}'")
        if depth < len(names) - 1:
            inner = data[name] if isinstance(data, list) else data.get(name)
            # Copied, because a YAML alias can make two keys share one block.
            data[name] = {} if inner is None else copy.copy(inner)
            data = data[name]
        elif value is None and isinstance(data, dict) and "env_args" not in names[:-1]:
            data.pop(name, None)
        else:
            data[name] = value


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**defaults, **given}
    for key, default in defaults.items():
        if isinstance(default, dict) and isinstance(merged[key] or {}, dict):
            merged[key] = _merged(default, merged[key] or {})
    return merged
