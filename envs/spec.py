"""What learners and policies know of an environment, and how spaces map to flat arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from ..tracking.errors import UserError
from .body import Array

T = TypeVar("T")
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: spaces.Space[Any], name: str = "") -> Iterator[tuple[str, Any]]:
    """The named parts of a space, in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from leaves(part, f"{name}.{key}" if name else str(key))
    elif isinstance(space, _LEAVES):
        yield name, space
    else:
        raise UserError(f"env: the space {space} is not made of boxes and discrete choices")


@dataclass(frozen=True)
class Part:
    """Where a named part of an observation or action lies in its flat vector."""

    name: str
    start: int
    shape: tuple[int, ...]
    image: bool = False

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + prod(self.shape))


@dataclass(frozen=True)
class ObservationLayout:
    """Observations as `gymnasium.spaces.flatten` gives them: discrete parts are one-hot."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ObservationLayout":
        parts: list[Part] = []
        for name, leaf in leaves(space):
            shape = leaf.shape if isinstance(leaf, spaces.Box) else (spaces.flatdim(leaf),)
            image = leaf.dtype == np.uint8 and len(shape) in (2, 3) and sorted(shape)[-2] >= 8
            start = parts[-1].span.stop if parts else 0
            parts.append(Part(name, start, tuple(map(int, shape)), bool(image)))
        return cls(tuple(parts))

    @property
    def size(self) -> int:
        return int(self.parts[-1].span.stop) if self.parts else 0

    def with_part(self, name: str, size: int) -> "ObservationLayout":
        return ObservationLayout((*self.parts, Part(name, self.size, (size,))))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the exported policy's input: a box keeps its own."""
        return self.parts[0].shape if len(self.parts) == 1 else (self.size,)

    @property
    def dtype(self) -> type[np.generic]:
        return np.uint8 if all(part.image for part in self.parts) else np.float32


@dataclass(frozen=True)
class ActionLayout:
    """Actions as one float vector: the continuous values, then one number for each choice."""

    parts: tuple[Part, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    choices: tuple[int, ...]
    """How many options each discrete choice has."""
    first: tuple[int, ...]
    """The number of each choice's first option."""

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ActionLayout":
        parts: list[Part] = []
        low, high, choices, first = [], [], [], []
        for name, leaf in sorted(leaves(space), key=lambda x: not isinstance(x[1], spaces.Box)):
            shape = tuple(map(int, leaf.shape or ()))
            parts.append(Part(name, parts[-1].span.stop if parts else 0, shape))
            if isinstance(leaf, spaces.Box):
                low += leaf.low.astype(float).ravel().tolist()
                high += leaf.high.astype(float).ravel().tolist()
            elif isinstance(leaf, spaces.MultiBinary):
                choices += [2] * prod(shape)
                first += [0] * prod(shape)
            else:
                counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
                choices += np.ravel(counts).tolist()
                first += np.ravel(leaf.start).tolist()
        return cls(tuple(parts), tuple(low), tuple(high), tuple(choices), tuple(first))

    @property
    def continuous(self) -> int:
        return len(self.low)

    @property
    def size(self) -> int:
        return len(self.low) + len(self.choices)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the exported policy's output: a space of one part keeps its own."""
        return self.parts[0].shape if len(self.parts) == 1 else (self.size,)

    @property
    def bounded(self) -> Array:
        """Which continuous values have usable bounds. Some spaces write infinity as 3e38."""
        return np.asarray(np.subtract(self.high, self.low) < 1e30)

    @cached_property
    def _scaling(self) -> tuple[Array, ...]:
        """Half range, centre and limits of each action value. Unbounded ones are not scaled."""
        count = len(self.choices)
        low, high = np.array(self.low), np.array(self.high)
        start, end = np.where(self.bounded, low, -1), np.where(self.bounded, high, 1)
        rows = (
            [*(end - start) / 2, *np.ones(count)],
            [*(end + start) / 2, *self.first],
            [*low, *np.full(count, -np.inf)],
            [*high, *np.full(count, np.inf)],
        )
        return tuple(np.array(rows, np.float32))

    def decode(self, choice: Any, clip: Callable[[Any, Any, Any], Any] = np.clip) -> Any:
        """The action for a choice: continuous values around [-1, 1], then option indices."""
        half, centre, low, high = self._scaling
        return clip(choice * half + centre, low, high)

    def encode(self, action: Array) -> Array:
        """The choice that gives `action`."""
        half, centre, _, _ = self._scaling
        return np.asarray((action - centre) / np.where(half > 0, half, 1), np.float32)

    def members(self, space: spaces.Space[Any], flat: Array, name: str = "") -> list[Any]:
        """Each row of flat actions as a member of `space`."""
        prefix = f"{name}." if name else ""
        if isinstance(space, spaces.Dict):
            columns = [self.members(part, flat, f"{prefix}{key}") for key, part in space.items()]
            return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
        if isinstance(space, spaces.Tuple):
            columns = [self.members(part, flat, f"{prefix}{i}") for i, part in enumerate(space)]
            return list(zip(*columns, strict=True))
        part = next(part for part in self.parts if part.name == name)
        if isinstance(space, spaces.Discrete):
            return list(flat[:, part.start].astype(int).tolist())
        values = flat[:, part.span]
        values = values if np.dtype(space.dtype).kind == "f" else values.round()
        rows = values.astype(space.dtype).reshape(len(flat), *part.shape)
        # Iterating would give scalars for a box without axes.
        return list(rows) if part.shape else [rows[i, ...] for i in range(len(rows))]


@dataclass(frozen=True)
class Goals:
    """Where goals lie in the flat observation, so that a learner can swap them in hindsight."""

    achieved: slice
    desired: slice
    reward: Callable[[Array, Array, Array], Array]
    """The reward from the achieved goal after a step, the desired goal and the action."""
    difference: slice | None = None
    """Where the observation holds desired minus achieved, if it does."""

    def relabel(self, obs: Array, goal: Array) -> Array:
        """`obs` as it would be if `goal` had been desired."""
        obs = obs.copy()
        obs[..., self.desired] = goal
        if self.difference:
            obs[..., self.difference] = goal - obs[..., self.achieved]
        return obs


@dataclass(frozen=True)
class EnvSpec:
    observations: ObservationLayout
    actions: ActionLayout
    dt: float | None = None
    """Seconds per step, if the environment says."""
    goals: Goals | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """What a deployed policy needs to know, such as joint names."""
    offers: tuple[object, ...] = ()
    """What else the task tells learners, such as a cost or a nominal model. Never true values."""

    def offered(self, kind: type[T]) -> T | None:
        return next((offer for offer in self.offers if isinstance(offer, kind)), None)

    def need(self, kind: type[T], algorithm: str) -> T:
        if (found := self.offered(kind)) is None:
            raise UserError(
                f"algorithm.name: {algorithm} needs a task whose `offers` hold a "
                f"{kind.__module__}.{kind.__name__}"
            )
        return found
