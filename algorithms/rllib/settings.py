"""The keys of RLlib's learners, with RLlib's names and defaults.

They are declared here because importing RLlib takes seconds. A test compares them with RLlib's.
"""

from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from ...tracking.errors import UserError, unknown
from ...tracking.settings import Count, Fraction, NonNegative, Positive, Settings, Whole
from ..learner import AlgorithmSettings, LearnerClass, Setup
from .refused import REFUSED

BUFFERS = ("PrioritizedEpisodeReplayBuffer", "EpisodeReplayBuffer")


def _either(forms: str) -> WrapValidator:
    """One message for a value that has none of several forms, where pydantic gives one each."""

    def validate(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            value = check(value)
        except ValueError:
            raise ValueError(f"should be {forms} (got {value!r})") from None
        if isinstance(value, list) and (
            value[0][0] or any(a[0] >= b[0] for a, b in pairwise(value))
        ):
            raise ValueError("a schedule's steps should start at 0 and rise")
        return value

    return WrapValidator(validate)


Schedule = Annotated[list[tuple[Whole, NonNegative]], Field(min_length=2)]
Rate = Annotated[Positive | Schedule, _either("above 0, or two or more [step, value] pairs")]
Weight = Annotated[NonNegative | Schedule, _either("0 or more, or two or more [step, value] pairs")]


class RllibSettings(AlgorithmSettings):
    experiment_defaults = {"policy": {"hidden": [256, 256]}}
    search_space = {"gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]}}

    config_class: ClassVar[str]
    """The name of RLlib's `AlgorithmConfig` for these settings."""
    additions: ClassVar[set[str]] = {"name", "full_bootstrap"}
    """The keys that are not RLlib's."""
    refused: ClassVar[dict[str, str]] = REFUSED

    gamma: Fraction = 0.99
    """Discount factor."""
    grad_clip: Positive | None = None
    """The limit on gradients."""
    grad_clip_by: Literal["value", "norm", "global_norm"] = "global_norm"
    """What that limit applies to."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_idle_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key in cls.refused and key not in cls.model_fields:
                raise UserError(f"algorithm.{key}: has no effect here: {cls.refused[key]}")
        return data

    def check(self, setup: Setup) -> None:
        policy, actions = setup.policy, setup.env.actions
        images = any(part.image for part in setup.env.observations.parts)
        self.require(not images, "observations without images (ppo, sac and dqn take them)")
        mixed = bool(actions.continuous and actions.choices)
        self.require(not mixed, "actions that are all continuous or all discrete (ppo takes both)")
        self.require(bool(policy.hidden), "at least one layer in policy.hidden")
        self.require(policy.memory == "none", "policy.memory: none (policy.history works)")
        self.require(not policy.layer_norm, "policy.layer_norm: false")
        self.require(not policy.skip, "policy.skip: false")
        self.require(policy.critic is None, "no policy.critic: its critics use the actor's layers")


class TrajectorySettings(RllibSettings):
    """What PPO, IMPALA and APPO share."""

    search_space = RllibSettings.search_space | {
        "lr": {"loguniform": [3e-5, 5e-3]},
        "entropy_coeff": {"loguniform": [1e-4, 0.1]},
    }
    structural = {"free_log_std", "vf_share_layers"}
    keeps_envs = False
    robot_steps = "recent"

    lr: Rate = 5e-4
    """Adam's step size, or a schedule of `[step, value]` pairs."""
    train_batch_size_per_learner: Count = 500
    """Steps per update, over all environments."""
    minibatch_size: Count | None = None
    """Steps per gradient step. By default, the whole batch."""
    num_epochs: Count = 1
    """Passes over each batch."""
    vf_loss_coeff: NonNegative = 0.5
    """Weight of the critic's loss."""
    entropy_coeff: Weight = 0.01
    """Weight of the entropy bonus, or a schedule."""
    vf_share_layers: bool = False
    """Let the actor and the critic share their hidden layers."""
    free_log_std: bool = False
    """Learn deviations that do not depend on the observation."""
    log_std_clip_param: Positive = 20.0
    """The limit on the size of log deviations."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        discrete = bool(setup.env.actions.choices)
        self.require(not (discrete and self.free_log_std), "continuous actions for free_log_std")
        if (self.minibatch_size or 0) > self.train_batch_size_per_learner:
            raise UserError(
                f"algorithm.minibatch_size: {self.minibatch_size} is more than "
                f"algorithm.train_batch_size_per_learner ({self.train_batch_size_per_learner})"
            )


class RllibPpoSettings(TrajectorySettings):
    """RLlib's proximal policy optimization."""

    config_class = "PPOConfig"

    lr: Rate = 5e-5
    """Adam's step size, or a schedule of `[step, value]` pairs."""
    train_batch_size_per_learner: Count = 4000
    """Steps per update, over all environments. Rounded up to a multiple of `envs`."""
    minibatch_size: Count | None = 128
    """Steps per gradient step."""
    num_epochs: Count = 30
    """Passes over each batch."""
    shuffle_batch_per_epoch: bool = True
    """Shuffle the steps before each pass."""
    vf_loss_coeff: NonNegative = 1.0
    """Weight of the critic's loss."""
    entropy_coeff: Weight = 0.0
    """Weight of the entropy bonus, or a schedule."""
    lambda_: Fraction = 1.0
    """How far advantages look ahead."""
    use_critic: bool = True
    """Train the critic."""
    clip_param: Positive = 0.3
    """How far the probability ratio may move from 1."""
    vf_clip_param: Positive = 10.0
    """The limit on each step's squared value error. Raise it where returns are large."""
    use_kl_loss: bool = True
    """Penalize the KL divergence from the policy before the update."""
    kl_coeff: NonNegative = 0.2
    """That penalty's weight at the start."""
    kl_target: Positive = 0.01
    """The divergence towards which the weight adapts."""

    def learner(self) -> LearnerClass:
        from .ppo import Ppo

        return Ppo


class RllibImpalaSettings(TrajectorySettings):
    """RLlib's IMPALA: an actor-critic with V-trace (Espeholt et al., 2018)."""

    config_class = "IMPALAConfig"
    experiment_defaults = RllibSettings.experiment_defaults | {"envs": 10}
    refused = REFUSED | {
        "shuffle_batch_per_epoch": "V-trace needs the steps in order",
        "lambda_": "V-trace makes the advantages",
        "use_critic": "V-trace needs the critic",
    }

    rollout_fragment_length: Count = 50
    """Consecutive steps over which V-trace runs. Environments are sampled in multiples of it."""
    grad_clip: Positive | None = 40.0
    """The limit on gradients."""
    vf_share_layers: bool = True
    """Let the actor and the critic share their hidden layers."""
    vtrace_clip_rho_threshold: Positive = 1.0
    """The limit on importance weights in value targets."""
    vtrace_clip_pg_rho_threshold: Positive = 1.0
    """The limit on importance weights in the policy gradient."""
    full_bootstrap: bool = False
    """Our addition: count the whole value after a time limit or a fragment's end. RLlib drops most
    of it, so its critic sees little further than `rollout_fragment_length`."""

    @property
    def uses_per_batch(self) -> int:
        return 1

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if (self.minibatch_size or 0) % self.rollout_fragment_length:
            raise UserError(
                f"algorithm.minibatch_size: {self.minibatch_size} is not a multiple of "
                f"algorithm.rollout_fragment_length ({self.rollout_fragment_length})"
            )

    def learner(self) -> LearnerClass:
        from .impala import Impala

        return Impala


class RllibAppoSettings(RllibImpalaSettings):
    """RLlib's APPO: IMPALA with PPO's clipping and a target network (Luo et al., 2020)."""

    config_class = "APPOConfig"

    vf_share_layers: bool = False
    """Let the actor and the critic share their hidden layers."""
    clip_param: Positive = 0.4
    """How far the probability ratio may move from 1."""
    use_kl_loss: bool = False
    """Penalize the KL divergence from the target network."""
    kl_coeff: NonNegative = 1.0
    """That penalty's weight at the start."""
    kl_target: Positive = 0.01
    """The divergence towards which the weight adapts."""
    circular_buffer_iterations_per_batch: Count = 2
    """Updates on each batch."""
    circular_buffer_num_batches: Count = 8
    """With the next key, it sets the target network's period. No batch waits in a buffer."""
    target_network_update_freq: Whole = 2
    """The target network moves after this many times `circular_buffer_num_batches` batches."""
    tau: Fraction = 1.0
    """How far it then moves towards the trained one."""

    @property
    def uses_per_batch(self) -> int:
        return self.circular_buffer_iterations_per_batch


class BufferSettings(Settings):
    type: str = BUFFERS[0]
    """Prioritized, or `EpisodeReplayBuffer` for uniform sampling."""
    capacity: Count = 1_000_000
    """Steps that the buffer holds."""
    alpha: Fraction = 0.6
    """How strongly errors count in priorities."""
    beta: Fraction = 0.4
    """Exponent of the importance weights."""

    @field_validator("type")
    @classmethod
    def _known(cls, value: str) -> str:
        if value not in BUFFERS:
            raise unknown("algorithm.replay_buffer_config.type", value, BUFFERS)
        return value


class RllibSacSettings(RllibSettings):
    """RLlib's soft actor-critic, for continuous actions or one discrete action."""

    robot_steps = "any"
    config_class = "SACConfig"
    experiment_defaults = RllibSettings.experiment_defaults | {"envs": 1, "workers": 1}
    search_space = RllibSettings.search_space | {
        "actor_lr": {"loguniform": [3e-5, 5e-3]},
        "critic_lr": {"loguniform": [1e-4, 5e-3]},
        "tau": {"loguniform": [0.003, 0.1]},
    }
    structural = {"twin_q", "fusionnet_hiddens", "fusionnet_activation", "replay_buffer_config"}
    refused = REFUSED | {
        "lr": "set `actor_lr`, `critic_lr` and `alpha_lr`",
        **dict.fromkeys(
            ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
            "each update is one gradient step, so set `training_intensity`",
        ),
    }

    actor_lr: Rate = 3e-5
    """The actor's step size, or a schedule of `[step, value]` pairs."""
    critic_lr: Rate = 3e-4
    """The critics' step size, or a schedule."""
    alpha_lr: Rate = 3e-4
    """The temperature's step size, or a schedule."""
    train_batch_size_per_learner: Count = 256
    """Transitions per update."""
    rollout_fragment_length: Annotated[Count | Literal["auto"], _either("auto or a count")] = "auto"
    """Steps of each environment between new policies. `auto` is `n_step`."""
    training_intensity: Positive | None = None
    """Transitions replayed per step sampled. By default, one update for each new policy."""
    num_steps_sampled_before_learning_starts: Whole = 1500
    """Steps of random actions before the first update."""
    replay_buffer_config: BufferSettings = Field(default_factory=BufferSettings)
    """The replay buffer."""
    n_step: Count = 1
    """Rewards summed before the target takes over."""
    tau: Fraction = 0.005
    """How far the target networks move towards the trained ones."""
    target_network_update_freq: Whole = 0
    """Steps sampled between those moves. At 0 they move at every update."""
    twin_q: bool = True
    """Train two critics and take their minimum."""
    initial_alpha: Positive = 1.0
    """The entropy's weight at the start."""
    target_entropy: Annotated[float | Literal["auto"], _either("auto or a number")] = "auto"
    """The entropy to keep. `auto` is minus the number of action dimensions."""
    fusionnet_hiddens: list[Count] = [256, 256]
    """The critics' layers that join the encoded observation and continuous action."""
    fusionnet_activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The function after each of those layers."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        actions = setup.env.actions
        self.require(len(actions.choices) <= 1, "continuous actions or one discrete action")
        self.require(bool(actions.bounded.all()), "finite bounds on every action")
        self.require(self.twin_q or not actions.choices, "twin_q: true for a discrete action")
        if self.replay_buffer_config.capacity < 2 * setup.envs:
            raise UserError(
                "algorithm.replay_buffer_config.capacity: "
                f"should be at least twice envs ({setup.envs})"
            )

    def learner(self) -> LearnerClass:
        from .sac import Sac

        return Sac
