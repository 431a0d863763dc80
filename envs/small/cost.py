"""Costs that a task offers to model-based learners, as functions of its observation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..body import Array


@cache
def plain_columns(size: int, angles: tuple[int, ...]) -> Array:
    return np.delete(np.arange(size), list(angles))


def features(obs: Array, angles: tuple[int, ...]) -> Array:
    """The values that are not angles, then the angles' sines, then their cosines."""
    if not angles:
        return obs
    turning = obs.take(angles, axis=-1)
    plain = obs.take(plain_columns(obs.shape[-1], angles), axis=-1)
    return np.concatenate((plain, np.sin(turning), np.cos(turning)), axis=-1)


def through_features(slope: Array, obs: Array, angles: tuple[int, ...]) -> Array:
    """Turn a gradient with respect to `features(obs)` into one with respect to `obs`."""
    if not angles:
        return slope
    plain, turning = plain_columns(obs.shape[-1], angles), obs.take(angles, axis=-1)
    sines, cosines = np.split(slope[..., len(plain) :], 2, axis=-1)
    result = np.empty((*slope.shape[:-1], obs.shape[-1]))
    result[..., plain] = slope[..., : len(plain)]
    result[..., angles] = sines * np.cos(turning) - cosines * np.sin(turning)
    return result


@dataclass(frozen=True, kw_only=True)
class StateCost(ABC):
    """Subclasses are frozen dataclasses of plain values, so that a checkpoint can hold them."""

    angles: tuple[int, ...] = ()
    """The observation's angles, which models and policies see as sines and cosines."""

    @abstractmethod
    def __call__(self, obs: Array) -> Array:
        """The cost of reaching each `[..., value]` observation."""

    def gradient(self, obs: Array) -> Array:
        """By central differences, unless a subclass knows better."""
        nudges = 1e-5 * np.eye(obs.shape[-1])
        return np.stack([(self(obs + h) - self(obs - h)) / 2e-5 for h in nudges], axis=-1)


@dataclass(frozen=True, kw_only=True)
class SaturatingCost(StateCost):
    """The mean over `widths` of 1 - exp(-d² / 2 width²), for a point's distance d from `target`."""

    point: tuple[tuple[float, ...], ...]
    """The matrix that gives the point from the observation's `features`."""
    target: tuple[float, ...]
    widths: tuple[float, ...]

    def miss(self, obs: Array) -> Array:
        return np.asarray(features(obs, self.angles) @ np.transpose(self.point) - self.target)

    def distance(self, obs: Array) -> Array:
        return np.asarray(np.linalg.norm(self.miss(obs), axis=-1))

    def _bells(self, miss: Array) -> Array:
        return np.asarray(np.exp(np.vecdot(miss, miss)[..., None] * -0.5 / np.square(self.widths)))

    def __call__(self, obs: Array) -> Array:
        return np.asarray(1 - self._bells(self.miss(obs)).mean(axis=-1))

    def gradient(self, obs: Array) -> Array:
        miss = self.miss(obs)
        pull = self._bells(miss) @ (1 / np.square(self.widths) / len(self.widths))
        return through_features(pull[..., None] * miss @ np.array(self.point), obs, self.angles)
