"""Hand-written controllers. Each is an algorithm, so it can be scored, swept and built upon."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from ..envs.fragment import Fragment
from .learner import AlgorithmSettings, Learner, LearnerClass, PriorData, Request, Setup
from .stored import StoredPolicy


class ControllerSettings(AlgorithmSettings):
    """`rollyard train` scores such a controller once and stores it in a run folder."""

    experiment_defaults = {"envs": 1, "workers": 0}
    keeps_envs = False
    offline = True
    prior_data: ClassVar[PriorData] = "optional"

    @abstractmethod
    def controller(self, setup: Setup) -> StoredPolicy:
        """Build it. Whatever it adapts while it runs lives in its state."""

    def learner(self) -> LearnerClass:
        return lambda settings, setup: Fixed(settings.controller(setup))


class Fixed(Learner):
    """Learns nothing. It asks for `steps` all the same if a wrapper is to learn from them."""

    finished = True

    def __init__(self, policy: StoredPolicy, steps: int = 0) -> None:
        self._policy, self._steps = policy, steps

    def request(self) -> Request | None:
        return Request(self._policy, self._steps) if self._steps else None

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return {}

    def policy(self) -> StoredPolicy:
        return self._policy

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass
