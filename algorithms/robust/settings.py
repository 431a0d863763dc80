"""The keys of the dynamic game, and of adversaries."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidatorFunctionWrapHandler, field_validator

from ...envs.batch import BatchEnv
from ...envs.pushed import PushModel
from ...tracking.errors import UserError
from ...tracking.settings import Count, Fraction, Positive, Settings
from ..controller import ControllerSettings
from ..learner import AlgorithmSettings, Learner, Setup
from ..stored import StoredPolicy

if TYPE_CHECKING:
    from .contest import Contest


class GameSettings(ControllerSettings):
    """The iterative dynamic game: iLQG against the worst pushes, on the task's nominal model."""

    search_space = {"penalty": {"loguniform": [0.1, 100]}}

    penalty: Positive | Literal["auto", "infinite"] = "auto"
    """The adversary pays half of this for a squared push. `infinite` gives plain iLQG."""
    margin: Positive = 1.5
    """`auto` is this many times the penalty at which the plain controller breaks down."""
    iterations: Count = 50
    """The most iterations of iLQG."""

    @field_validator("penalty", mode="wrap")
    @classmethod
    def _number_or_word(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except ValueError:
            raise ValueError(f"should be auto, infinite or above zero (got {value!r})") from None

    def check(self, setup: Setup) -> None:
        setup.env.need(PushModel, self.name)
        self.require(not setup.env.actions.choices, "continuous actions")

    def controller(self, setup: Setup) -> StoredPolicy:
        from .game import game_policy

        return game_policy(self, setup.env)


class AdversarySettings(Settings):
    """A second policy, trained with PPO, that disturbs the first so as to lower its reward."""

    channel: Literal["action", "push"] = "action"
    """It changes the actions, or pushes the body where `push_force` does."""
    strength: Positive | None = None
    """The largest push in N, or change of an action as a share of half its range (default 0.3)."""
    hidden: list[Count] = [32, 32]
    """Widths of its hidden layers."""
    lr: Positive = 2e-3
    """Its step size."""
    gamma: Fraction = 0.95
    """Its discount factor."""
    batch: Count = 2048
    """The fewest steps in one of its updates."""

    @property
    def limit(self) -> float:
        return self.strength or 0.3

    def check(self, env: BatchEnv) -> None:
        if self.channel == "action":
            return
        if "push_force" not in env.disturbances.parameters:
            raise UserError("adversary.channel: this environment's body cannot be pushed")
        if self.strength is None:
            raise UserError("adversary.strength: a push needs this, in newtons")

    def contest(self, learner: Learner, setup: Setup) -> "Contest":
        """`learner` with this adversary in its environments. `setup` is of the whole run."""
        from .contest import Contest

        return Contest(learner, self, setup)


class AttackSettings(AdversarySettings):
    """The `adversary` keys of `rollyard eval --adversary`."""

    levels: Count = 4
    """How many evenly spaced strengths up to `strength` are tried."""
    steps: Count = 40_000
    """Training steps at each strength. The adversary carries on from the strength before."""
    envs: Count = 32
    """Environments in which it trains."""


ALGORITHMS: dict[str, type[AlgorithmSettings]] = {"game": GameSettings}
POLICIES = {"robust.tracker": "tracker:Tracker"}
