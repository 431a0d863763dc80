"""The Body contract: a batch of things that take commands and return readings, in SI units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Readings = dict[str, Array]
"""Named `[instance, channel]` arrays. A body never changes one after returning it."""
Noise = float | tuple[float, ...]
"""One deviation, or one for each channel. `sensor_noise` is the first, and the others follow it."""


@dataclass(frozen=True)
class Parameter:
    """A physical quantity with one value for each of its parts, such as links or joints."""

    nominal: Array
    unit: str
    parts: tuple[str, ...] = ("all",)
    minimum: float = 0.0

    @classmethod
    def of(
        cls, nominal: Any, unit: str, parts: Any = ("all",), minimum: float = 0.0
    ) -> "Parameter":
        """Build one from a value for each part, or one value for all."""
        return cls(np.full(len(parts), nominal, float), unit, tuple(parts), minimum)


class Body(ABC):
    """`size` instances that advance by `dt` seconds per command. A robot has a size of one."""

    size: int
    dt: float
    parameters: dict[str, Parameter]
    """What `set` can change."""
    noise: Mapping[str, Noise] = {}
    """The standard deviation that the environment should add to each named reading."""
    model_files: tuple[Path, ...] = ()
    joints: list[str]
    takes = ""
    """What commands are, if a robot can take this body's place: the `angles` of `joints` (rad),
    chambers' `pressures` (Pa), tendons' `pulls` (m), or a tool's `pose`."""

    @abstractmethod
    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        """Put the instances `ids` into a pose, at rest unless a velocity is given."""

    @abstractmethod
    def step(self, command: Array, ids: Array | None = None) -> None:
        """Apply one row of `command` to each instance. Those not in `ids` need not advance."""

    @abstractmethod
    def read(self) -> Readings:
        """The latest readings. A body that limits commands reports what it sent as `command`."""

    def set(self, name: str, ids: Array, values: Array) -> None:
        """Give the instances `ids` their own `[len(ids), parts]` values of a parameter."""
        raise NotImplementedError(f"{type(self).__name__} cannot change {name}")

    def push(self, force: Array) -> None:
        """Apply a `[size, 3]` force, in world axes, during the next step."""
        raise NotImplementedError(f"{type(self).__name__} cannot be pushed")

    def render(self, marker: Array | None = None) -> Array:
        """An RGB picture of the first instance, with a ball at the point `marker`."""
        raise NotImplementedError(f"{type(self).__name__} cannot be drawn")

    def close(self) -> None:  # noqa: B027
        """Release the simulator or the device."""


class Linkage:
    """The offset and the play between a command and the joint that it drives."""

    def __init__(self, size: int, joints: list[str]) -> None:
        self.parameters = {
            "joint_offset": Parameter.of(0, "command units", joints, minimum=-np.inf),
            "backlash": Parameter.of(0, "command units", joints),
        }
        self._values = {name: np.zeros((size, len(joints))) for name in self.parameters}
        self._output = np.zeros((size, len(joints)))
        self._ideal = True

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values
        self._ideal = False

    def reset(self, ids: Array, command: Array | float) -> Array:
        """Centre the play on `command`, and return where that leaves the joints."""
        output: Array = command + self._values["joint_offset"][ids]
        self._output[ids] = output
        return output

    def __call__(self, command: Array) -> Array:
        if self._ideal:
            return command
        target, play = command + self._values["joint_offset"], self._values["backlash"] / 2
        self._output = np.clip(self._output, target - play, target + play)
        return self._output
