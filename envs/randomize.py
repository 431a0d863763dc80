"""Domain randomization: the `randomize` section, and the draws at each reset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from pydantic import model_validator

from ..tracking.errors import UserError, unknown
from ..tracking.settings import Settings, parse
from .body import Array, Parameter
from .streams import Streams

SIDES = ("low", "high")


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

    @property
    def kind(self) -> str:
        return "scale" if self.scale else "offset" if self.offset else "range"

    def amount(self, quantile: Any) -> Any:
        """The factor, offset or value that lies this share of the way between the bounds."""
        low, high = self.bounds
        return low * (high / low) ** quantile if self.log else low + (high - low) * quantile

    def nearest(self, nominal: Array) -> Array:
        """The quantile that changes each nominal value least."""
        still = np.ones_like(nominal) if self.scale else nominal * (not self.offset)
        still, low, high = still.clip(*self.bounds), *self.bounds
        if self.log:
            still, low, high = np.log(still), np.log(low), np.log(high)
        return np.asarray((still - low) / (high - low or 1))

    def values(self, nominal: Array, quantile: Array) -> Array:
        amount = self.amount(quantile)
        if self.scale:
            return np.asarray(nominal * amount)
        return np.asarray(amount + (nominal if self.offset else np.zeros_like(nominal)))


class Owner(Protocol):
    parameters: dict[str, Parameter]

    def set(self, name: str, ids: Array, values: Array) -> None: ...


@dataclass(frozen=True)
class Rule:
    key: str
    name: str
    parts: list[int]
    variation: Variation

    @property
    def width(self) -> int:
        """How many numbers are drawn for it."""
        return 1 if self.variation.shared else len(self.parts)


@dataclass(frozen=True)
class Ranges:
    """How much of the randomization is in force, under automatic domain randomization."""

    reach: Array
    """For each key in order, its low and its high bound: 0 at the nominal value, 1 as written."""
    probes: float
    """The share of episodes with one parameter at a bound."""
    score: str
    """The measure that such an episode reports."""


class Randomizer:
    """Draws each instance's parameters. A key is `name` or, for one part, `name/part`."""

    def __init__(self, section: Mapping[str, Any], owners: Sequence[Owner], streams: Streams):
        self._owners = {name: owner for owner in owners for name in owner.parameters}
        self.parameters = {name: owner.parameters[name] for name, owner in self._owners.items()}
        self._streams = streams
        # Sorted, so that a part's rule overrides its parameter's and the order in the file is moot.
        self.rules = [self._rule(key, section[key]) for key in sorted(section)]
        self.values = {
            rule.name: np.tile(self.parameters[rule.name].nominal, (streams.size, 1))
            for rule in self.rules
        }
        """The `[instance, part]` values now in force, for each randomized parameter."""
        self.ranges: Ranges | None = None
        self.probes = np.tile([-1.0, 0.0], (streams.size, 1))
        """The bound that each instance's episode is at, or -1, and that bound's reach."""
        self.quantiles: Array | None = None
        """If set, `[instance, draw]` numbers from 0 to 1 that stand in for the random ones."""
        self._widths = [rule.width for rule in self.rules]

    def current(self, name: str) -> Array:
        if name in self.values:
            return self.values[name]
        if name not in self.parameters:
            raise unknown("parameter", name, self.parameters)
        return np.tile(self.parameters[name].nominal, (self._streams.size, 1))

    def _rule(self, key: str, setting: Any) -> Rule:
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
        return Rule(key, name, parts, variation)

    def draw(self, ids: Array) -> None:
        if not self.rules:
            return
        draws = np.array([self._streams.parameters[i].random(sum(self._widths)) for i in ids])
        if self.quantiles is not None:
            draws = self.quantiles[ids]
        elif self.ranges:
            draws = self._within(self.ranges, ids, draws)
        quantiles = np.split(draws, np.cumsum(self._widths)[:-1], axis=1)
        for rule, quantile in zip(self.rules, quantiles, strict=True):
            nominal = self.parameters[rule.name].nominal[rule.parts]
            drawn = rule.variation.values(nominal, quantile)
            self.values[rule.name][ids[:, None], rule.parts] = drawn
        for name, values in self.values.items():
            self._owners[name].set(name, ids, values[ids])

    @cached_property
    def nominal_quantiles(self) -> Array:
        """For each draw, the value that leaves its parameter nearest to the nominal one."""
        nearest = (
            r.variation.nearest(self.parameters[r.name].nominal[r.parts]) for r in self.rules
        )
        pairs = zip(self.rules, nearest, strict=True)
        return np.hstack([x.mean() if rule.variation.shared else x for rule, x in pairs])

    def _within(self, ranges: Ranges, ids: Array, draws: Array) -> Array:
        owner = np.repeat(np.arange(len(self.rules)), self._widths)
        room = np.array([0, 1]) - self.nominal_quantiles[:, None]
        bounds = self.nominal_quantiles[:, None] + room * ranges.reach.reshape(-1, 2)[owner]
        draws = np.asarray(bounds[:, 0] + draws * (bounds[:, 1] - bounds[:, 0]))
        # Each key's bound is probed equally often, however many parts the key has.
        columns, sides = room.nonzero()
        chances = 1 / np.array(self._widths)[owner[columns]]
        self.probes[ids] = -1, 0
        for row, index in enumerate(ids):
            rng = self._streams.parameters[index]
            if len(columns) and rng.random() < ranges.probes:
                drawn = rng.choice(len(columns), p=chances / chances.sum())
                column, side = columns[drawn], sides[drawn]
                draws[row, column], bound = bounds[column, side], 2 * owner[column] + side
                self.probes[index] = bound, ranges.reach[bound]
        return draws
