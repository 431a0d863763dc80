"""Fitting a simulator's parameters to logged motion, with their uncertainty.

Each draw of the `randomize` block is a variable from 0 to 1, and the block is the prior. The fit
is Gauss-Newton on the open-loop error, with one simulated instance for each variable's slope.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..tracking.errors import UserError
from .body import Array
from .motion import read_motions
from .playback import Playback, Stretch, stretches
from .randomize import Randomizer, Variation
from .recipe import EnvRecipe
from .task import TaskEnv

Map = Callable[[Callable[[Array], Array], Iterable[Array]], Iterable[Array]]
RANDOM_BY_NATURE = ("sensor_noise", "push_force", "push_interval", "push_duration")
HELD_OUT, FEWEST_STEPS = 0.2, 40
ITERATIONS, NUDGE, STRIDES = 10, 0.02, np.array([1.0, 0.5, 0.2])
ENOUGH = 0.003
"""The fit ends when an iteration shrinks the error by less than this share."""
PILOT_STEPS = 800
"""A long log is first fitted on this many steps, which leaves few iterations for all of it."""
PRIOR_DEVIATION = 12**-0.5
UNDETERMINED = 0.5
"""A variable is undetermined if this share of its prior deviation is left."""


@dataclass(frozen=True)
class Estimate:
    key: str
    """In `randomize`."""
    kind: str
    """Whether the numbers are a `scale`, an `offset` or, for `range`, the parameter itself."""
    unit: str
    prior: tuple[float, float]
    value: float
    interval: tuple[float, float]
    """95%."""
    determined: bool
    bounds: tuple[float, float]
    """To train with."""
    at_limit: bool
    """Whether the truth may lie outside the prior."""


@dataclass(frozen=True)
class Fit:
    estimates: list[Estimate]
    randomize: dict[str, Any]
    channels: list[tuple[str, str]]
    """The reading and the joint or axis of each column in `held_out`."""
    held_out: dict[str, Array]
    """The `real`, `nominal` and `fitted` motion as `[step, channel]`, over steps not fitted to."""
    dt: float
    seconds: float
    """Of data."""

    def errors(self) -> dict[str, dict[str, float]]:
        """The root mean square error of each reading, on the held-out steps."""
        kinds = np.array([kind for kind, _ in self.channels])
        misses = {
            name: self.held_out[name] - self.held_out["real"] for name in ("nominal", "fitted")
        }
        return {
            kind: {k: float(np.mean(x[:, kinds == kind] ** 2) ** 0.5) for k, x in misses.items()}
            for kind in kinds.tolist()
        }


def _load(recipe: EnvRecipe, paths: Sequence[Path]) -> tuple[Playback, Randomizer, float]:
    with closing(recipe.make(1)) as env:
        if not isinstance(env, TaskEnv):
            raise UserError("env: identify needs a Task on a Body, whose commands it can play")
        env.restart(np.zeros(1, int))
        parts: list[Stretch] = []
        compared: dict[str, Sequence[str]] = {}
        for path in paths:
            for motion in read_motions(path):
                if np.ptp(motion.times) < 2 * env.body.dt:
                    continue
                try:
                    own, channels = stretches(motion, env.body)
                except UserError as error:
                    raise UserError(f"{path}: {error}") from None
                if channels != (compared := compared or channels):
                    raise UserError(f"{path} holds other readings than the logs before it")
                parts += own
    if sum(part.counted.sum() for part in parts) < FEWEST_STEPS:
        raise UserError(f"the logs are too short: they should cover {FEWEST_STEPS} steps or more")
    return Playback(recipe, parts, compared), env.randomizer, env.body.dt


def _first(playback: Playback, steps: int) -> Playback:
    parts = []
    for stretch in playback.stretches:
        if steps > 0:
            parts.append(stretch.part(steps))
        steps -= len(stretch.commands)
    return replace(playback, stretches=parts)


def _redundancy(residuals: Array) -> Array:
    """How many steps of each channel count as one, because their errors go together."""
    spectrum = np.abs(np.fft.rfft(residuals, 2 * len(residuals), axis=0)) ** 2
    lagged = np.fft.irfft(spectrum, axis=0)[: len(residuals)]
    positive = np.logical_and.accumulate(lagged > 0)
    steps: Array = 2 * (lagged * positive).sum(axis=0) / (lagged[0] + 1e-300) - 1
    return steps.clip(min=1)


class _Problem:
    def __init__(self, playback: Playback, run: Map, parts: int) -> None:
        self._playback, self._run, self._parts = playback, run, parts
        kinds = [kind for kind, names in playback.channels.items() for _ in names]
        # With a measured tip, an encoder's zero is free to differ from its joint's.
        self.free_zero = (np.array(kinds) == "position") & ("tip" in kinds)

    def residuals(self, candidates: Array) -> Array:
        shares = np.array_split(candidates, min(self._parts, len(candidates)))
        misses = np.concatenate(list(self._run(self._playback, shares))) - self._playback.measured
        misses = np.nan_to_num(misses, nan=1e3).clip(-1e3, 1e3)
        return np.asarray(misses - self.free_zero * misses.mean(axis=1, keepdims=True))

    def _linearized(self, point: Array, nudges: Array) -> tuple[Array, Array, Array]:
        """The weighted residuals, their slopes, and each channel's variance."""
        misses = self.residuals(np.vstack((point, point + np.diag(nudges))))
        # Each channel is weighted by its own error, which makes the units moot.
        variance = np.mean(misses[0] ** 2, axis=0) + 1e-14
        misses = (misses * (variance * _redundancy(misses[0])) ** -0.5).reshape(len(misses), -1)
        return misses[0], (misses[1:] - misses[0]).T / nudges, variance

    def solve(self, best: Array) -> tuple[Array, Array]:
        """From a first guess to the most probable variables, and their deviations."""
        from scipy.optimize import lsq_linear

        prior = np.eye(len(best)) / PRIOR_DEVIATION
        for _ in range(ITERATIONS):
            point, nudges = best, np.where(best < 0.5, NUDGE, -NUDGE)
            misses, slopes, variance = self._linearized(point, nudges)
            system = np.vstack((slopes, prior)), np.append(-misses, prior @ (0.5 - best))
            tried = best + STRIDES[:, None] * lsq_linear(*system, (-best, 1 - best), "bvls").x
            variances = np.mean(self.residuals(tried) ** 2, axis=1) + 1e-14
            gains = np.log(variance / variances).mean(axis=1) / 2
            if gains.max() > 0:
                best = tried[gains.argmax()].clip(0, 1)
            if gains.max() < ENOUGH:
                break
        # A one-sided slope's own error would pass for information on variables that the data
        # cannot tell apart. In a product with the slope from the other side, it counts against.
        inside = np.abs(point - nudges - 0.5) <= 0.5
        product = slopes.T @ self._linearized(point, np.where(inside, -nudges, nudges / 2))[1]
        strengths, directions = np.linalg.eigh((product + product.T) / 2)
        return best, np.sqrt(directions**2 @ (1 / (strengths.clip(0) + PRIOR_DEVIATION**-2)))


def _estimate(
    key: str, rule: Variation, unit: str, best: float, deviation: float, margin: float
) -> Estimate:
    def around(half: float) -> tuple[float, float]:
        low, high = (
            float(f"{rule.amount(x):.5g}") for x in np.clip([best - half, best + half], 0, 1)
        )
        return low, high

    determined = bool(deviation < UNDETERMINED * PRIOR_DEVIATION)
    bounds = around(2 * deviation + margin) if determined else rule.bounds
    # Zero is a physical limit, and nothing lies beyond it.
    at_limit = determined and (best > 0.995 or (best < 0.005 and rule.bounds[0] != 0))
    unit, value = "ratio" if rule.scale else unit, float(rule.amount(best))
    figures = (rule.bounds, value, around(1.96 * deviation), determined, bounds, bool(at_limit))
    return Estimate(key, rule.kind, unit, *figures)


class Identification:
    """Of the parameters in `recipe.randomize`. Making one reads the logs, and refuses mistakes."""

    def __init__(self, recipe: EnvRecipe, paths: Sequence[Path]) -> None:
        block = recipe.randomize
        self._kept = {k: x for k, x in block.items() if k.partition("/")[0] in RANDOM_BY_NATURE}
        if not (fitted := {key: rule for key, rule in block.items() if key not in self._kept}):
            raise UserError("randomize: this block says what to fit, and between which bounds")
        self._whole, self._randomizer, self._dt = _load(replace(recipe, randomize=fitted), paths)

    def fit(self, margin: float, run: Map = map, parts: int = 1) -> Fit:
        """`run` gets each batch of simulations in `parts` pieces."""
        whole, randomizer = self._whole, self._randomizer
        steps = sum(len(stretch.commands) for stretch in whole.stretches)
        fitting = _first(whole, round((1 - HELD_OUT) * steps))
        problem = _Problem(fitting, run, parts)
        best = np.full(len(randomizer.nominal_quantiles), 0.5)
        if steps > 3 * PILOT_STEPS:
            best, _ = _Problem(_first(whole, PILOT_STEPS), run, parts).solve(best)
        best, deviations = problem.solve(best)

        estimates, block, variables = {}, dict(self._kept), zip(best, deviations, strict=True)
        for rule in randomizer.rules:
            parameter, own = randomizer.parameters[rule.name], rule.variation
            for part in rule.parts[: rule.width]:
                key = rule.key if rule.width == 1 else f"{rule.name}/{parameter.parts[part]}"
                x = _estimate(key, own, parameter.unit, *next(variables), margin)
                if own.scale and rule.width > 1 and not parameter.nominal[part]:
                    continue  # such as the mass of a fixed base
                estimates[key] = x
                flags = {flag: True for flag in ("log", "shared") if getattr(own, flag)}
                block[key] = {x.kind: list(x.bounds), **flags}

        real, used = whole.measured, len(fitting.measured)
        nominal = replace(whole, recipe=replace(whole.recipe, randomize={}))(np.zeros((1, 0)))[0]
        held_out = {"real": real[used:]}
        for name, motion in (("nominal", nominal), ("fitted", whole(best[None])[0])):
            held_out[name] = motion[used:] - problem.free_zero * (motion - real)[:used].mean(axis=0)
        channels = [(kind, name) for kind, names in whole.channels.items() for name in names]
        return Fit(list(estimates.values()), block, channels, held_out, self._dt, steps * self._dt)
