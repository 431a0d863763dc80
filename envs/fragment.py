"""The experience that one worker returns from one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .body import Array

SIMULATED = "sim"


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
    source: str = SIMULATED
    """Or a robot's name."""
    extras: dict[str, Array] = field(default_factory=dict)
    """What the policy reported at each step, such as `log_prob`."""
    episodes: dict[str, list[float]] = field(default_factory=dict)
    """For each episode that ended: `env`, `return`, `length` and the task's measures."""
    readings: dict[str, Array] = field(default_factory=dict)
    """A robot's raw readings after each step, their times and the `command` that it sent."""

    @property
    def steps(self) -> int:
        return int(self.valid.sum())

    def part(self, start: int, stop: int) -> "Fragment":
        part = _combined([self], lambda arrays: arrays[0][start:stop])
        return replace(part, fresh=self.fresh and start == 0)

    def like(self, other: "Fragment") -> bool:
        """Whether the same kind of policy made both, so that they can be joined."""
        return (self.state.shape[2:], self.extras.keys()) == (
            other.state.shape[2:],
            other.extras.keys(),
        )


def joined_steps(parts: Sequence[Fragment]) -> Fragment:
    """Fragments that follow each other in the same environments, as one."""
    return _combined(parts, np.concatenate)


def _combined(parts: Sequence[Fragment], combine: Callable[[list[Array]], Array]) -> Fragment:
    first, rows = parts[0], [vars(part) for part in parts]
    arrays = [name for name, value in rows[0].items() if isinstance(value, np.ndarray)]
    changes = {name: combine([row[name] for row in rows]) for name in arrays}
    extras, readings = (
        {key: combine([row[group][key] for row in rows]) for key in rows[0][group]}
        for group in ("extras", "readings")
    )
    return replace(first, **changes, extras=extras, readings=readings, episodes={})  # type: ignore[arg-type]
