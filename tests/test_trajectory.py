"""iLQG against the Riccati solutions of linear problems, and against SciPy on a pendulum."""

import numpy as np
import pytest
from rollyard.algorithms.trajectory.differences import jacobians, quadratics
from rollyard.algorithms.trajectory.ilqg import Problem, gradient_norm, optimize
from rollyard.algorithms.trajectory.lqr import NoSaddle, backward
from scipy.optimize import minimize

A, INPUTS = np.array([[1, 0.1], [0, 1]]), np.array([[0.005, 0.1], [0.1, 0]])
START = np.array([1.0, 0.0])


def half_square(x):
    return 0.5 * (x**2).sum(axis=1)


def game(gamma):
    return Problem(
        lambda x, w, t: x @ A.T + w @ INPUTS.T,
        lambda x, w, t: half_square(x) + 0.5 * w**2 @ [1, -gamma],
        half_square,
        maximizers=1,
    )


def at_rest(problem):
    return problem.expand(np.zeros((21, 2)), np.zeros((20, 2)))


def test_differences_match_derivatives_worked_out_by_hand():
    points = np.random.default_rng(0).normal(size=(5, 2))
    x, y = points.T
    gradient, hessian = quadratics(lambda z, _: np.sin(z[:, 0]) * z[:, 1] ** 2, points)
    assert pytest.approx(np.array([np.cos(x) * y**2, 2 * np.sin(x) * y]), abs=1e-5) == gradient.T
    exact = [[-np.sin(x) * y**2, 2 * np.cos(x) * y], [2 * np.cos(x) * y, 2 * np.sin(x)]]
    assert pytest.approx(np.array(exact), abs=1e-5) == hessian.T
    scaled = jacobians(lambda z, t: t[:, None] * z @ A.T, points)
    assert scaled == pytest.approx(np.arange(5)[:, None, None] * A)


def test_one_pass_solves_a_linear_game():
    gains = backward(at_rest(game(5)), maximizers=1)
    value = [[19.488872, 10.847196], [10.847196, 17.710945]]
    assert gains.value_hessian[0] == pytest.approx(np.array(value), abs=1e-5)
    feedback = [[-0.992275, -1.616859], [0.369777, 0.216944]]
    assert gains.feedback[0] == pytest.approx(np.array(feedback), abs=1e-5)
    solution = optimize(game(5), START, np.zeros((20, 2)))
    assert (solution.converged, solution.iterations) == (True, 2)
    assert solution.cost == pytest.approx(9.744436)


def test_a_strong_adversary_leaves_no_saddle():
    backward(at_rest(game(1.177)), maximizers=1)
    with pytest.raises(NoSaddle):
        backward(at_rest(game(1.176)), maximizers=1)
    assert not optimize(game(1.0), START, np.zeros((20, 2)), iterations=15).converged


def test_a_lone_adversary_finds_the_worst_case_of_a_frozen_policy():
    full = game(5)
    policy = optimize(game(1e9), START, np.zeros((20, 2)))
    assert policy.cost == pytest.approx(8.011697)

    def closed(function):
        return lambda x, v, t: function(x, np.hstack((policy.control(x, t)[:, :1], v)), t)

    attack = Problem(closed(full.step), closed(full.cost), half_square, maximizers=1)
    assert optimize(attack, START, np.zeros((20, 1))).cost == pytest.approx(9.853581)


def pendulum(weights):
    def step(x, w, t):
        speed = x[:, 1] + 0.1 * (4 * np.sin(x[:, 0]) + w.sum(axis=1))
        return np.stack((x[:, 0] + 0.1 * speed, speed), axis=1)

    def cost(x, w, t):
        return 1 - np.cos(x[:, 0]) + 0.05 * w**2 @ weights

    return Problem(step, cost, lambda x: 10 * half_square(x), len(weights) - 1)


def test_a_swing_up_ends_where_scipy_cannot_improve_it():
    problem, start = pendulum([1]), np.array([3.0, 0.0])
    solution = optimize(problem, start, np.zeros((20, 1)))

    def total(u):
        return problem.roll_out(start[None], 20, lambda _, t: u[None, t : t + 1])[2][0]

    assert solution.converged
    assert abs(solution.states[-1, 0]) < 0.2
    best = minimize(total, solution.controls[:, 0], options={"maxiter": 5})
    assert best.fun == pytest.approx(solution.cost, rel=1e-6)


def test_a_nonlinear_game_ends_at_a_stationary_point():
    problem = pendulum([1, -8])
    solution = optimize(problem, np.array([3.0, 0.0]), np.zeros((20, 2)), tolerance=1e-12)
    assert solution.converged
    model = problem.expand(solution.states, solution.controls)
    assert gradient_norm(model, solution.feedback) < 1e-4
    # Both act on the same joint, so their marginal costs must be opposite.
    assert solution.controls[:, 0] == pytest.approx(-8 * solution.controls[:, 1], abs=1e-4)
