"""The Emulator contract: the firmware of one kind of controller."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ..robot import Robot
from .plant import Plant


class Emulator(ABC):
    quirks: ClassVar[dict[str, Any]] = {}
    """Behaviour that the maker's documents leave open, with the answer taken by default."""
    banner = b""
    stream_at = math.inf
    """When it next sends without being asked."""

    def __init__(self, robot: Robot, plant: Plant, quirks: dict[str, Any]) -> None:
        self.robot, self.plant, self.quirk = robot, plant, self.quirks | quirks
        self.silent: set[int] = set()
        """IDs that neither listen nor answer."""
        self.power_cycle()

    @abstractmethod
    def power_cycle(self) -> None:
        """Return to the state after switching on."""

    @abstractmethod
    def receive(self, data: bytes) -> list[bytes]:
        """Take bytes from the wire, and return each reply that they draw."""

    def stream(self) -> list[bytes]:
        """What it sends at `stream_at`, which it moves on."""
        raise NotImplementedError

    def idle(self) -> None:  # noqa: B027
        """Let time pass. Called at least every 50 ms."""

    def fault(self, servo: int, bits: int) -> None:
        """Latch a hardware error."""
        raise NotImplementedError

    def poke(self, servo: int, address: int, data: bytes) -> None:
        """Change registers, as another program might have."""
        raise NotImplementedError
