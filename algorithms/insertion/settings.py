"""The keys of the controllers and learners for insertion."""

from ...envs.peg.settings import PoseSteps
from ...tracking.settings import Fraction, NonNegative, Positive
from ..controller import ControllerSettings
from ..learner import AlgorithmSettings, Setup
from ..stored import StoredPolicy


class SpiralSettings(ControllerSettings):
    """Spiral search under force control, then a compliant push."""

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
        "twist": {"uniform": [0, 2]},
        "frequency": {"loguniform": [0.3, 3]},
        "patience": {"loguniform": [0.1, 3]},
    }

    press: Positive = 12
    """The downward force of the search, in N."""
    pitch: Positive = 1e-3
    """Metres between the spiral's turns."""
    speed: Positive = 0.008
    """Along the spiral, in m/s."""
    radius: Positive = 0.0035
    """Where the spiral turns back, in metres."""
    lean: NonNegative = 2
    """Degrees by which the leading edge is lowered, so that it dips into the hole."""
    levelling: Fraction = 0.1
    """The share of the moments that the search yields to at each step."""
    drop: Positive = 4e-4
    """The search ends this many metres below the first touch."""
    catch: Positive = 0.45
    """Or when the side force is this share of `press`."""
    push: Positive = 18
    """The downward force of the insertion, in N."""
    side_yield: Fraction = 0.3
    """The share of the side force that the insertion yields to at each step."""
    turn_yield: Fraction = 0.3
    """The same for the moments."""
    wiggle: NonNegative = 1.5
    """Degrees by which the peg's axis circles during the insertion."""
    twist: NonNegative = 0.8
    """Degrees by which a square peg twists back and forth."""
    frequency: Positive = 1
    """Of the wiggle and the twist, in Hz."""
    patience: Positive = 0.8
    """Seconds without progress after which the search goes on."""

    def check(self, setup: Setup) -> None:
        setup.env.need(PoseSteps, self.name)

    def controller(self, setup: Setup) -> StoredPolicy:
        from .spiral import Spiral

        env = setup.env
        return Spiral(self, env.need(PoseSteps, self.name), env.observations, env.actions)


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {"spiral": SpiralSettings}
POLICIES = {"spiral": "spiral:Spiral"}
