"""The keys of the on-policy learners."""

from typing import Literal

from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, NonNegative, Positive
from ..learner import AlgorithmSettings, LearnerClass, Setup


class OnPolicySettings(AlgorithmSettings):
    structural = {"std_mode"}
    keeps_envs = False
    search_space = {
        "lr": {"loguniform": [3e-5, 1e-2]},
        "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]},
        "gae_lambda": {"uniform": [0.8, 1.0]},
        "std": {"loguniform": [0.2, 1.0]},
    }
    robot_steps = "recent"
    takes_start = privileged_critic = True

    lr: Positive = 3e-4
    """Adam's step size."""
    anneal: bool = False
    """Lower the step size linearly to zero over `stop.steps`, or else over `stop.seconds`."""
    gamma: Fraction = 0.99
    """Discount factor."""
    gae_lambda: Fraction = 0.95
    """How far advantages look ahead."""
    batch: Count = 4096
    """Steps per update, over all environments. Rounded up to a multiple of `envs`."""
    minibatch: Count = 512
    """Steps per gradient step."""
    epochs: Count = 5
    """Passes over each batch."""
    std: Positive = 0.6
    """Deviation of continuous actions, whose range counts as -1 to 1."""
    std_mode: Literal["learned", "constant", "uniform", "normal"] = "learned"
    """Learn the deviation from `std` on, keep it, or draw one around it for each episode."""
    std_spread: Fraction = 0.5
    """Half-width (uniform) or deviation (normal) of those draws, as a share of `std`."""
    overlap: bool = True
    """Sample the next batch during the update, and correct for its one update of lag."""

    def check(self, setup: Setup) -> None:
        if self.minibatch > self.batch:
            raise UserError(
                f"algorithm.minibatch: {self.minibatch} is more than algorithm.batch ({self.batch})"
            )


class PpoSettings(OnPolicySettings):
    """Proximal policy optimization (Schulman et al., 2017)."""

    search_space = OnPolicySettings.search_space | {"epochs": {"int": [2, 10]}}

    clip: Positive = 0.2
    """How far the probability ratio may move from 1."""
    entropy: NonNegative = 0.0
    """Weight of the entropy bonus."""
    value_weight: NonNegative = 0.5
    """Weight of the critic's squared error. Its targets are standardized."""
    max_grad_norm: Positive = 1.0
    """Gradients are scaled down to this norm."""
    sequence: Count = 16
    """With `policy.memory`: the steps that a gradient flows back through."""

    def learner(self) -> LearnerClass:
        from .ppo import Ppo

        return Ppo


class TrpoSettings(OnPolicySettings):
    """Trust region policy optimization (Schulman et al., 2015)."""

    search_space = OnPolicySettings.search_space | {"max_kl": {"loguniform": [0.003, 0.1]}}

    lr: Positive = 1e-3
    """Adam's step size for the critic."""
    max_kl: Positive = 0.01
    """The largest mean KL divergence of one update."""
    cg_iterations: Count = 10
    """Conjugate-gradient iterations."""
    cg_damping: NonNegative = 0.1
    """Added to the diagonal of the Fisher matrix."""
    fisher_share: Fraction = 0.25
    """The share of the batch from which the Fisher matrix is estimated."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        self.require(setup.policy.memory == "none", "policy.memory: none (ppo and dqn take memory)")

    def learner(self) -> LearnerClass:
        from .trpo import Trpo

        return Trpo
