"""One run's right to move a robot, and the deadlines that come with it."""

import math
from dataclasses import dataclass
from typing import Any

from .envelope import Envelope
from .processes import find_process, is_alive, is_running

HEARTBEAT_DEADLINE = 1.5


@dataclass
class Lease:
    holder: str
    envelope: Envelope
    trainer: dict[str, Any] | None
    """The process that the lease serves, if it is not the one that sends the commands."""
    beaten_at: float = math.inf
    """Heartbeats are due from the first one, or the first motion, on."""

    def __post_init__(self) -> None:
        # A trainer on this machine is watched directly. Heartbeats would stop whenever a
        # library held Python's interpreter lock, which is no reason to stop a robot.
        self.process = find_process(self.trainer) if self.trainer else None

    @property
    def orphaned(self) -> bool:
        return self.process is not None and not is_alive(self.process)

    def lapse(self, now: float) -> str | None:
        """Why the robot has to stop, if it does."""
        if self.process:
            return None if is_running(self.process) else "the trainer died or was suspended"
        if self.trainer and now > self.beaten_at + HEARTBEAT_DEADLINE:
            return f"the trainer's heartbeat stopped for {HEARTBEAT_DEADLINE} s"
        return None
