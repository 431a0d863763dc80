"""The keys of the learners that build on prior knowledge."""

from typing import ClassVar, Literal

from ...tracking.settings import Count, Fraction, NonNegative, Positive, Whole
from ..controller import ControllerSettings
from ..experts import Random
from ..learner import AlgorithmSettings, LearnerClass, PriorData, Setup
from ..off_policy.settings import DdpgSettings, SacSettings
from ..stored import StoredPolicy


class RandomSettings(ControllerSettings):
    """Uniformly random actions: a floor for scores, and a source of data as `prior.expert`."""

    def controller(self, setup: Setup) -> StoredPolicy:
        return Random(setup.env.observations, setup.env.actions)


class CloningSettings(AlgorithmSettings):
    """Behaviour cloning of `prior.data` or of the demonstrations of `prior.expert`."""

    experiment_defaults = {"envs": 1, "workers": 0}
    default_stop = {"updates": 40}
    offline = True
    search_space = {"lr": {"loguniform": [1e-4, 1e-2]}, "batch": {"choice": [64, 256, 1024]}}
    structural = {"squash"}
    keeps_envs = False
    prior_data: ClassVar[PriorData] = "required"
    takes_start = True

    lr: Positive = 3e-3
    """Adam's step size. It falls linearly to zero over the run's budget."""
    batch: Count = 256
    """Steps in each gradient step."""
    gradient_steps: Count = 100
    """In each update."""
    squash: Literal["clip", "tanh"] = "clip"
    """To go on from this run, PPO, TRPO and DQN need `clip`, and SAC, TD3 and DDPG `tanh`."""

    def learner(self) -> LearnerClass:
        from .cloning import Cloning

        return Cloning


class DaggerSettings(CloningSettings):
    """Cloning on the learner's own rollouts, labelled by `prior.expert` (Ross et al., 2011)."""

    experiment_defaults = {"envs": 32}
    default_stop = {"steps": 100_000}
    offline = False
    robot_steps = "recent"
    prior_data = "optional"
    asks_expert = True

    collect: Count = 2048
    """Steps between updates, over all environments."""
    takeover_decay: Fraction = 0.5
    """The expert takes every step at first. Each update multiplies that share by this."""

    def learner(self) -> LearnerClass:
        from .cloning import Dagger

        return Dagger


class RlpdSettings(SacSettings):
    """SAC with half of each batch from prior data, and many critics (Ball et al., 2023)."""

    experiment_defaults = SacSettings.experiment_defaults | {
        "policy": SacSettings.experiment_defaults["policy"] | {"critic": {"layer_norm": True}}
    }
    prior_data = "required"

    prior_share: Fraction = 0.5
    """The share of each batch that is drawn from prior data."""
    critics: Count = 10
    """Size of the critic ensemble."""
    update_ratio: Positive = 4.0
    """Critic updates per environment step. The paper has 20."""
    policy_delay: Count = 4
    """Critic updates for each update of the actor."""


class DdpgfdSettings(DdpgSettings):
    """DDPG with demonstrations in its prioritized replay (Vecerik et al., 2017)."""

    prior_data = "required"

    prior_share: Fraction | None = None
    """The share of each batch that is drawn from prior data. By default, priorities decide."""
    prioritized: bool = True
    """Replay transitions in proportion to their priority."""
    prior_priority: NonNegative = 1.0
    """With `prioritized`: added to the squared error of prior data."""
    slope_priority: NonNegative = 1.0
    """The weight in a priority of the value's squared slope in the action."""
    n_step: Count = 5
    """Rewards summed before the target takes over."""
    one_step_share: Fraction = 0.5
    """The share of targets that sum one reward and not `n_step`."""
    weight_decay: NonNegative = 1e-4
    """On the actor and the critic."""

    def learner(self) -> LearnerClass:
        from .ddpgfd import Ddpgfd

        return Ddpgfd


class CqlSettings(SacSettings):
    """Conservative Q-learning, offline on prior data (Kumar et al., 2020)."""

    experiment_defaults = SacSettings.experiment_defaults | {"envs": 1, "workers": 0}
    default_stop = {"updates": 100}
    offline = True
    search_space = SacSettings.search_space | {"conservatism": {"loguniform": [0.1, 10]}}
    robot_steps = None
    prior_data = "required"
    privileged_critic = False

    prior_share: Fraction = 1.0
    """There is no other data, so this has no effect."""
    warmup: Whole = 0
    """No steps are taken, so this has no effect."""
    conservatism: NonNegative = 1.0
    """The weight of the penalty on the values of actions outside the data."""
    samples: Count = 2
    """Actions that estimate the penalty at each step: this many random, and as many own ones."""
    gradient_steps: Count = 100
    """In each update."""

    def learner(self) -> LearnerClass:
        from .cql import Cql

        return Cql


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "random": RandomSettings,
    "bc": CloningSettings,
    "dagger": DaggerSettings,
    "rlpd": RlpdSettings,
    "ddpgfd": DdpgfdSettings,
    "cql": CqlSettings,
}
POLICIES: dict[str, str] = {}
