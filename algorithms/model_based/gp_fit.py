"""Fitting Gaussian processes: hyperparameters by their evidence, and the sparse approximation."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from ...envs.body import Array
from .gp import Posterior, scales_of

LONGEST, SHORTEST = 100.0, 0.05
"""Length scales, in deviations of their input."""
MAX_SIGNAL_TO_NOISE = 1000.0
EVIDENCE_POINTS = 300
"""Hyperparameters are fitted to a sample of this many points."""
JITTER = 1e-8


def correlation(a: Array, b: Array) -> Array:
    """The unit kernel between points that have been divided by the length scales."""
    return np.asarray(np.exp(-0.5 * np.minimum(cdist(a, b, "sqeuclidean"), 200)))


def _inverted(matrix: Array) -> tuple[Array, float]:
    """The inverse and the log-determinant."""
    factor = cholesky(matrix, lower=True, check_finite=False)
    half = lapack.dpotri(factor, lower=True)[0]
    return half + np.tril(half, -1).T, 2 * np.log(factor.diagonal()).sum()


def evidence(logs: Array, x: Array, y: Array) -> tuple[float, Array]:
    """Minus the log marginal likelihood, less a constant, and its gradient.

    `logs` are of the length scales, the signal's deviation and the noise's over the signal's.
    """
    scaled, (signal, ratio) = x * np.exp(-logs[:-2]), np.exp(2 * logs[-2:])
    kernel = correlation(scaled, scaled)
    inverse, log_determinant = _inverted(kernel + ratio * np.eye(len(x)))
    weights = inverse @ y
    misfit = y @ weights / signal
    surplus = inverse - np.outer(weights, weights / signal)
    product = surplus * kernel
    by_length = product.sum(axis=1) @ scaled**2 - (product @ scaled * scaled).sum(axis=0)
    gradient = np.append(by_length, (len(x) - misfit, ratio * surplus.trace()))
    return 0.5 * (misfit + log_determinant) + len(x) * logs[-2], gradient


def _hyperparameters(x: Array, y: Array, known: Array | None) -> Array:
    """The better of a search from a neutral guess and one from the `known` logarithms."""
    spread, size = scales_of(x), max(np.sqrt(np.mean(y**2)), 1e-6)
    low = np.log([*SHORTEST * spread, size / 100, 1 / MAX_SIGNAL_TO_NOISE])
    high = np.log([*LONGEST * spread, size * 100, 100])
    guesses = [np.log([*2 * spread, size, 0.1]), *([] if known is None else [known])]
    fits = [
        minimize(
            evidence,
            guess.clip(low, high),
            (x - x.mean(axis=0), y),
            "L-BFGS-B",
            jac=True,
            bounds=np.stack((low, high), axis=1),
            options={"maxiter": 60, "ftol": 1e-6},
        )
        for guess in guesses
    ]
    return np.asarray(min(fits, key=lambda fit: fit.fun).x)


def _inducing(scaled: Array, count: int) -> Array:
    """Greedily, the point that those before it explain least: a pivoted Cholesky factorization."""
    left, rows, chosen = np.ones(len(scaled)), np.zeros((count, len(scaled))), np.zeros(count, int)
    for i in range(count):
        chosen[i] = pick = left.argmax()
        column = correlation(scaled[pick : pick + 1], scaled)[0] - rows[:i, pick] @ rows[:i]
        rows[i] = column / np.sqrt(max(left[pick], 0) + JITTER)
        left -= rows[i] ** 2
        left[pick] = -np.inf
    return chosen


def _condition(x: Array, y: Array, logs: Array, inducing: int) -> tuple[Array, ...]:
    """One output's fields of a `Posterior`. The sparse one is Titsias's (2009)."""
    lengths, (signal, ratio) = np.exp(logs[:-2]), np.exp(2 * logs[-2:])
    scaled = x / lengths
    if len(x) <= inducing:
        inverse, _ = _inverted(correlation(scaled, scaled) + ratio * np.eye(len(x)))
        return x, lengths, signal, signal * ratio, inverse @ y / signal, inverse / signal
    chosen, eye = _inducing(scaled, inducing), np.eye(inducing)
    cross = correlation(scaled[chosen], scaled)
    whiten = solve_triangular(
        cholesky(cross[:, chosen] + JITTER * eye, lower=True), eye, lower=True
    )
    white = whiten @ cross
    factor = cholesky(white @ white.T + ratio * eye, lower=True), True
    weights = whiten.T @ cho_solve(factor, white @ y)
    inverse = whiten.T @ (eye - ratio * cho_solve(factor, eye)) @ whiten
    return x[chosen], lengths, signal, signal * ratio, weights / signal, inverse / signal


def fit(
    x: Array, y: Array, inducing: int, rng: np.random.Generator, earlier: Posterior | None = None
) -> Posterior:
    """Regress each column of `y` on `x`. Beyond `inducing` rows the model is sparse."""
    sample, outputs = rng.permutation(len(x))[:EVIDENCE_POINTS], []
    for i, target in enumerate(y.T):
        known = None
        if earlier:
            variances = earlier.signal[i], earlier.noise[i] / earlier.signal[i]
            known = np.log([*earlier.lengths[i], *np.sqrt(variances)])
        logs = _hyperparameters(x[sample], target[sample], known)
        outputs.append(_condition(x, target, logs, inducing))
    return Posterior(*map(np.array, zip(*outputs, strict=True)))
