"""Refusing readings that a checksum let through but physics rules out."""

import numpy as np

from ..envs.body import Array
from .faults import BadReply
from .mechanisms import Mechanism

POSSIBLE = {
    "temperature": (-40, 130),
    "voltage": (2, 36),
    "velocity": (-60, 60),
    "pressure": (-1.1e5, 2e6),
}


class Plausibility:
    def __init__(self, mechanism: Mechanism) -> None:
        span = mechanism.span
        self._jumps = {mechanism.readings[0]: (0.05 * span, 15 * span), "temperature": (5, 5)}
        """The most that a reading can change: at once, and in each second."""
        self._doubted: dict[str, Array] | None = None

    def judge(self, values: dict[str, Array], before: dict[str, Array], elapsed: float) -> None:
        """Raise `BadReply` unless `values` can follow `before` after `elapsed` seconds."""
        for name, row in values.items():
            low, high = POSSIBLE.get(name, (-np.inf, np.inf))
            if not ((low < row) & (row < high)).all():
                raise BadReply(f"an impossible {name} was read")

        def jump(start: dict[str, Array]) -> str | None:
            for name, (step, rate) in self._jumps.items():
                if (
                    name in start
                    and np.abs(values[name] - start[name]).max() > step + rate * elapsed
                ):
                    return name
            return None

        # A jump is real if the next reading repeats it.
        doubted, self._doubted = self._doubted, None
        if (jumped := jump(before)) and (doubted is None or jump(doubted)):
            self._doubted = values
            raise BadReply(f"the {jumped} jumped further than it can")
