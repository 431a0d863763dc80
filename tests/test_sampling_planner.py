"""The cross-entropy planner, against least squares."""

import numpy as np
import pytest
from rollyard.algorithms.model_based.sampling import Planner
from rollyard.tracking.errors import UserError
from rollyard.tracking.settings import parse

GOALS = np.array([[0.9, -0.4], [-0.5, 0.2], [0.0, 0.7]])
HORIZON = 4


def cost_of(goals):
    def cost(actions):
        miss = actions.cumsum(axis=2) - goals[:, None, None]
        return (miss**2 + actions**2).sum(axis=(2, 3))

    return cost


def test_it_finds_the_least_squares_plan_of_each_environment():
    planner = Planner(horizon=HORIZON, samples=400, elites=40, iterations=30)
    plan, state = planner.plan(cost_of(GOALS), np.zeros((3, planner.state_size(2))))
    sums = np.tril(np.ones((HORIZON, HORIZON)))
    unit = np.linalg.solve(sums.T @ sums + np.eye(HORIZON), sums.T @ np.ones(HORIZON))
    np.testing.assert_allclose(plan, unit[:, None] * GOALS[:, None], atol=0.01)
    np.testing.assert_array_equal(state.reshape(plan.shape)[:, :-1], plan[:, 1:])


def test_a_plan_repeats_in_any_batch_and_is_no_worse_than_its_warm_start():
    planner, cost = Planner(horizon=HORIZON), cost_of(GOALS)
    plan, _ = planner.plan(cost, np.zeros((3, 8)))
    alone, _ = planner.plan(cost_of(GOALS[1:2]), np.zeros((1, 8)))
    np.testing.assert_array_equal(alone[0], plan[1])
    hasty = Planner(horizon=HORIZON, samples=4, elites=2, iterations=1)
    again, _ = hasty.plan(cost, plan.reshape(3, -1), np.random.default_rng(1))
    assert (cost(again[:, None]) <= cost(plan[:, None])).all()


def test_it_keeps_to_the_limits_and_avoids_what_the_model_cannot_score():
    def cost(actions):
        return np.where(actions[..., 0, 0] > 0.5, np.nan, -actions.sum(axis=(2, 3)))

    plan, _ = Planner(horizon=2, iterations=8).plan(cost, np.zeros((1, 2)))
    assert 0.4 < plan[0, 0, 0] <= 0.5 and plan[0, 1, 0] == 1


def test_more_elites_than_samples_are_refused():
    with pytest.raises(UserError, match="planner: elites"):
        parse(Planner, {"samples": 8}, "planner")
