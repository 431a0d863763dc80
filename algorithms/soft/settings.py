"""The keys of the soft arms' controllers."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from ...envs.soft.offers import ShapeControl, TipControl
from ...tracking.errors import UserError
from ...tracking.settings import Count, NonNegative, Positive, Settings, Whole
from ..controller import ControllerSettings
from ..learner import AlgorithmSettings, LearnerClass, PriorData, Setup
from ..stored import StoredPolicy

FEWEST_SAMPLES = 16


class ServoSettings(Settings):
    bending_gain: NonNegative = 2.0
    """Integral gain across the arm, in 1/s. With all gains at 0 the loop is open."""
    stretch_gain: NonNegative = 10.0
    """Integral gain along the arm, in 1/s."""
    damping: NonNegative = 0.8
    """Derivative gain across the arm, times the arm's first frequency."""
    valve_gain: NonNegative = 1.0
    """Gain on the gap between a command and its measurement, which shortens the actuators' lag."""
    smoothing: Positive = 0.02
    """Seconds over which the error is smoothed for the derivative."""
    approach: Positive = 0.25
    """Time constant of the approach to a goal that jumps, in seconds."""
    centring: NonNegative = 1.0
    """How fast commands return to mid-range where that does not move the tip, in 1/s."""


class EstimatorSettings(Settings):
    estimator: Literal["kalman", "optimization", "none"] = "kalman"
    """What corrects the Jacobian online: an adaptive Kalman filter, or the least change."""
    memory: Positive = 1.0
    """Seconds over which `optimization` takes in a motion, and `kalman` adapts its noise."""
    drift: NonNegative = 0.05
    """The least process noise of `kalman`: the share by which a gain wanders in a second."""


class RegressorSettings(Settings):
    regressor: Literal["mlp", "distal", "elm", "neighbours", "mixture"] = "mlp"
    """`mlp` has the layers `policy.hidden`, and `distal` trains it through a forward model."""
    iterations: Count = 300
    """Of L-BFGS, for `mlp` and `distal`."""
    decay: NonNegative = 0.3
    """The penalty on squared weights, for `mlp`, `distal` and `elm`."""
    features: Count = 100
    """Random hidden units of `elm`, the extreme learning machine."""
    neighbours: Count = 40
    """How many samples `neighbours` averages."""
    components: Count = 6
    """Gaussians in `mixture`."""


class BabblingSettings(AlgorithmSettings):
    experiment_defaults = {
        "envs": 8,
        "workers": 0,
        "policy": {"hidden": [32], "activation": "tanh"},
    }
    search_space = {
        "servo.bending_gain": {"loguniform": [0.5, 8]},
        "servo.damping": {"uniform": [0, 2]},
    }
    keeps_envs = False
    default_stop = {"updates": 1000}

    servo: ServoSettings = Field(default_factory=ServoSettings)
    """The feedback on the tip."""
    samples: Whole = 400
    """Resting poses to learn from. Rounded up to a multiple of `envs`."""
    sample_seconds: Positive = 1.0
    """Time to move to a pose and measure it."""
    spread: Annotated[float, Field(ge=0.01, le=0.5)] = 0.5
    """How far babbled commands lie from mid-range, as a share of the range."""

    def check(self, setup: Setup) -> None:
        control = setup.env.need(TipControl, self.name)
        self.require(not setup.env.actions.choices, "continuous actions (env_args.discrete: false)")
        if self.samples < FEWEST_SAMPLES and (self.samples or not isinstance(self, ModelStart)):
            raise UserError(f"algorithm.samples: should be at least {FEWEST_SAMPLES}")
        if self.samples and self.sample_seconds > control.seconds:
            raise UserError(f"algorithm.sample_seconds: an episode lasts {control.seconds:g} s")
        if isinstance(self, RegressorSettings) and self.regressor in ("mlp", "distal"):
            policy = setup.policy
            self.require(policy.activation in ("tanh", "relu"), "policy.activation: tanh or relu")
            plain = not (policy.layer_norm or policy.skip) and policy.memory == "none"
            self.require(plain and policy.history == 1, "a plain network: only `policy.hidden`")


class ModelStart(BabblingSettings, ControllerSettings, EstimatorSettings):
    """Without samples it is a controller that starts from the arm's design."""

    prior_data: ClassVar[PriorData] = "unused"

    samples: Whole = 0
    """Resting poses to learn from first. With 0 it starts from the constant-curvature model."""

    @property
    def offline(self) -> bool:  # type: ignore[override]
        return not self.samples

    def online(self) -> EstimatorSettings:
        return EstimatorSettings(**self.model_dump(include=set(EstimatorSettings.model_fields)))

    def require_no_samples(self) -> None:
        self.require(not self.samples, "a run of its own to collect its samples: name that run")


class JacobianSettings(ModelStart):
    """Online estimation of the Jacobian (Yip and Camarillo, 2014; Li et al., 2017)."""

    spread: Annotated[float, Field(ge=0.01, le=0.5)] = 0.25
    """How far a probe moves one command, as a share of the range."""

    def controller(self, setup: Setup) -> StoredPolicy:
        from .jacobian import ArcModel, JacobianPolicy

        self.require_no_samples()
        env, control = setup.env, setup.env.need(TipControl, self.name)
        spaces, start = (env.observations, env.actions), ArcModel(control).at_home()
        return JacobianPolicy(spaces, control, self.servo, self.online(), start)

    def learner(self) -> LearnerClass:
        if not self.samples:
            return ControllerSettings.learner(self)
        from .learners import Probing

        return Probing


class CurvatureSettings(ModelStart, RegressorSettings):
    """The constant-curvature model, corrected from samples and online."""

    regressor: Literal["mlp", "elm", "neighbours", "mixture"] = "elm"
    """What learns the model's error from `samples`."""

    def controller(self, setup: Setup) -> StoredPolicy:
        from .jacobian import CurvaturePolicy

        self.require_no_samples()
        env, control = setup.env, setup.env.need(TipControl, self.name)
        spaces, gain = (env.observations, env.actions), np.eye(control.dims)
        return CurvaturePolicy(spaces, control, self.servo, self.online(), gain, None)

    def learner(self) -> LearnerClass:
        if not self.samples:
            return ControllerSettings.learner(self)
        from .learners import Correcting

        return Correcting


class InverseSettings(BabblingSettings, RegressorSettings):
    """An inverse model, learned from babbling."""

    mapping: Literal["statics", "kinematics"] = "statics"
    """From a tip to commands, or from a motion of the tip to a change of commands."""
    babbling: Literal["motor", "goal"] = "motor"
    """Random commands, or attempts at goals with the inverse learned so far."""
    redundancy: Literal["none", "cost", "weighting", "bias"] = "none"
    """Which inverse: the samples' mean, the least effort, efficient samples, or tied segments."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.mapping == "kinematics":
            self.require(self.regressor != "distal", "mapping: statics for regressor: distal")
            self.require(self.babbling == "motor", "mapping: statics for babbling: goal")
            reason = "mapping: statics for this redundancy (kinematics has servo.centring)"
            self.require(self.redundancy in ("none", "bias"), reason)

    def learner(self) -> LearnerClass:
        from .learners import Inverse

        return Inverse


class LocalSettings(BabblingSettings):
    """Local models of the Jacobian, from babbling and from the latest motions."""

    method: Literal["gp", "lwr"] = "gp"
    """Local Gaussian processes, or locally weighted regression."""
    regions: Count = 24
    """How many regions k-means divides the commands into."""
    region_samples: Count = 60
    """Babbled motions in each region's model."""
    width: Positive = 1.0
    """The kernel's length scale, in ranges of a command."""
    memory: Positive = 2.0
    """Seconds over which a recent motion loses its weight."""

    def learner(self) -> LearnerClass:
        from .learners import Local

        return Local


class StrainSettings(ControllerSettings):
    experiment_defaults = ControllerSettings.experiment_defaults | {"eval": {"episodes": 1}}

    def check(self, setup: Setup) -> None:
        setup.env.need(ShapeControl, self.name)


class StrainPdSettings(StrainSettings):
    """PD on every strain, with the load and gravity compensated."""

    search_space = {"kp": {"loguniform": [1, 30]}, "kd": {"loguniform": [1, 30]}}

    kp: NonNegative = 4.5
    """Proportional gain, as a multiple of each strain's own stiffness."""
    kd: NonNegative = 5.5
    """Derivative gain, as a multiple of the same, in seconds."""

    def controller(self, setup: Setup) -> StoredPolicy:
        from .strain import StrainPd

        env = setup.env
        control = env.need(ShapeControl, self.name)
        return StrainPd((env.observations, env.actions), control, self.kp, self.kd)


class BacksteppingSettings(StrainSettings):
    """Backstepping on two time scales, on the arm's Cosserat model."""

    search_space = {"kp": {"loguniform": [2, 50]}, "kq": {"loguniform": [0.5, 10]}}

    kp: Positive = 10.0
    """Weight of the strain error. `kp / kq` is the squared frequency of the ringing."""
    kq: Positive = 2.0
    """Weight of the rate error."""
    slow_share: Annotated[float, Field(ge=0, le=1)] = 0.4
    """The share of the pieces, from the tip, that form the slow block."""
    slow_period: Count = 10
    """Steps between updates of the slow block."""

    def controller(self, setup: Setup) -> StoredPolicy:
        from .strain import Backstepping

        env = setup.env
        control = env.need(ShapeControl, self.name)
        spaces, slow = (
            (env.observations, env.actions),
            round(self.slow_share * control.arm.piece_count),
        )
        return Backstepping(spaces, control, self.kp, self.kq, slow, self.slow_period)


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "jacobian": JacobianSettings,
    "curvature": CurvatureSettings,
    "inverse": InverseSettings,
    "local": LocalSettings,
    "strain_pd": StrainPdSettings,
    "backstepping": BacksteppingSettings,
}
POLICIES = {
    "soft.jacobian": "jacobian:JacobianPolicy",
    "soft.curvature": "jacobian:CurvaturePolicy",
    "soft.statics": "inverse:StaticsPolicy",
    "soft.kinematics": "inverse:KinematicsPolicy",
    "soft.local": "local:LocalPolicy",
    "soft.babbler": "babbling:Babbler",
    "soft.strain_pd": "strain:StrainPd",
    "soft.backstepping": "strain:Backstepping",
}
