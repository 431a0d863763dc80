"""The keys of the tabular agents. Most defaults are those of Hester's TEXPLORE package."""

from math import prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ...envs.small.grid import Grid
from ...envs.spec import EnvSpec
from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, NonNegative, Whole
from ..learner import AlgorithmSettings, LearnerClass, Setup
from .policy import Cells

MAX_VALUES = 50_000_000


class TabularSettings(AlgorithmSettings):
    experiment_defaults = {"envs": 1, "workers": 0}
    default_stop = {"steps": 10_000}
    prior_data = "optional"
    structural = {"agents", "grid", "one_hot"}
    search_space = {"epsilon": {"loguniform": [0.01, 0.5]}}
    keeps_envs = False
    robot_steps = "any"

    agents: Literal["single", "per_joint"] = "single"
    """One agent for all combinations of the action's parts, or one agent for each part."""
    grid: Grid | None = None
    """The cells that are the states. By default, those that the task offers."""
    one_hot: bool = False
    """The observation is a `Discrete` space, so it needs no grid."""
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Discount."""
    epsilon: Fraction = 0.1
    """How often each agent acts at random."""
    anneal: bool = False
    """Lower `epsilon` linearly to zero over the run's budget."""
    steps: Count = 1
    """Steps of each environment between two changes of the policy."""

    @model_validator(mode="after")
    def _one_kind_of_state(self) -> Self:
        if self.grid and self.one_hot:
            raise ValueError("give grid or one_hot, not both")
        return self

    def first_value(self) -> float:
        return 0.0

    def parts_of(self, env: EnvSpec) -> list[tuple[int, ...]]:
        choices = env.actions.choices
        return [choices] if self.agents == "single" else [(count,) for count in choices]

    def cells_of(self, env: EnvSpec) -> Cells:
        size, grid = env.observations.size, self.grid or env.offered(Grid)
        if self.one_hot:
            self.require(len(env.observations.parts) == 1, "one Discrete space for `one_hot`")
            return Cells(
                np.arange(size, dtype=float)[:, None], np.full(1, 0.5), np.array([size]), True
            )
        self.require(
            bool(grid), "`algorithm.grid`, `algorithm.one_hot` or a task that offers a Grid"
        )
        assert grid
        if len(grid.cells) != size:
            raise UserError(f"algorithm.grid: should have {size} entries in each list")
        if not 1 < prod(grid.cells) <= MAX_VALUES:
            raise UserError(f"algorithm.grid.cells: should give from 2 to {MAX_VALUES:,} states")
        counts = np.array(grid.cells)
        scale, cut = counts / np.subtract(grid.high, grid.low), counts > 1
        return Cells(np.diag(scale)[:, cut], (-scale * grid.low)[cut], counts[cut], False)

    def check(self, setup: Setup) -> None:
        self.require(not setup.env.actions.continuous, "discrete actions")
        states = int(self.cells_of(setup.env).counts.prod())
        if (values := states * sum(map(prod, self.parts_of(setup.env)))) > MAX_VALUES:
            raise UserError(
                f"algorithm.grid: the table would hold {values:,} values, and the limit is "
                f"{MAX_VALUES:,}. Use fewer cells, or algorithm.agents=per_joint"
            )


class DifferenceSettings(TabularSettings):
    search_space = TabularSettings.search_space | {"lr": {"loguniform": [0.03, 1.0]}}

    lr: Annotated[float, Field(gt=0, le=1)] = 0.3
    """Step size."""
    initial_value: float = 0.0
    """Of every action. A high one makes the agent try them all."""

    def first_value(self) -> float:
        return self.initial_value


class QLearningSettings(DifferenceSettings):
    """One-step Q-learning (Watkins, 1989)."""

    def learner(self) -> LearnerClass:
        from .agents import QLearning

        return QLearning


class SarsaSettings(DifferenceSettings):
    """One-step SARSA (Rummery and Niranjan, 1994)."""

    def learner(self) -> LearnerClass:
        from .agents import Sarsa

        return Sarsa


class RmaxSettings(TabularSettings):
    """R-max (Brafman and Tennenholtz, 2002), with value iteration."""

    structural = TabularSettings.structural | {"known", "max_reward", "gamma"}

    epsilon: Fraction = 0.0
    """How often each agent acts at random."""
    known: Count = 5
    """Visits after which a state and action's outcomes count as known."""
    max_reward: float = 1.0
    """No step's reward is higher."""

    def first_value(self) -> float:
        return max(self.max_reward / (1 - self.gamma), self.max_reward)

    def learner(self) -> LearnerClass:
        from .agents import Rmax

        return Rmax


class PlanningSettings(TabularSettings):
    structural = TabularSettings.structural | {"continuous", "relative"}

    continuous: bool = False
    """Learn M5 model trees on the observation itself, and plan on them with UCT."""
    trees: Count = 5
    """Trees for each of the model's outputs."""
    relative: bool = True
    """The trees predict the state's change, not the next state."""
    refit: NonNegative = 0.05
    """The trees are grown anew when the steps have grown by this share."""
    rollouts: Count = 10
    """UCT's rollouts after each step."""
    depth: Count = 20
    """The most steps in a rollout."""
    exploration: NonNegative = 2.0
    """The weight of UCT's bonus, in units of the rewards' range over 1 - gamma."""
    trace: Fraction = 0.0
    """UCT's λ: the weight of a rollout's return. Above 0, values include its exploring moves."""

    def learner(self) -> LearnerClass:
        from .texplore import TreeAgent

        return TreeAgent


class TexploreSettings(PlanningSettings):
    """TEXPLORE (Hester and Stone, 2013): UCT on random forests of C4.5 or M5 trees."""


class DynaSettings(DifferenceSettings, PlanningSettings):
    """Dyna (Sutton, 1990): Q-learning with replays, or with `continuous`, UCT on M5 trees."""

    structural = PlanningSettings.structural
    search_space = TabularSettings.search_space

    trees: Count = 1
    """Trees for each of the model's outputs."""
    replays: Whole = 1000
    """Without `continuous`: earlier steps that are backed up again after each new one."""

    @model_validator(mode="after")
    def _no_idle_keys(self) -> Self:
        planning = PlanningSettings.model_fields.keys() - TabularSettings.model_fields.keys()
        for key in sorted({"lr", "replays"} if self.continuous else planning):
            if getattr(self, key) != DynaSettings.model_fields[key].default:
                raise ValueError(f"{key} needs continuous: {str(not self.continuous).lower()}")
        return self

    def learner(self) -> LearnerClass:
        from .agents import QLearning

        return super().learner() if self.continuous else QLearning


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "qlearning": QLearningSettings,
    "sarsa": SarsaSettings,
    "dyna": DynaSettings,
    "rmax": RmaxSettings,
    "texplore": TexploreSettings,
}
POLICIES = {"table": "policy:TablePolicy"}
