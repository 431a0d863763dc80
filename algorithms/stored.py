"""Policies that a checkpoint can hold. They are plain data, so loading one runs no stored code."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from ..envs.body import Array
from ..envs.spec import ActionLayout, EnvSpec, ObservationLayout
from ..tracking.errors import UserError
from .ops import Ops

Extras = dict[str, Array]


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


class StoredPolicy(ABC):
    """Subclasses are frozen dataclasses of numbers, arrays, settings and other such policies."""

    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)

    kind: ClassVar[str] = ""
    """Its key in `registry.POLICIES`. A class of your own leaves this empty."""

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        """Of the environment that it was made for. By default, two of its fields."""
        return self.observations, self.actions  # type: ignore[attr-defined]

    @property
    def state_size(self) -> int:
        return 0

    @abstractmethod
    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        """See `Policy`. It must not change its arguments or itself."""

    def share(self, envs: slice) -> Self:
        return self

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        """The greedy action and the next state, written in `Ops` so that they can be exported."""
        raise NotExportable(
            f"ONNX cannot hold this policy ({type(self).__name__}). It runs from its run folder: "
            "use `rollyard eval RUN --robot ROBOT`, or rollyard.cluster.load_policy"
        )

    def encoder(self) -> "StoredPolicy":
        """A policy whose actions are learned features of the observation."""
        raise UserError(f"prior.encoder: that run's policy ({type(self).__name__}) has no encoder")

    def require_fit(self, env: EnvSpec) -> None:
        if (env.observations, env.actions) != self.layouts:
            raise UserError("env: its observations or actions are not those the policy learned on")

    def arrays(self) -> dict[str, Array]:
        """Every array in it, by name."""
        return dict(_arrays("", self))

    def state(self) -> dict[str, Any]:
        """The greedy policy as plain data."""
        cls = type(self)
        own = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        inner = {name: x.state() for name, x in own.items() if isinstance(x, StoredPolicy)}
        return {
            "kind": self.kind or f"{cls.__module__}:{cls.__name__}",
            "fields": _adapter(cls).dump_python(self, exclude=set(inner)),
            "policies": inner,
        }

    def same_as(self, other: "StoredPolicy") -> bool:
        return _equal(self.state(), other.state())

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """`registry.restore_policy` finds the class, and has restored any inner policies."""
        policy: Self = _adapter(cls).validate_python(state["fields"] | state["policies"])
        return policy


class NotExportable(UserError):
    pass


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_equal(x, second[k]) for k, x in first.items())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return np.array_equal(first, second)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield name, value
    elif is_dataclass(value):
        for field in fields(value):
            yield from _arrays(f"{name}.{field.name}".lstrip("."), getattr(value, field.name))
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _arrays(f"{name}.{key}", item)
