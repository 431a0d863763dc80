"""The keys of the learners of latent states."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from ...envs.spec import ObservationLayout, Part
from ...tracking.errors import UserError, unknown
from ...tracking.settings import Count, NonNegative, Positive, Settings, Whole
from ..learner import AlgorithmSettings, LearnerClass, Setup
from ..model_based.sampling import Planner

Widths = list[Count]


class Bottleneck(Settings):
    """AC-State's: Gaussian noise with a price on information, and then vector quantization."""

    weight: NonNegative = 1e-3
    """Of the KL divergence from a standard normal latent, beside the action's log likelihood."""
    codes: Annotated[int, Field(ge=2)] = 64
    """Entries in each codebook."""
    groups: Count = 8
    """Equal parts of the latent, each with its own codebook."""


class AcroSettings(AlgorithmSettings):
    """An encoder from a multi-step inverse model, without rewards (Islam et al., 2022)."""

    # The learner ends the run itself, and there is nothing to score before that.
    default_stop = {"updates": 10**6}
    experiment_defaults = {"eval": {"every": 10**9}}
    structural = {"view", "goal", "samples", "latent", "features", "hidden", "bottleneck"}
    structural |= {"filters", "pyramid", "lookahead", "inverse_hidden", "encoder_updates"}
    search_space = {"lr": {"loguniform": [5e-4, 1e-2]}, "latent": {"choice": [8, 16, 32]}}
    keeps_envs = False
    robot_steps = "any"
    prior_data = "optional"

    view: str | None = None
    """The part of the observation to encode. By default, the only one besides the goal."""
    goal: str = "goal"
    """The part that shows the goal as the view would, if there is one."""
    samples: Whole = 200_000
    """Steps of uniformly random actions to collect. Any `prior.data` is used besides."""
    latent: Count = 16
    """Size of the latent state."""
    features: Count = 32
    """Width of the encoder's first layer, which is linear in the pixels."""
    filters: Count = 1
    """Learned mixes of the colour channels, among which those features are shared out."""
    pyramid: list[Annotated[int, Field(ge=2)]] = [24, 6]
    """The first layer also sees the picture shrunk by these factors, which ties near pixels."""
    hidden: Widths = [64]
    """Widths of the encoder's further layers."""
    bottleneck: Bottleneck | None = None
    """With this block the encoder is AC-State's, and without it ACRO's."""
    lookahead: Count = 5
    """The most steps between the two views from which the first action is inferred."""
    inverse_hidden: Widths = [96, 96]
    """Widths of the inverse model's layers."""
    encoder_updates: Count = 6000
    """Gradient steps for the encoder and the inverse model."""
    batch: Annotated[int, Field(ge=2)] = 512
    """Pairs of views in a gradient step."""
    lr: Positive = 3e-3
    """Adam's step size. It falls to zero over each network's updates."""

    @property
    def offline(self) -> bool:  # type: ignore[override]
        return not self.samples

    def parts(self, layout: ObservationLayout) -> tuple[Part, Part | None]:
        """The view and the goal."""
        named = {part.name: part for part in layout.parts}
        goal = named.pop(self.goal, None)
        if self.view is None and len(named) != 1:
            raise UserError(f"algorithm.view: name one of the observation's parts {list(named)}")
        name = next(iter(named)) if self.view is None else self.view
        if name not in named:
            raise unknown("algorithm.view", name, named)
        if goal and (goal.shape, goal.image) != (named[name].shape, named[name].image):
            raise UserError(f"algorithm.goal: '{self.goal}' is not of the same form as '{name}'")
        return named[name], goal

    def check(self, setup: Setup) -> None:
        self.parts(setup.env.observations)
        self.require(bool(setup.env.actions.bounded.all()), "bounded actions")
        self.require(bool(self.samples or setup.data), "algorithm.samples above 0, or prior.data")
        if self.bottleneck and self.latent % self.bottleneck.groups:
            raise UserError("algorithm.bottleneck.groups: this must divide algorithm.latent")

    def learner(self) -> LearnerClass:
        from .learner import LatentLearner

        return LatentLearner


class AcStateSettings(AcroSettings):
    """The same encoder through a discrete bottleneck (Lamb et al., 2022)."""

    bottleneck: Bottleneck = Field(default_factory=Bottleneck)
    """What limits the latent's information."""


class PclastSettings(AcroSettings):
    """Reaches goals by planning in a latent space learned without rewards (Koul et al., 2024)."""

    structural = AcroSettings.structural | {"map_size", "map_hidden", "map_updates"}
    structural |= {"forward_hidden", "forward_updates"}

    map_size: Count = 16
    """Size of the map's space, in which distance stands for the time to get there."""
    map_hidden: Widths = [128, 128]
    """Widths of the map's layers."""
    map_reach: Count = 2
    """Views up to this many steps apart count as near."""
    map_updates: Count = 6000
    """Gradient steps for the map."""
    forward_hidden: Widths = [128, 128]
    """Widths of the forward model's layers."""
    forward_updates: Count = 8000
    """Gradient steps for the forward model."""
    clusters: list[Annotated[int, Field(ge=2)]] = [16, 64]
    """Nodes of each level's graph, coarsest first. With none, the low-level planner acts alone."""
    planner: Planner = Planner(horizon=2, samples=64, elites=8, iterations=3, correlation=0)
    """The low-level planner."""

    @field_validator("planner", mode="before")
    @classmethod
    def _over_the_defaults(cls, given: Any) -> Any:
        defaults = cls.model_fields["planner"].default.model_dump()
        return defaults | given if isinstance(given, dict) else given

    @field_validator("clusters")
    @classmethod
    def _coarsest_first(cls, clusters: list[int]) -> list[int]:
        if clusters != sorted(clusters):
            raise ValueError("list the coarsest level, with the fewest nodes, first")
        return clusters

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.parts(setup.env.observations)[1] is None:
            raise UserError(
                f"algorithm.goal: {self.name} plans towards the observation's part '{self.goal}', "
                "and there is none. acro and ac_state learn an encoder without a goal."
            )

    def learner(self) -> LearnerClass:
        from .learner import Pclast

        return Pclast


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "acro": AcroSettings,
    "ac_state": AcStateSettings,
    "pclast": PclastSettings,
}
POLICIES = {
    "latent.encoder": "encoder:Encoder",
    "latent.idle": "planner:Idle",
    "latent.planner": "planner:LatentPlanner",
}
