"""The cells into which tabular learners sort observations. A task can offer its own."""

from typing import Self

from pydantic import model_validator

from ...tracking.settings import Count, Settings


class Grid(Settings):
    """One entry in each list for each value of the observation."""

    low: list[float]
    """Where the first cell begins. Smaller values fall into it too."""
    high: list[float]
    """Where the last cell ends. Larger values fall into it too."""
    cells: list[Count]
    """How many cells of equal width lie between."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.low) == len(self.high) == len(self.cells):
            raise ValueError("low, high and cells should have the same length")
        if any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError("each low should be below its high")
        return self
