"""The Learner contract, and the settings from which a learner is built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..envs.fragment import Fragment
from ..envs.randomize import Ranges
from ..envs.spec import EnvSpec
from ..tracking.errors import UserError
from ..tracking.settings import Settings
from .network import PolicySettings
from .policy import NetworkPolicy, Policy
from .stored import StoredPolicy


@dataclass(frozen=True)
class Request:
    """The data that a learner wants next."""

    policy: Policy
    steps: int | None = None
    """Steps of each environment, carrying on from its last. `None` asks for one whole episode."""
    seeds: Sequence[int] | None = None
    """With whole episodes: each one's seed, if they should not be random."""
    version: int = 0
    ranges: Ranges | None = None
    salt: int = 0
    """With `seeds`: another value gives the same starts and parameters, but other sensor noise."""

    def share(self, envs: slice) -> "Request":
        seeds = None if self.seeds is None else self.seeds[envs]
        return replace(self, policy=self.policy.share(envs), seeds=seeds)


@dataclass(frozen=True)
class Setup:
    """All that a learner knows of its run."""

    env: EnvSpec
    envs: int
    policy: PolicySettings
    seed: int = 0
    device: str = "auto"
    threads: int = 1
    robot_share: float = 0.25
    data: Sequence[Fragment] = ()
    """Recordings and demonstrations, from the experiment's `prior` section: whole episodes."""
    expert: StoredPolicy | None = None
    secrets: int = 0
    """How many privileged values follow each observation in fragments, for the critic alone."""


class Learner(ABC):
    """Takes fragments and gives policies. It never sees an environment or Ray."""

    lag: int = 0
    """How many updates old a fragment's policy may be. At 1, workers sample during the update."""
    finished: bool = False
    """True once there is nothing left to learn, which ends the run."""

    @abstractmethod
    def request(self) -> Request | None:
        """What to collect next, if anything. The request must not change when the learner does."""

    @abstractmethod
    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        """Learn from one request's answer and return figures to log.

        `progress` runs from 0 to 1 over the run's budget, and stays 0 if it has none.
        """

    @abstractmethod
    def policy(self) -> StoredPolicy:
        """The greedy policy, for evaluation and export."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Everything needed to continue, as nested dictionaries of arrays and JSON values."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None: ...

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        """Take over another run's policy, and whatever fits of its learner's state."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Stop any threads."""


LearnerClass = Callable[[Any, Setup], Learner]
RobotSteps = Literal["recent", "any"] | None
PriorData = Literal["unused", "optional", "required"]


class AlgorithmSettings(Settings):
    """The `algorithm` section. Its module must not import torch, so that mistakes show at once."""

    name: str
    """The learner, or `module:SettingsClass` for one of your own."""

    experiment_defaults: ClassVar[dict[str, Any]] = {}
    """Values for keys outside this section, such as `envs`, where the user gives none."""
    search_space: ClassVar[dict[str, Any]] = {}
    """What `rollyard sweep` varies in this section when it is given no space."""
    structural: ClassVar[set[str]] = set()
    """Keys that shape the saved state, which `resume` therefore cannot change."""
    keeps_envs: ClassVar[bool] = True
    """Whether the saved state depends on `envs` too."""
    robot_steps: ClassVar[RobotSteps] = None
    """Which of a robot's steps the learner can use. They come as extra, shorter fragments."""
    default_stop: ClassVar[dict[str, Any]] = {"steps": 1_000_000}
    """The `stop` section where the user gives no limit."""
    offline: ClassVar[bool] = False
    """Whether it takes no steps, so that `stop.steps` is no limit for it."""
    prior_data: ClassVar[PriorData] = "unused"
    """Whether the learner reads `Setup.data`."""
    asks_expert: ClassVar[bool] = False
    """Whether it runs `Setup.expert` itself, in place of getting demonstrations."""
    takes_start: ClassVar[bool] = False
    """Whether it has `start_from`."""
    privileged_critic: ClassVar[bool] = False
    """Whether it can use `Setup.secrets`."""

    def check(self, setup: Setup) -> None:
        """Raise a `UserError` if the learner cannot work with this environment or policy."""

    @abstractmethod
    def learner(self) -> LearnerClass:
        """Import and return the learner's class, which takes these settings and a `Setup`."""

    def require(self, condition: bool, need: str) -> None:
        if not condition:
            raise UserError(f"algorithm.name: {self.name} needs {need}")
