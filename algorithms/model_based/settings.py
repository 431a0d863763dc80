"""The keys of this family's algorithms."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...envs.small.cost import SaturatingCost, StateCost, features
from ...envs.spec import EnvSpec
from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, NonNegative, Positive, Settings, Whole
from ..learner import AlgorithmSettings, LearnerClass, Setup
from .sampling import Planner

MAX_OBSERVATIONS = 32


class CostSettings(Settings):
    target: list[float | None]
    """The wanted observation, with `null` for each value that does not matter."""
    widths: Annotated[list[Positive], Field(min_length=1)] = [0.25, 1.0]
    """The distances at which the cost's parts saturate."""
    angles: list[Whole] = []
    """The positions of angles in the observation. Their distances are chords of the unit circle."""

    def build(self, size: int) -> SaturatingCost:
        if len(self.target) != size or set(self.target) == {None}:
            raise UserError(f"algorithm.cost.target: should have {size} entries, not all null")
        if max(self.angles, default=0) >= size:
            raise UserError(f"algorithm.cost.angles: should be positions below {size}")
        angles = tuple(sorted(set(self.angles)))
        wanted = features(np.array(self.target, float), angles)
        counts = ~np.isnan(wanted)
        return SaturatingCost(
            angles=angles,
            point=tuple(map(tuple, np.eye(len(wanted))[counts].tolist())),
            target=tuple(wanted[counts].tolist()),
            widths=tuple(self.widths),
        )


class ModelSettings(AlgorithmSettings):
    experiment_defaults = {"envs": 1, "eval": {"every": 1}}
    default_stop = {"updates": 10}
    prior_data = "optional"
    keeps_envs = False
    robot_steps = "any"

    cost: CostSettings | None = None
    """A saturating cost, in place of the one that the task offers."""
    effort: NonNegative = 0.0
    """Times the mean squared action, added to the cost. It keeps spare joints from drifting."""
    random_episodes: Count = 1
    """Episodes of random actions at the start, counting those of `prior`."""
    hold: Count = 1
    """Steps for which each random action is held."""
    inducing: Annotated[int, Field(ge=2, le=2000)] = 300
    """With more steps than this, the Gaussian process is sparse, on this many points."""

    def cost_on(self, env: EnvSpec) -> StateCost:
        if self.cost:
            return self.cost.build(env.observations.size)
        cost = env.offered(StateCost)  # type: ignore[type-abstract]
        self.require(bool(cost), "`algorithm.cost`, or a task whose `offers` hold a StateCost")
        assert cost
        return cost

    def check(self, setup: Setup) -> None:
        actions, size = setup.env.actions, setup.env.observations.size
        self.require(not actions.choices and all(actions.bounded), "bounded, continuous actions")
        self.require(size <= MAX_OBSERVATIONS, f"at most {MAX_OBSERVATIONS} observed values")
        self.cost_on(setup.env)


class PilcoSettings(ModelSettings):
    """Policy search through a Gaussian-process model (Deisenroth and Rasmussen, 2011)."""

    structural = {"bases", "past", "cost"}
    search_space = {"lr": {"loguniform": [0.005, 0.1]}, "clip": {"loguniform": [1, 10]}}

    method: Literal["particles", "moments"] = "particles"
    """How uncertainty is carried through time: samples and Adam, or one Gaussian and L-BFGS."""
    bases: Whole = 30
    """Radial basis functions in the policy. With 0 it is affine."""
    past: Whole = 0
    """Earlier actions that the model and the policy see, for a robot that responds late."""
    noise: Fraction = 0.0
    """Added to actions in training, so that the model can tell their effect from the state's."""
    widen: Annotated[list[Positive], Field(min_length=1)] = [1.0]
    """The search mixes a saturating cost at these multiples of its widths, to be led from afar."""
    horizon: Count | None = None
    """Steps to predict. By default, those of the longest episode."""
    start_spread: NonNegative = 0.0
    """The deviation of noise that is added to the observed start states."""
    iterations: Count = 300
    """Of each candidate's search after an episode, and again of the best one's."""
    restarts: Whole = 2
    """New random policies that compete with the present one after each episode."""
    particles: Count = 16
    """In each gradient. The best candidate gets twice as many."""
    lr: Positive = 0.03
    """Adam's first step size, which falls during each search."""
    clip: Positive = 2.0
    """The most that one particle's gradient counts, in medians."""

    def learner(self) -> LearnerClass:
        from .pilco import Pilco

        return Pilco


class MpcSettings(ModelSettings):
    """Model-predictive control on a learned model, by the cross-entropy method."""

    structural = {"model", "past", "hidden", "members", "cost"}
    search_space = {"planner.spread": {"uniform": [0.2, 1.0]}}

    model: Literal["gp", "network"] = "gp"
    """A Gaussian process, or an ensemble of networks."""
    past: Whole = 0
    """Earlier observations and actions that the model sees, for delays and hidden state."""
    planner: Planner = Field(default_factory=Planner)
    """The search for each action."""
    hidden: list[Count] = [64, 64]
    """Each network's layers."""
    members: Count = 3
    """Networks in the ensemble. A plan's cost is the mean of theirs."""
    fit_steps: Count = 500
    """The networks' gradient steps after each episode."""
    lr: Positive = 3e-3
    """The networks' step size."""

    def learner(self) -> LearnerClass:
        from .mpc import Mpc

        return Mpc


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {"pilco": PilcoSettings, "mpc": MpcSettings}
POLICIES = {"rbf": "rbf:RbfPolicy", "mpc": "mpc_policy:MpcPolicy"}
