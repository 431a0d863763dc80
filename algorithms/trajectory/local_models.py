"""Linear models from a handful of samples, with a Gaussian mixture of all samples as the prior."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from ...envs.body import Array

MOST_ROWS = 3000
RIDGE = 1e-3


def local_moments(
    points: Array, valid: Array, clusters: int, strength: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The mean and covariance over the samples in `[condition, time, sample, value]`.

    Each covariance leans on those of the clusters that its samples fall in, which count as
    `strength` samples (Levine and Abbeel, 2014).
    """
    rows = points[valid]
    count = max(min(clusters, len(rows) // (2 * rows.shape[1])), 1)
    mixture = GaussianMixture(
        count, reg_covar=RIDGE, max_iter=3, random_state=int(rng.integers(2**31))
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(rng.permutation(rows)[:MOST_ROWS])
    membership = np.zeros((*valid.shape, count))
    membership[valid] = mixture.predict_proba(rows)
    samples = valid.sum(axis=2, keepdims=True).clip(min=1)
    mean = (points * valid[..., None]).sum(axis=2) / samples
    centred = (points - mean[:, :, None]) * valid[..., None]
    prior = np.tensordot(membership.sum(axis=2) / samples, mixture.covariances_, 1)
    covariance = (centred.swapaxes(2, 3) @ centred + strength * prior) / (
        samples[..., None] + strength
    )
    return mean, covariance


def regress(mean: Array, covariance: Array, given: slice, wanted: slice) -> tuple[Array, ...]:
    """For each time: the slope, the offset and the noise covariance of `wanted` on `given`."""
    inputs, cross = covariance[:, given, given], covariance[:, given, wanted]
    slope = np.linalg.solve(inputs + RIDGE * np.eye(inputs.shape[1]), cross).swapaxes(1, 2)
    offset = mean[:, wanted] - np.vecdot(slope, mean[:, None, given])
    return slope, offset, covariance[:, wanted, wanted] - slope @ cross
