"""The keys of the evolutionary learners. The population is `envs` divided by `episodes`."""

from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, NonNegative, Positive
from ..learner import AlgorithmSettings, LearnerClass, Setup


class EvolutionSettings(AlgorithmSettings):
    structural = {"episodes"}
    takes_start = True

    episodes: Count = 1
    """Episodes, and so environments, for each member of the population."""
    common_starts: bool = False
    """Give a generation's members the same episode seeds, so that luck does not rank them."""
    step_penalty: float = 0.0
    """Taken off each step's reward when ranking, to cancel a bonus for merely surviving."""
    weight_decay: NonNegative = 0.0
    """Times the squared weights, taken off the return when ranking. It keeps actions smooth."""

    def check(self, setup: Setup) -> None:
        images = any(part.image for part in setup.env.observations.parts)
        self.require(not images, "observations without images")
        if setup.envs % (2 * self.episodes) or setup.envs < 4 * self.episodes:
            raise UserError(
                f"envs: {self.name} needs an even population of at least 4, so {setup.envs} should "
                f"be a multiple of {2 * self.episodes} and at least {4 * self.episodes}"
            )


class ArsSettings(EvolutionSettings):
    """Augmented random search (Mania, Guy and Recht, 2018)."""

    experiment_defaults = {"envs": 32, "policy": {"hidden": []}}
    search_space = {
        "lr": {"loguniform": [0.003, 0.1]},
        "noise": {"loguniform": [0.005, 0.3]},
        "elite": {"uniform": [0.2, 1.0]},
    }

    lr: Positive = 0.02
    """Step size."""
    noise: Positive = 0.03
    """Deviation of the perturbations, each of which is tried in both directions."""
    elite: Fraction = 0.5
    """The share of the directions that the step uses."""
    anneal: bool = False
    """Lower the step size linearly to zero over `stop.steps`, or else over `stop.seconds`."""

    def learner(self) -> LearnerClass:
        from .ars import Ars

        return Ars


class CmaSettings(EvolutionSettings):
    """Covariance matrix adaptation (Hansen, 2016), through the cmaes library."""

    # A normalizer that keeps moving would change the landscape whose shape CMA-ES learns.
    experiment_defaults = {"envs": 16, "policy": {"hidden": [], "normalize": False}}
    structural = EvolutionSettings.structural | {"diagonal"}
    search_space = {
        "sigma": {"loguniform": [0.03, 3.0]},
        "weight_decay": {"loguniform": [1e-4, 0.1]},
    }

    sigma: Positive = 0.5
    """Deviation of the first population."""
    diagonal: bool = False
    """Adapt variances only. Use this beyond a few hundred weights."""

    def learner(self) -> LearnerClass:
        from .cma import Cma

        return Cma
