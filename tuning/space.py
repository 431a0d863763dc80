"""A conditional search space, and the experiment that each of its points stands for."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..algorithms.learner import Setup
from ..algorithms.registry import find_algorithm
from ..cluster.assembly import check_learner
from ..cluster.experiment import Experiment, load_experiment
from ..cluster.session import inspect
from ..envs.spec import EnvSpec
from ..tracking.errors import UserError, unknown
from ..tracking.settings import parse
from .settings import Dimension

FIXED = ("env", "eval", "search", "wandb", "directory")
ATTEMPTS = 20

Point = dict[str, float]
"""A number for each variable in use. For a choice, that is the option's index."""


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    """`uniform`, `loguniform`, `int` or `choice`."""
    low: float
    high: float

    @property
    def whole(self) -> bool:
        return self.kind in ("int", "choice")

    def draw(self, rng: np.random.Generator) -> float:
        if self.whole:
            return int(rng.integers(int(self.low), int(self.high) + 1))
        if self.kind == "uniform":
            return float(rng.uniform(self.low, self.high))
        return float(self.low * (self.high / self.low) ** rng.random())


Picker = Callable[[Variable], float]


class Space:
    def __init__(
        self, given: dict[str, Any], dimensions: Mapping[str, Dimension], address: str | None = None
    ) -> None:
        """`given` holds the keys that the user wrote. A cluster at `address` may serve robots."""
        self._given = {key: value for key, value in given.items() if key != "search"}
        self.base, self._address = load_experiment(self._given), address
        self.spec, self.files = self._inspect(self.base)
        self.dimensions = dict(dimensions) or self._default_dimensions()
        for position, (key, dimension) in enumerate(self.dimensions.items()):
            if key.split(".")[0] in FIXED:
                raise UserError(
                    f"search.space.{key}: a search cannot change {key.split('.')[0]}, because all "
                    "trials are ranked and logged under the same conditions"
                )
            earlier = list(self.dimensions)[:position]
            for other in dimension.when.keys() - earlier:
                raise unknown(f"earlier key in search.space.{key}.when", other, earlier)

    def _inspect(self, experiment: Experiment) -> tuple[EnvSpec, list[Path]]:
        return inspect(experiment, self._address if experiment.robots else None)

    def _default_dimensions(self) -> dict[str, Dimension]:
        own = self.base.algorithm.search_space
        if not own:
            raise UserError(f"search.space: {self.base.algorithm.name} has no space of its own")
        return {f"algorithm.{key}": parse(Dimension, rule) for key, rule in own.items()}

    def walk(self, pick: Picker) -> tuple[Point, dict[str, Any]]:
        """Ask `pick` for each variable in use. Return the point and the overrides it means."""
        point: Point = {}
        overrides: dict[str, Any] = {}

        def ask(name: str, kind: str, low: float, high: float) -> Any:
            point[name] = pick(Variable(name, kind, low, high))
            return point[name]

        for key, rule in self.dimensions.items():
            if not all(_matches(overrides.get(k), wanted) for k, wanted in rule.when.items()):
                continue
            if rule.layers and rule.width:
                # Widths are ordered, so that a sampler can learn that neighbours are alike.
                widths, depth = sorted(rule.width), ask(f"{key}.layers", "int", *rule.layers)
                picks = [ask(f"{key}.{layer}", "int", 0, len(widths) - 1) for layer in range(depth)]
                overrides[key] = [widths[index] for index in picks]
            elif rule.choice:
                overrides[key] = rule.choice[ask(key, "choice", 0, len(rule.choice) - 1)]
            else:
                kind = next(
                    kind for kind in ("uniform", "loguniform", "int") if getattr(rule, kind)
                )
                overrides[key] = ask(key, kind, *getattr(rule, kind))
        return point, overrides

    def variables(self, point: Point) -> list[Variable]:
        used: list[Variable] = []

        def note(variable: Variable) -> float:
            used.append(variable)
            return point[variable.name]

        self.walk(note)
        return used

    def grid(self, start: Point | None = None) -> Iterator[Point]:
        """Every point that agrees with `start`."""
        fixed, open_variables = start or {}, []

        def pick(variable: Variable) -> float:
            if not variable.whole:
                raise UserError(f"search.space.{variable.name}: a grid needs choice, int or layers")
            if variable.name not in fixed:
                open_variables.append(variable)
            return fixed.get(variable.name, variable.low)

        point, _ = self.walk(pick)
        if not open_variables:
            yield point
            return
        first = open_variables[0]
        for value in range(int(first.low), int(first.high) + 1):
            yield from self.grid(fixed | {first.name: value})

    def experiment(self, overrides: Mapping[str, Any], seed: int) -> Experiment:
        """What a trial with these values trains."""
        data, base = copy.deepcopy(self._given), self.base
        name = overrides.get("algorithm.name", base.algorithm.name)
        if find_algorithm(str(name), Path(base.directory))[0] != base.algorithm.name:
            # Keys such as `batch` mean different things to different learners.
            data["algorithm"] = {}
        data |= {"eval": base.pinned_evaluation(), "seed": seed}
        # Trials run side by side on a core each, unless the user says otherwise.
        for key, single in (("workers", int(bool(base.robots))), ("threads", 1)):
            if str(data.get(key, "auto")).lower() == "auto":
                data[key] = single
        # An index needs the list to be there, also when the user left it at its default.
        for section, layers in (
            ("policy", base.policy),
            ("policy.critic", base.policy.for_critic()),
        ):
            if any(key.startswith(f"{section}.hidden.") for key in overrides):
                overrides = {f"{section}.hidden": layers.hidden, **overrides}
        return load_experiment(data, overrides)

    def prove(self, overrides: Mapping[str, Any]) -> Experiment:
        """Raise `UserError` unless a trial can run with these values."""
        experiment = self.experiment(overrides, 0)
        # Making an environment is the slow part, and most searches leave it alone.
        if any(key.startswith(("env_args", "randomize", "robots")) for key in overrides):
            self._inspect(experiment)
        else:
            check_learner(experiment, Setup(self.spec, experiment.learner_envs, experiment.policy))
        return experiment

    def stored(self) -> dict[str, Any]:
        """The keys for the sweep's `experiment.yaml`, from which the same trials follow."""
        if any(key in self.dimensions for key in ("algorithm", "algorithm.name")):
            # Each learner brings defaults of its own, which the first one's must not hide.
            return self._given
        unset = {key: "auto" for key in ("workers", "threads") if key not in self._given}
        data: dict[str, Any] = self.base.to_dict() | unset
        # A critic's missing keys follow each trial's actor, so they have to stay missing.
        data["policy"]["critic"] = (self._given.get("policy") or {}).get("critic")
        return data

    def check(self) -> list[Experiment]:
        """Try every bound and option. Refuse one with which no trial can run."""
        rng, valid = np.random.default_rng(0), []
        proven: set[tuple[str, float]] = set()
        for key, rule in self.dimensions.items():
            name = f"{key}.layers" if rule.layers else key
            bounds = rule.uniform or rule.loguniform or rule.int or rule.layers
            values: list[Any] = [*(bounds or range(len(rule.choice or ())))]
            if rule.uniform or rule.loguniform:
                # Whole bounds would hide that the key takes no fractions.
                values.append(rng.uniform(*values))
            for value in values:
                if (name, value) not in proven:
                    point, experiment = self._example(name, value, rng)
                    proven |= set(point.items())
                    valid.append(experiment)
        return valid

    def _example(
        self, name: str, value: float, rng: np.random.Generator
    ) -> tuple[Point, Experiment]:
        """Whether a value works can depend on the others, so it gets several chances."""
        draws = (self.walk(lambda v: value if v.name == name else v.draw(rng)) for _ in range(2000))
        cause = f"the `when` of {name} never holds"
        for point, overrides in islice((draw for draw in draws if name in draw[0]), ATTEMPTS):
            try:
                return point, self.prove(overrides)
            except UserError as error:
                cause = str(error)
        raise UserError(f"search.space: {cause}")


def _matches(value: Any, wanted: Any) -> bool:
    options = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
    return str(value).lower() in (str(option).lower() for option in options)
