"""The keys of guided policy search."""

from ...envs.guidance import Guidance
from ...tracking.errors import UserError
from ...tracking.settings import Count, Positive
from ..learner import AlgorithmSettings, LearnerClass, Setup


class GpsSettings(AlgorithmSettings):
    """Mirror-descent guided policy search (Montgomery and Levine, 2016)."""

    experiment_defaults = {"envs": 80}
    default_stop = {"updates": 40}
    search_space = {"kl_step": {"loguniform": [0.03, 3]}, "std": {"loguniform": [0.1, 0.6]}}
    keeps_envs = False
    privileged_critic = True

    samples: Count = 5
    """Episodes in each condition. `envs` over this is the number of conditions."""
    kl_step: Positive = 0.5
    """How far a local controller may depart from the network, in nats a step."""
    std: Positive = 0.3
    """Deviation of the exploration, with the actions' range counting as -1 to 1."""
    clusters: Count = 8
    """In the Gaussian mixture that is the prior of the dynamics."""
    prior_strength: Positive = 10
    """How many samples that prior counts as."""
    gradient_steps: Count = 150
    """On the network, in each update."""
    lr: Positive = 1e-3
    """Adam's step size."""

    def check(self, setup: Setup) -> None:
        env = setup.env
        hidden = env.need(Guidance, self.name).privileged
        self.require(setup.secrets >= hidden, "policy.privileged: critic for this task's cost")
        self.require(not env.actions.choices, "continuous actions")
        self.require(bool(env.actions.bounded.all()), "finite bounds on every action")
        self.require(not any(part.image for part in env.observations.parts), "no images")
        self.require(setup.policy.memory == "none", "policy.memory: none (policy.history works)")
        if setup.envs % self.samples:
            raise UserError(f"envs: should be a multiple of algorithm.samples ({self.samples})")

    def learner(self) -> LearnerClass:
        from .gps import Gps

        return Gps


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {"gps": GpsSettings}
POLICIES: dict[str, str] = {}
