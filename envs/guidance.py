"""A smooth cost that may use what only a simulator knows, for guided policy search."""

from collections.abc import Callable
from dataclasses import dataclass

from .body import Array


@dataclass(frozen=True)
class Guidance:
    """For `Task.offers`. A step costs half the sum of the squared residuals."""

    residuals: Callable[[Array, Array, Array], Array]
    """`[row, residual]`, from observations, the task's privileged values and actions."""
    privileged: int = 0
    """How many values `Task.privileged` gives, if the residuals use them."""
