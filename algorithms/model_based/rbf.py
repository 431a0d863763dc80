"""PILCO's controller: an affine map plus radial basis functions, squashed into the limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...envs.body import Array
from ...envs.small.cost import features, plain_columns
from ...envs.spec import ActionLayout, ObservationLayout
from ..ops import Ops
from ..stored import Extras, StoredPolicy
from .gp import scales_of

Parameters = dict[str, Array]


def squash(drive: Array) -> Array:
    """Into [-1, 1], by a function whose moments under a Gaussian have a closed form."""
    wave = np.sin(drive)  # The result is (9 sin x + sin 3x) / 8.
    return np.asarray(wave * (1.5 - 0.5 * wave * wave))


@dataclass(frozen=True)
class RbfPolicy(StoredPolicy):
    """With z the standardized features, the action is squash(z·gain + bias + bells(z)·weights).

    The features are those of the observation followed by the state: earlier actions, newest first.
    """

    kind = "rbf"

    observations: ObservationLayout
    actions: ActionLayout
    angles: tuple[int, ...]
    mean: Array
    spread: Array
    parameters: Parameters
    """`gain`, `bias`, `weights`, and the bells' `centres` and shared `log_lengths`."""
    noise: float = 0.0
    """The deviation of what is added to each action, as a share of the largest."""

    @property
    def state_size(self) -> int:
        return len(self.mean) - len(self.angles) - self.observations.size

    def redrawn(self, seen: Array, bases: int, rng: np.random.Generator) -> Self:
        """With small random parameters, and its bells around the rows `seen`."""
        z = self.standardize(features(seen[rng.integers(len(seen), size=bases)], self.angles))
        inputs, outputs = len(self.mean), self.actions.size
        parameters = {
            "gain": rng.normal(0, 0.02, (inputs, outputs)),
            "bias": rng.normal(0, 0.1, outputs),
            "weights": rng.normal(0, 0.1, (bases, outputs)),
            "centres": z + rng.normal(0, 0.7, z.shape),
            "log_lengths": np.full(inputs, 0.4),
        }
        return replace(self, parameters=parameters)

    def rescaled(self, seen: Array) -> Self:
        """The same function, with its features standardized over the rows `seen`."""
        values, old = features(seen, self.angles), self.parameters
        mean, spread = values.mean(axis=0), scales_of(values)
        shift, ratio = self.standardize(mean), spread / self.spread
        parameters = old | {
            "gain": old["gain"] * ratio[:, None],
            "bias": old["bias"] + shift @ old["gain"],
            "centres": (old["centres"] - shift) / ratio,
            "log_lengths": old["log_lengths"] - np.log(ratio),
        }
        return replace(self, mean=mean, spread=spread, parameters=parameters)

    def vector(self, named: Parameters | None = None) -> Array:
        """The parameters in one row, or other arrays of their names, such as a gradient."""
        return np.concatenate(
            [(named or self.parameters)[name].ravel() for name in self.parameters]
        )

    def moved_to(self, vector: Array) -> Self:
        parameters, at = {}, 0
        for name, old in self.parameters.items():
            parameters[name], at = vector[at : at + old.size].reshape(old.shape), at + old.size
        return replace(self, parameters=parameters)

    def standardize(self, values: Array) -> Array:
        return np.asarray((values - self.mean) / self.spread)

    @cached_property
    def _exponents(self) -> tuple[Array, Array, Array]:
        """The bells' logarithms are z·first + z²·second + third."""
        precision, centres = np.exp(-2 * self.parameters["log_lengths"]), self.parameters["centres"]
        return (centres * precision).T, -0.5 * precision[:, None], -0.5 * centres**2 @ precision

    def drive(self, z: Array) -> Array:
        """The action before squashing."""
        (first, second, third), p = self._exponents, self.parameters
        bells = np.exp(np.maximum(z @ first + ((z * z) @ second + third), -100))
        return np.asarray(z @ p["gain"] + p["bias"] + bells @ p["weights"])

    def gradient(self, z: Array, bells: Array, by_drive: Array) -> Parameters:
        """By the parameters, given a gradient by each row's drive."""
        p, precision = self.parameters, np.exp(-2 * self.parameters["log_lengths"])
        centres = p["centres"]
        by_exponent = by_drive @ p["weights"].T * bells
        mass, moment = by_exponent.sum(axis=0), by_exponent.T @ z
        squares = by_exponent.sum(axis=1) @ z**2 - 2 * (moment * centres).sum(0) + mass @ centres**2
        return {
            "gain": z.T @ by_drive,
            "bias": by_drive.sum(axis=0),
            "weights": bells.T @ by_drive,
            "centres": (moment - mass[:, None] * centres) * precision,
            "log_lengths": squares * precision,
        }

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        seen = features(np.hstack((obs, state), dtype=float), self.angles)
        unit = squash(self.drive(self.standardize(seen)))
        if self.noise and rng:
            unit = rng.normal(unit, self.noise).clip(-1, 1)
        state = np.hstack((unit, state), dtype=np.float32)[:, : self.state_size]
        return self.actions.decode(unit.astype(np.float32)), state, {}

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        def product(x: Any, matrix: Array, bias: Array | float = 0.0) -> Any:
            return ops.linear(
                x, ops.constant(matrix), ops.constant(np.zeros(matrix.shape[1]) + bias)
            )

        p, size = self.parameters, self.observations.size + self.state_size
        obs = ops.concat((obs, state)) if self.state_size else obs
        if self.angles:
            turning = ops.concat([obs[:, i : i + 1] for i in self.angles])
            plain = [obs[:, i : i + 1] for i in plain_columns(size, self.angles).tolist()]
            obs = ops.concat([*plain, ops.activate("sin", turning), ops.activate("cos", turning)])
        z = (obs - self.mean) * (1 / self.spread)
        drive = product(z, p["gain"], p["bias"])
        if len(p["centres"]):
            first, second, third = self._exponents
            bells = ops.activate("exp", product(z, first, third) + product(z * z, second))
            drive = drive + product(bells, p["weights"])
        unit = ops.activate("sin", drive) * (9 / 8) + ops.activate("sin", drive * 3.0) * (1 / 8)
        state = ops.concat((unit, state))[:, : self.state_size] if self.state_size else state
        return self.actions.decode(unit, ops.clip), state
