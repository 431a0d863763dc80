"""Mixed H2/H-infinity control and the dynamic game, against known answers and SciPy."""

from math import inf

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from rollyard.algorithms.robust import mixed_h2_hinf, mixed_h2_hinf_from_samples
from rollyard.algorithms.robust.game import Game
from rollyard.envs.pushed import PushModel
from scipy.linalg import block_diag, expm, solve_continuous_are

A, B = np.array([[0.0, 1], [2, -1]]), np.array([[0.0], [1]])
D, Q, R = 0.5 * np.eye(2), np.eye(2), np.eye(1)
P_STAR, K_STAR = [[11.824358, 5.431107], [5.431107, 2.788553]], [[5.431107, 2.788553]]


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def peak_gain(a, b, d, q, r, gain):
    """The H-infinity norm, from a sweep over frequencies."""
    output = np.linalg.cholesky(q + gain.T @ r @ gain).T
    s = 1j * np.append(0, np.geomspace(1e-3, 1e3, 3000))[:, None, None]
    response = output @ np.linalg.inv(s * np.eye(len(a)) - a + b @ gain) @ d
    return np.linalg.norm(response, 2, axis=(1, 2)).max()


def test_the_mixed_gain_is_the_known_one():
    solution = mixed_h2_hinf(A, B, D, Q, R, 2.5)
    close(solution.P, P_STAR)
    close(solution.K, K_STAR)
    close(solution.L, 0.08 * np.array(P_STAR))
    close(peak_gain(A, B, D, Q, R, solution.K), 1.929046, 1e-5)
    close(mixed_h2_hinf(A, B, D, Q, R, inf).K, [[4.236068, 2.236068]])


def test_the_outer_loop_takes_the_known_steps():
    traces = mixed_h2_hinf(A, [0, 1], D, Q, 1, 2.5, K0=[8, 4]).traces
    close(traces[:5], [16.451991, 14.839213, 14.617231, 14.612913, 14.612911])


def test_a_double_pendulum_gets_its_known_gain():
    a = np.block([[0 * Q, Q], [np.array([[12.49, -12.54], [-14.49, 29.36]]), 0 * Q]])
    problem = a, [0, 0, -2.98, 5.98], np.vstack((0 * Q, Q)), np.eye(4), 1
    close(mixed_h2_hinf(*problem, 35).K, [[-520.2236, -220.5243, -226.0072, -108.6718]], 1e-4)
    assert mixed_h2_hinf(*problem, 25.72).P.trace() > 0
    with pytest.raises(ValueError, match="infeasible"):
        mixed_h2_hinf(*problem, 25.70)


@pytest.mark.parametrize("gamma", [0.01, 0.5, 1, 1.1934])
def test_an_infeasible_gamma_is_refused(gamma):
    with pytest.raises(ValueError, match="infeasible"):
        mixed_h2_hinf(A, B, D, Q, R, gamma)


def test_a_barely_feasible_gamma_is_met():
    assert peak_gain(A, B, D, Q, R, mixed_h2_hinf(A, B, D, Q, R, 1.1936).K) < 1.1936 + 1e-9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K0": [3, 1]}, "K0 does not"),
        ({"B": [0, 0]}, "infeasible"),
        ({"B": np.ones((3, 1))}, "B should be 2 x"),
        ({"R": -1}, "R should be"),
        ({"Q": [[1, 2], [2, 1]]}, "Q should be"),
        ({"A": A * np.nan}, "NaN"),
        ({"gamma": -2.5}, "above zero"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        mixed_h2_hinf(**{"A": A, "B": B, "D": D, "Q": Q, "R": R, "gamma": 2.5} | change)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3), st.floats(0.7, 3))
def test_random_plants_get_the_riccati_solution(seed, n, m, share):
    rng = np.random.default_rng(seed)
    a, b, d = (rng.standard_normal((n, width)) for width in (n, m, 2))
    q, r = np.eye(n), np.diag(rng.uniform(0.5, 2, m))
    regulator = np.linalg.solve(r, b.T @ solve_continuous_are(a, b, q, r))
    gamma = share * peak_gain(a, b, d, q, r, regulator)
    try:
        solution = mixed_h2_hinf(a, b, d, q, r, gamma)
    except ValueError:
        assume(share > 1)
        raise
    expected = solve_continuous_are(a, np.hstack((b, d)), q, block_diag(r, -(gamma**2) * np.eye(2)))
    np.testing.assert_allclose(solution.P, expected, rtol=1e-6, atol=1e-8 * expected.max())
    assert peak_gain(a, b, d, q, r, solution.K) < gamma


def recorded(noise, exploration=10.0, runs=150, steps=2000, dt=0.005):
    rng = np.random.default_rng(0)
    held = expm(np.block([[A, B], [np.zeros((1, 3))]]) * dt)[:2]
    states, controls, signal = [rng.standard_normal((runs, 2))], [], np.zeros((runs, 1))
    for _ in range(steps):
        signal += -signal * dt + dt**0.5 * rng.standard_normal((runs, 1))
        controls.append(exploration * signal - states[-1] @ [[8], [4]])
        kick = noise * dt**0.5 * rng.standard_normal((runs, 2)) @ D.T
        states.append(np.hstack((states[-1], controls[-1])) @ held.T + kick)
    return np.stack(states, axis=1), np.stack(controls, axis=1), dt


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-3), (1, 0.05)])
def test_samples_give_the_gain_without_the_model(noise, tolerance):
    solution = mixed_h2_hinf_from_samples(*recorded(noise), D, Q, R, 2.5, [8, 4])
    assert np.linalg.norm(solution.K - K_STAR) < tolerance * np.linalg.norm(K_STAR)


def test_poor_samples_and_starts_are_refused():
    with pytest.raises(ValueError, match="excite"):
        mixed_h2_hinf_from_samples(*recorded(1, 0, steps=50), D, Q, R, 2.5, [8, 4])
    for start in ([3, 1], [0, 0]):
        with pytest.raises(ValueError, match="not admissible"):
            mixed_h2_hinf_from_samples(*recorded(0, steps=50), D, Q, R, 2.5, start)


def half_square(x):
    return 0.5 * np.vecdot(x, x)


CART = PushModel(
    lambda x, u, v: x @ [[1, 0], [0.1, 1]] + u * [0.005, 0.1] + v * [0.1, 0],
    lambda x, u: half_square(x) + half_square(u),
    np.array([1.0, 0]),
    horizon=20,
    pushes=1,
    final_cost=half_square,
)


def test_the_game_has_the_known_saddle():
    game = Game(CART, 1)
    close(game.solve(5).feedback[0], [[-0.992275, -1.616859], [0.369777, 0.216944]])
    close(game.solve(5).cost, 19.488872 / 2)
    close(game.solve(inf).feedback[0], [[-0.771291, -1.461787]])
    assert game.solve(1.177).converged
    assert not game.solve(1.176).converged


@pytest.mark.parametrize(
    ("penalty", "calm", "attacked", "breakdown"),
    [(inf, 8.011697, 9.853581, 1.38179), (5, 8.098754, 9.744436, 1.35088)],
)
def test_frozen_policies_are_as_brittle_as_is_known(penalty, calm, attacked, breakdown):
    game = Game(CART, 1)
    policy = game.solve(penalty)
    close(game.attack(policy, 1e9).cost, calm)
    close(game.attack(policy, 5).cost, attacked)
    close(game.breakdown(policy), breakdown, 1e-5)
    assert not game.attack(policy, 0.99 * breakdown).converged
