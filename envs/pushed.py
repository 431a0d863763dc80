"""What a task offers to controllers that plan against pushes."""

from collections.abc import Callable
from dataclasses import dataclass

from .body import Array


@dataclass(frozen=True)
class PushModel:
    """A nominal model whose state is the observation. Its functions are smooth and take rows."""

    step: Callable[[Array, Array, Array], Array]
    """The next state, from a state, an action and a push."""
    cost: Callable[[Array, Array], Array]
    """Of a state and the action taken in it."""
    start: Array
    """The state around which episodes begin."""
    horizon: int
    pushes: int = 3
    """How many values a push has."""
    final_cost: Callable[[Array], Array] | None = None
