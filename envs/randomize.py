"""Domain randomization: the `randomize` section, and the draws at each reset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from pydantic import model_validator

from ..tracking.errors import UserError, unknown
from ..tracking.settings import Settings, parse
from .body import Array, Parameter
from .streams import Streams


class Variation(Settings):
    """How one parameter varies. Give one of `scale`, `offset` and `range`."""

    scale: tuple[float, float] | None = None
    """Multiply the nominal value by a factor between these bounds."""
    offset: tuple[float, float] | None = None
    """Add an amount between these bounds to the nominal value."""
    range: tuple[float, float] | None = None
    """Replace the nominal value by one between these bounds."""
    log: bool = False
    """Draw uniformly in the logarithm."""
    shared: bool = False
    """Use one draw for all parts (links, joints) of an instance."""

    @model_validator(mode="after")
    def _one_ordered_interval(self) -> Self:
        if [self.scale, self.offset, self.range].count(None) != 2:
            raise ValueError("give exactly one of scale, offset and range")
        low, high = self.bounds
        if low > high:
            raise ValueError(f"the lower bound {low:g} is above the upper bound {high:g}")
        if self.log and low <= 0:
            raise ValueError("log needs bounds above zero")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return next(filter(None, (self.scale, self.offset, self.range)))

    def values(self, nominal: Array, quantile: Array) -> Array:
        low, high = self.bounds
        amount = low * (high / low) ** quantile if self.log else low + (high - low) * quantile
        if self.scale:
            return np.asarray(nominal * amount)
        return np.asarray(amount + (nominal if self.offset else np.zeros_like(nominal)))


class Owner(Protocol):
    parameters: dict[str, Parameter]

    def set(self, name: str, ids: Array, values: Array) -> None: ...


@dataclass(frozen=True)
class _Rule:
    name: str
    parts: list[int]
    variation: Variation


class Randomizer:
    """Draws each instance's parameters. A key is `name` or, for one part, `name/part`."""

    def __init__(self, section: Mapping[str, Any], owners: Sequence[Owner], streams: Streams):
        self._owners = {name: owner for owner in owners for name in owner.parameters}
        self.parameters = {name: owner.parameters[name] for name, owner in self._owners.items()}
        self._streams = streams
        # Sorted, so that a part's rule overrides its parameter's and the order in the file is moot.
        self._rules = [self._rule(key, section[key]) for key in sorted(section)]
        self.values = {
            rule.name: np.tile(self.parameters[rule.name].nominal, (streams.size, 1))
            for rule in self._rules
        }
        """The `[instance, part]` values now in force, for each randomized parameter."""

    def _rule(self, key: str, setting: Any) -> _Rule:
        name, _, part = key.partition("/")
        if name not in self.parameters:
            raise unknown("key", f"randomize.{key}", (f"randomize.{n}" for n in self.parameters))
        parameter = self.parameters[name]
        if part and part not in parameter.parts:
            valid = (f"randomize.{name}/{part}" for part in parameter.parts)
            raise unknown("key", f"randomize.{key}", valid)
        parts = [parameter.parts.index(part)] if part else list(range(len(parameter.parts)))
        variation = parse(Variation, setting, f"randomize.{key}")
        nominal = parameter.nominal[parts]
        if variation.scale and not nominal.any():
            raise UserError(f"randomize.{key}: its nominal value is 0, so use range, not scale")
        lowest = variation.values(nominal, np.array([[0.0], [1.0]])).min(axis=0)
        weightless = name == "link_mass" and (lowest[nominal > 0] <= 0).any()
        if weightless or lowest.min() < parameter.minimum:
            raise UserError(
                f"randomize.{key}: this reaches {lowest.min():g} {parameter.unit}, "
                "which is physically impossible"
            )
        return _Rule(name, parts, variation)

    def draw(self, ids: Array) -> None:
        if not self._rules:
            return
        widths = [1 if rule.variation.shared else len(rule.parts) for rule in self._rules]
        draws = np.array([self._streams.parameters[i].random(sum(widths)) for i in ids])
        quantiles = np.split(draws, np.cumsum(widths)[:-1], axis=1)
        for rule, quantile in zip(self._rules, quantiles, strict=True):
            nominal = self.parameters[rule.name].nominal[rule.parts]
            drawn = rule.variation.values(nominal, quantile)
            self.values[rule.name][ids[:, None], rule.parts] = drawn
        for name, values in self.values.items():
            self._owners[name].set(name, ids, values[ids])
