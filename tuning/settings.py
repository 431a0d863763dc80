"""The `search` section."""

import builtins
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ..tracking.settings import Count, Positive, Settings, Whole

DEFAULT_TRIALS = 20


class Dimension(Settings):
    """How one key varies. Give one of `uniform`, `loguniform`, `int`, `choice` and `layers`."""

    uniform: tuple[float, float] | None = None
    """A number between these bounds."""
    loguniform: tuple[Positive, Positive] | None = None
    """The same, uniform in the logarithm."""
    int: tuple[builtins.int, builtins.int] | None = None
    """A whole number from the first bound to the second."""
    choice: Annotated[list[Any], Field(min_length=1)] | None = None
    """One of these values, which may be lists or blocks."""
    layers: tuple[Whole, Whole] | None = None
    """For `hidden`: the least and the most layers."""
    width: Annotated[list[Count], Field(min_length=1)] | None = None
    """With `layers`: the widths from which each layer takes its own."""
    when: dict[str, Any] = {}
    """Vary this key only if earlier keys of the space took these values, or one in a list."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        bounds = [self.uniform, self.loguniform, self.int, self.layers]
        if [*bounds, self.choice].count(None) != 4:
            raise ValueError("give exactly one of uniform, loguniform, int, choice and layers")
        if (self.layers is None) != (self.width is None):
            raise ValueError("layers and width go together")
        for low, high in filter(None, bounds):
            if low > high:
                raise ValueError(f"the lower bound {low:g} is above the upper bound {high:g}")
        return self


class SearchSettings(Settings):
    space: dict[str, Dimension] = {}
    """Dotted experiment keys and how each varies. By default, the algorithm's own space."""
    method: Literal["optuna", "random", "grid"] = "optuna"
    """How values are chosen. `optuna` is its tree-structured Parzen estimator."""
    scheduler: Literal["asha", "pbt", "none"] = "asha"
    """Stop weak trials early, let them copy strong ones, or train them all to the end."""
    trials: Count | None = None
    """How many trials. With no `seconds` either: 20, or the whole grid."""
    seconds: Positive | None = None
    """Time for the trials, over all sessions. The finalists come on top."""
    rungs: Annotated[int, Field(ge=1, le=6)] = 2
    """`asha`: how many times a trial can be stopped early."""
    reduction: Annotated[float, Field(gt=1)] = 3
    """`asha`: one in this many trials passes a rung, to train this many times as long."""
    rounds: Annotated[int, Field(ge=2)] = 5
    """`pbt`: into how many parts the training is cut."""
    cost: Literal["none", "parameters", "latency"] = "none"
    """A second objective: the policy's weight count, or seconds per action in onnxruntime."""
    cost_limit: Positive | None = None
    """The most that the winner may cost."""
    finalists: Whole = 3
    """How many of the best trials are trained again. With 0, the best trial wins as it is."""
    final_seeds: Annotated[int, Field(ge=2)] = 3
    """The fresh seeds for each finalist."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cost_limit and self.cost == "none":
            raise ValueError("cost_limit needs a cost: parameters or latency")
        budgeted = self.seconds and self.scheduler != "pbt"
        if self.trials is None and not budgeted and self.method != "grid":
            self.trials = DEFAULT_TRIALS
        return self
