"""The keys of the off-policy learners."""

from typing import ClassVar, Literal

import numpy as np
import psutil

from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, NonNegative, Positive, Whole
from ..learner import AlgorithmSettings, LearnerClass, PriorData, RobotSteps, Setup


class OffPolicySettings(AlgorithmSettings):
    # The update costs far more than sampling, so one worker is enough.
    experiment_defaults = {
        "envs": 4,
        "workers": 1,
        "policy": {"hidden": [128, 128], "activation": "relu"},
    }
    structural = {"buffer", "prioritized"}
    search_space = {
        "lr": {"loguniform": [1e-4, 5e-3]},
        "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
        "tau": {"loguniform": [0.003, 0.1]},
        "n_step": {"int": [1, 5]},
    }
    robot_steps: ClassVar[RobotSteps] = "any"
    prior_data: ClassVar[PriorData] = "optional"
    takes_start = True

    lr: Positive = 1e-3
    """Adam's step size."""
    gamma: Fraction = 0.99
    """Discount factor."""
    tau: Fraction = 0.01
    """How far the target networks move towards the trained ones at each update."""
    batch: Count = 256
    """Transitions per update."""
    buffer: Count = 1_000_000
    """Steps that the replay buffer holds."""
    warmup: Whole = 1000
    """Steps of random actions before the first update. With `prior.start`, of that policy."""
    collect: Count = 128
    """Steps between new policies, over all environments. Rounded up to a multiple of `envs`."""
    update_ratio: Positive = 1.0
    """Updates per environment step."""
    n_step: Count = 1
    """Rewards summed before the target takes over."""
    prioritized: bool = False
    """Replay transitions in proportion to their last error (Schaul et al., 2016)."""
    priority_exponent: Fraction = 0.6
    """How strongly errors count. 0 is uniform."""
    priority_correction: Fraction = 0.4
    """Exponent of the importance weights at the start. It rises to 1 over the run's budget."""
    hindsight: Fraction = 0.0
    """The share of transitions whose goal becomes one reached later in the episode (HER)."""
    one_step_share: Fraction = 0.0
    """The share of targets that sum one reward and not `n_step`."""
    prior_share: Fraction | None = 0.25
    """The share of each batch that is drawn from prior data. With `null`, priorities decide."""
    prior_priority: NonNegative = 0.0
    """With `prioritized`: added to the squared error of prior data."""

    def check(self, setup: Setup) -> None:
        if self.hindsight and setup.env.goals is None:
            raise UserError(
                "algorithm.hindsight: the environment has no goals. It needs observations named "
                "achieved_goal and desired_goal, and a compute_reward method."
            )
        if self.hindsight and (setup.policy.history > 1 or setup.policy.memory != "none"):
            raise UserError("algorithm.hindsight: cannot relabel a policy's history or memory")
        layout, memory = setup.env.observations, psutil.virtual_memory().total
        # Two observations and the history for each step. A checkpoint copies them once.
        values = 2 * np.dtype(layout.dtype).itemsize + 4 * (setup.policy.history - 1)
        if 2 * (size := self.buffer * layout.size * values) > memory:
            raise UserError(
                f"algorithm.buffer: {self.buffer:,} steps would take {size / 2**30:.0f} GiB, "
                "twice that while saving. This machine has room for "
                f"{self.buffer * memory // (2 * size):,}."
            )
        if self.buffer < 2 * setup.envs:
            raise UserError(f"algorithm.buffer: should be at least twice envs ({setup.envs})")


class ActorCriticSettings(OffPolicySettings):
    structural = OffPolicySettings.structural | {"critics", "average"}
    privileged_critic = True

    critics: Count = 2
    """Size of the critic ensemble. `policy.critic.layer_norm` steadies it."""
    target_critics: Count = 2
    """Targets take the minimum of this many critics, drawn at random if there are more."""
    policy_delay: Count = 1
    """Critic updates for each update of the actor."""
    average: Whole = 0
    """Evaluate and export the mean of the actor's weights over about this many updates."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        actions = setup.env.actions
        self.require(not actions.choices, "continuous actions (ppo and dqn take discrete ones)")
        self.require(bool(actions.bounded.all()), "finite bounds on every action")
        self.require(setup.policy.memory == "none", "policy.memory: none (policy.history works)")


class SacSettings(ActorCriticSettings):
    """Soft actor-critic with a tuned temperature (Haarnoja et al., 2018)."""

    temperature: Positive = 0.1
    """The entropy's weight at the start."""
    target_entropy: float = -1.0
    """The entropy to keep, for each action dimension."""

    def learner(self) -> LearnerClass:
        from .sac import Sac

        return Sac


class Td3Settings(ActorCriticSettings):
    """Twin delayed DDPG (Fujimoto et al., 2018)."""

    structural = ActorCriticSettings.structural | {"noise"}

    policy_delay: Count = 2
    """Critic updates for each update of the actor."""
    target_noise: NonNegative = 0.2
    """Deviation of the noise on target actions. It is clipped at 2.5 deviations."""
    noise: Literal["gaussian", "ou", "uniform", "parameter"] = "gaussian"
    """Exploration: on the action (`ou` is Ornstein-Uhlenbeck), or on the weights per episode."""
    noise_scale: NonNegative = 0.1
    """The deviation that the noise causes in actions, whose range counts as -1 to 1."""
    ou_theta: Fraction = 0.15
    """The share of Ornstein-Uhlenbeck noise that decays at each step."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        images = any(part.image for part in setup.env.observations.parts)
        self.require(not (images and self.noise == "parameter"), "action noise with images")

    def learner(self) -> LearnerClass:
        from .td3 import Td3

        return Td3


class DdpgSettings(Td3Settings):
    """Deep deterministic policy gradient (Lillicrap et al., 2016)."""

    critics: Count = 1
    """Size of the critic ensemble."""
    policy_delay: Count = 1
    """Critic updates for each update of the actor."""
    target_noise: NonNegative = 0.0
    """Deviation of the noise on target actions."""


class DqnSettings(OffPolicySettings):
    """Deep Q-learning (Mnih et al., 2015)."""

    structural = OffPolicySettings.structural | {"dueling"}

    update_ratio: Positive = 0.25
    """Updates per environment step."""
    double: bool = True
    """Let the trained network pick the action that the target network values."""
    dueling: bool = False
    """Split the output into a state value and advantages."""
    epsilon: Fraction = 0.05
    """The share of random actions in the end."""
    epsilon_steps: Count = 10_000
    """Steps over which that share falls from 1."""
    sequence: Count = 16
    """With `policy.memory`: the length of the replayed sequences."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        actions = setup.env.actions
        self.require(actions.size == len(actions.choices) == 1, "one discrete action")
        self.require(self.n_step == 1 or setup.policy.memory == "none", "n_step: 1 with memory")

    def learner(self) -> LearnerClass:
        from .dqn import Dqn

        return Dqn
