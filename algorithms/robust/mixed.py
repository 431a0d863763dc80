"""Mixed H2/H-infinity policy iteration for dx = (A x + B u) dt + D dw, with u = -K x.

The inner loop finds the worst disturbance w = L x for a gain, and the outer one improves the gain.
SciPy is imported late, because the family's settings load this module.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...envs.body import Array

TOLERANCE = 1e-11
ROUNDING = 1e-4
"""Near the smallest feasible gamma P is huge, and rounding can keep changing this share of it."""
MAX_ITERATIONS = 200
CHUNK = 65_536


@dataclass(frozen=True)
class MixedSolution:
    K: Array
    """The control is u = -K x."""
    P: Array
    """Solves the game's Riccati equation. tr(D' P D) bounds the squared H2 norm."""
    L: Array
    """The worst disturbance is w = L x."""
    traces: tuple[float, ...]
    """tr P after each outer iteration."""


@dataclass(frozen=True)
class _Game:
    D: Array
    Q: Array
    R: Array
    gamma: float

    @classmethod
    def of(cls, n: int, m: int, D: ArrayLike, Q: ArrayLike, R: ArrayLike, gamma: float) -> "_Game":
        game = cls(_matrix("D", D, n), _matrix("Q", Q, n, n), _matrix("R", R, m, m), float(gamma))
        if not game.gamma > 0:
            raise ValueError(f"gamma should be above zero (got {gamma})")
        if not (np.allclose(game.Q, game.Q.T) and _semidefinite(game.Q)):
            raise ValueError("Q should be symmetric and positive semidefinite")
        if not (np.allclose(game.R, game.R.T) and np.linalg.eigvalsh(game.R)[0] > 0):
            raise ValueError("R should be symmetric and positive definite")
        return game

    def iterate(
        self, K: Array, value: Callable[[Array, Array, Array], Array], BtP: Callable[[Array], Array]
    ) -> MixedSolution:
        """`value(K, N, W)` solves F' P + P F + W = 0 for F = A - B K + N."""
        D, traces = self.D, []
        for _ in range(MAX_ITERATIONS):
            P, own = np.zeros_like(self.Q), self.Q + K.T @ self.R @ K
            changes = [np.inf]
            for _ in range(MAX_ITERATIONS):
                L = D.T @ P / self.gamma**2
                before, P = P, value(K, D @ L, own - P @ D @ L)
                if not _semidefinite(P) or _settled(P, before, changes):
                    break
            if not (_semidefinite(P) and changes[-1] < ROUNDING):
                raise ValueError(f"the gain {K.tolist()} is not admissible at gamma = {self.gamma}")
            K = np.linalg.solve(self.R, BtP(P))
            traces.append(float(np.trace(P)))
            # The trace falls until only rounding moves it.
            if len(traces) > 1 and traces[-1] >= traces[-2] * (1 - TOLERANCE):
                return MixedSolution(K, P, D.T @ P / self.gamma**2, tuple(traces))
        raise ValueError(f"policy iteration did not settle at gamma = {self.gamma}")


def _settled(P: Array, before: Array, changes: list[float]) -> bool:
    """Note the relative change. It is over when that is tiny, or is small and no longer falls."""
    changes.append(float(np.linalg.norm(P - before) / (np.linalg.norm(P) or 1)))
    return changes[-1] < TOLERANCE or changes[-2] <= changes[-1] < ROUNDING


def _semidefinite(matrix: Array) -> bool:
    finite = np.isfinite(matrix).all()
    return bool(finite and np.linalg.eigvalsh(matrix)[0] >= -1e-9 * np.abs(matrix).max())


def _matrix(name: str, value: ArrayLike, rows: int, columns: int | None = None) -> Array:
    matrix = np.asarray(value, float)
    if matrix.ndim < 2 and matrix.size in (rows, rows * (columns or 1)):
        matrix = matrix.reshape(rows, -1)
    if matrix.ndim != 2 or matrix.shape != (rows, columns or matrix.shape[1]):
        raise ValueError(f"{name} should be {rows} x {columns or 'any'}, not {np.shape(value)}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return matrix


def _admissible(A: Array, B: Array, game: _Game, K: Array) -> bool:
    """Whether K stabilizes, and keeps the H-infinity norm from w to the cost below gamma."""
    closed = A - B @ K
    if np.linalg.eigvals(closed).real.max() >= 0:
        return False
    push, cost = game.D @ game.D.T / game.gamma**2, game.Q + K.T @ game.R @ K
    roots = np.linalg.eigvals(np.block([[closed, push], [-cost, -closed.T]]))
    return bool((np.abs(roots.real) > 1e-8 * np.abs(roots) + 1e-13 * np.abs(roots).max()).all())


def _starts(A: Array, B: Array, game: _Game) -> Iterator[Array]:
    """Gains that may be admissible: the LQR's, and then those of games with a smaller gamma."""
    from scipy.linalg import block_diag, solve_continuous_are

    width = game.D.shape[1]
    # A mode that costs nothing must be stabilized too.
    Q = game.Q + 1e-10 * (np.trace(game.Q) or 1) * np.eye(len(A))
    for gamma in (np.inf, *(game.gamma * (1 - 0.25 ** np.arange(1, 12))), game.gamma):
        # Where there is no solution, SciPy raises or returns nonsense.
        with suppress(np.linalg.LinAlgError, ValueError):
            inputs, weights = np.hstack((B, game.D / gamma)), block_diag(game.R, -np.eye(width))
            P = solve_continuous_are(A, inputs, Q, weights)
            yield np.linalg.solve(game.R, B.T @ P)


def mixed_h2_hinf(
    A: ArrayLike,
    B: ArrayLike,
    D: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    gamma: float,
    K0: ArrayLike | None = None,
) -> MixedSolution:
    """The gain with the least bound on the H2 norm whose H-infinity norm is below `gamma`.

    Raises `ValueError` if there is none, or if a given starting gain `K0` is not admissible.
    """
    from scipy.linalg import solve_continuous_lyapunov

    n = len(np.atleast_2d(A))
    a, b = _matrix("A", A, n, n), _matrix("B", B, n)
    game = _Game.of(n, b.shape[1], D, Q, R, gamma)
    starts = _starts(a, b, game) if K0 is None else [_matrix("K0", K0, b.shape[1], n)]
    K = next((K for K in starts if _admissible(a, b, game, K)), None)
    if K is None:
        what = f"gamma = {gamma} is infeasible: no gain can" if K0 is None else "K0 does not"
        raise ValueError(f"{what} stabilize the plant with an H-infinity norm below {gamma}")

    def value(K: Array, N: Array, W: Array) -> Array:
        P = solve_continuous_lyapunov((a - b @ K + N).T, -W)
        return np.asarray((P + P.T) / 2)

    try:
        return game.iterate(K, value, lambda P: b.T @ P)
    except ValueError:
        raise ValueError(f"gamma = {gamma} is too nearly infeasible for double precision") from None


def mixed_h2_hinf_from_samples(
    states: ArrayLike,
    controls: ArrayLike,
    dt: float,
    D: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    gamma: float,
    K0: ArrayLike,
) -> MixedSolution:
    """The same without A and B, from an admissible `K0` and recorded trajectories.

    `states` is `[T + 1, n]` and `controls` is `[T, m]`, each held for `dt` seconds. A leading axis
    on both holds several trajectories. The controls need noise besides any feedback.
    """
    x, u = np.asarray(states, float), np.asarray(controls, float)
    if x.ndim not in (2, 3) or u.shape[:-1] != (*x.shape[:-2], x.shape[-2] - 1):
        raise ValueError(f"states {x.shape} should have one more step than controls {u.shape}")
    if not (dt > 0 and np.isfinite(x).all() and np.isfinite(u).all()):
        raise ValueError("dt should be above zero, and the samples finite")
    n, m = x.shape[-1], u.shape[-1]
    game, (i, j) = _Game.of(n, m, D, Q, R, gamma), np.triu_indices(n)
    before, after = (part.reshape(-1, n) for part in (x[..., :-1, :], x[..., 1:, :]))
    rates = _rates(before, after, u.reshape(-1, m), dt)
    # P is the sum of its upper entries times these, which the rates map to A' P + P A and B' P.
    basis = np.zeros((len(i), n, n))
    basis[range(len(i)), i, j] = basis[range(len(i)), j, i] = 1
    drifts = np.tensordot(rates[: len(i)].T, basis, 1)
    gains = rates[len(i) : -1].T.reshape(-1, m, n)

    def value(K: Array, N: Array, W: Array) -> Array:
        half = N.T @ basis - K.T @ gains
        operator = (drifts + half + half.swapaxes(1, 2))[:, i, j]
        return np.tensordot(np.linalg.solve(operator.T, -W[i, j]), basis, 1)

    start = _matrix("K0", K0, m, n)
    try:
        return game.iterate(start, value, lambda P: np.tensordot(P[i, j], gains, 1))
    except ValueError as error:
        raise ValueError(f"{error}, as far as these samples tell. More of them may help.") from None


def _rates(before: Array, after: Array, controls: Array, dt: float) -> Array:
    """Fits d(x' P x) = [x' (A' P + P A) x + 2 u' B' P x + c] dt + noise, for each entry of P.

    The trapezoid rule removes the bias of the order of dt, but its end point shares the step's
    noise. So the step's start is the instrument. The noise grows with the state, so steps far
    from the origin get less weight.
    """
    i, j = np.triu_indices(before.shape[1])

    def terms(x: Array, u: Array) -> Array:
        cross = 2 * (u[:, :, None] * x[:, None]).reshape(len(x), -1)
        return np.hstack((x[:, i] * x[:, j] * np.where(i == j, 1, 2), cross, np.ones((len(x), 1))))

    precision = np.linalg.pinv(before.T @ before / max(len(before), 1))
    sums: Any = np.zeros((2, *2 * terms(before[:1], controls[:1]).shape[1:]))
    for first in range(0, len(before), CHUNK):
        rows = slice(first, first + CHUNK)
        start, end = (terms(x[rows], controls[rows]) for x in (before, after))
        weighted = start.T / (
            np.vecdot(before[rows] @ precision, before[rows]) + 0.1 * len(precision)
        )
        sums += weighted @ start, weighted @ end
    size = np.sqrt(np.diag(sums[0])) + 1e-300
    if np.linalg.matrix_rank(sums[0] / size / size[:, None], 1e-10) < len(size):
        raise ValueError("the samples do not excite the plant: add noise to the controls")
    return np.linalg.solve((sums[0] + sums[1]) * dt / 2, (sums[1] - sums[0])[:, : len(i)])
