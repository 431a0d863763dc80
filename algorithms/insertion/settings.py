"""The keys of the controllers and learners for insertion."""

from ...envs.peg.settings import PoseSteps
from ...tracking.settings import Count, Fraction, NonNegative, Positive
from ..controller import ControllerSettings
from ..learner import AlgorithmSettings, LearnerClass, Setup
from ..off_policy.settings import SacSettings
from ..stored import StoredPolicy


class SpiralSettings(ControllerSettings):
    """Spiral search under force control, then a compliant push. Tuned for the default task."""

    search_space = {
        "press": {"uniform": [4, 24]},
        "pitch": {"loguniform": [1e-4, 3e-3]},
        "speed": {"uniform": [0.002, 0.012]},
        "radius": {"uniform": [0.002, 0.005]},
        "lean": {"uniform": [0, 4]},
        "levelling": {"uniform": [0, 1]},
        "drop": {"loguniform": [1e-4, 1e-3]},
        "catch": {"uniform": [0.25, 1]},
        "push": {"uniform": [8, 26]},
        "side_yield": {"uniform": [0, 1]},
        "turn_yield": {"uniform": [0, 1]},
        "wiggle": {"uniform": [0, 4]},
        "twist": {"uniform": [0, 3]},
        "frequency": {"loguniform": [0.3, 3]},
        "patience": {"loguniform": [0.1, 3]},
    }

    press: Positive = 15
    """The downward force of the search, in N."""
    pitch: Positive = 0.0017
    """Metres between the spiral's turns."""
    speed: Positive = 0.012
    """Along the spiral, in m/s."""
    radius: Positive = 0.0037
    """Where the spiral turns back, in metres."""
    lean: NonNegative = 3.4
    """Degrees by which the leading edge is lowered, so that it dips into the hole."""
    levelling: Fraction = 0.37
    """The share of the moments that the search yields to at each step."""
    drop: Positive = 0.00041
    """The search ends this many metres below the first touch."""
    catch: Positive = 0.91
    """Or when the side force is this share of `press`."""
    push: Positive = 19
    """The downward force of the insertion, in N."""
    side_yield: Fraction = 0.71
    """The share of the side force that the insertion yields to at each step."""
    turn_yield: Fraction = 0.69
    """The same for the moments."""
    wiggle: NonNegative = 2.4
    """Degrees by which the peg's axis circles during the insertion."""
    twist: NonNegative = 1
    """Degrees by which a square peg twists back and forth."""
    frequency: Positive = 1.8
    """Of the wiggle and the twist, in Hz."""
    patience: Positive = 0.84
    """Seconds without progress after which the search goes on."""

    def check(self, setup: Setup) -> None:
        setup.env.need(PoseSteps, self.name)

    def controller(self, setup: Setup) -> StoredPolicy:
        from .spiral import Spiral

        env = setup.env
        return Spiral(self, env.need(PoseSteps, self.name), env.observations, env.actions)


class MovementSettings(ControllerSettings):
    """A dynamic movement primitive, fitted to the demonstrations that succeed."""

    prior_data = "required"

    search_space = {"bases": {"int": [4, 30]}, "hold": {"uniform": [5, 20]}}

    bases: Count = 12
    """Gaussian bumps in the forcing term."""
    hold: Positive = 14
    """The downward force, in N, at which the movement waits."""

    def check(self, setup: Setup) -> None:
        setup.env.need(PoseSteps, self.name)
        self.require(bool(setup.data), "prior.data, or prior.expert with episodes")

    def controller(self, setup: Setup) -> StoredPolicy:
        from .movement import Movement

        return Movement.fitted(self, setup.env, setup.data)


class PearlSettings(SacSettings):
    """Meta-learning of a context encoder (Rakelly et al., 2019). Each of `envs` is one task."""

    experiment_defaults = SacSettings.experiment_defaults | {"envs": 64}
    structural = SacSettings.structural | {"latent", "encoder"}
    robot_steps = None
    prior_data = "unused"
    takes_start = False

    latent: Count = 5
    """Size of the code."""
    encoder: list[Count] = [64, 64]
    """Widths of the encoder's hidden layers."""
    context: Count = 16
    """The most steps from which a code is inferred in training."""
    bottleneck: NonNegative = 0.01
    """Weight of the code's divergence from its prior, beside the critics' squared error."""
    naive_share: Fraction = 0.4
    """The share of episodes and of updates in which a task's own code is withheld."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        policy, parts = setup.policy, setup.env.observations.parts
        for layers in (policy, policy.for_critic()):
            self.require(bool(layers.hidden) and not layers.skip, "hidden layers without skip")
        self.require(not any(part.image for part in parts), "no images")
        self.require(not self.average, "average: 0")

    def learner(self) -> LearnerClass:
        from .pearl import Pearl

        return Pearl


class AdaptSettings(PearlSettings):
    """Adapts the `pearl` run in `prior.start` to one task. An update is one trial in each env."""

    experiment_defaults = PearlSettings.experiment_defaults | {"envs": 1, "workers": 0}
    default_stop = {"updates": 20}
    takes_start = True

    buffer: Count = 1000
    """Nothing is replayed, so this has no effect."""

    def learner(self) -> LearnerClass:
        from .pearl import Adapt

        return Adapt


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "spiral": SpiralSettings,
    "dmp": MovementSettings,
    "pearl": PearlSettings,
    "pearl.adapt": AdaptSettings,
}
POLICIES = {"spiral": "spiral:Spiral", "dmp": "movement:Movement"}
