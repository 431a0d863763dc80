"""The experience that one worker returns from one call."""

from dataclasses import dataclass, field

from .body import Array


@dataclass
class Fragment:
    """`[time, env, ...]` arrays. No step spans a reset."""

    obs: Array
    state: Array
    """The policy's state before each step."""
    choice: Array
    """What the policy chose, in its own units: before clipping and scaling."""
    action: Array
    """What the environment received."""
    reward: Array
    next_obs: Array
    """The observation that each step led to, which at an episode's end is the true final one."""
    terminated: Array
    truncated: Array
    valid: Array
    """False where no step took place, as after an episode that ended before the others."""
    fresh: bool
    """Whether every environment began a new episode, not continuing the previous fragment."""
    first_env: int = 0
    """The number of this fragment's first environment among those of the whole run."""
    version: int = 0
    """How many updates the policy had had."""
    source: str = "sim"
    extras: dict[str, Array] = field(default_factory=dict)
    """What the policy reported at each step, such as `log_prob`."""
    episodes: dict[str, list[float]] = field(default_factory=dict)
    """For each episode that ended: `env`, `return`, `length` and the task's measures."""

    @property
    def steps(self) -> int:
        return int(self.valid.sum())
