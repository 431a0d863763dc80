"""The tabular agents against value iteration, and their trees against scikit-learn's."""

from itertools import product

import gymnasium
import numpy as np
import onnxruntime
import pytest
from rollyard.algorithms.onnx_ops import to_onnx
from rollyard.algorithms.registry import restore_policy
from rollyard.algorithms.tabular.table import Steps, Table, back_up, iterate_values
from rollyard.algorithms.tabular.trees import EDGE, FEATURE, grow, predict
from rollyard.cluster import train
from rollyard.tracking.checkpoints import read_state, write_state
from rollyard.tracking.errors import UserError
from sklearn.tree import DecisionTreeClassifier
from support import assert_same, build, experiment, learn, score

ARM = "rollyard/LowCostArmDiscrete-v0"
AGENTS = {
    "qlearning": {"name": "qlearning"},
    "sarsa": {"name": "sarsa", "epsilon": 0},
    "dyna": {"name": "dyna", "replays": 100},
    "rmax": {"name": "rmax", "known": 2, "epsilon": 0},
    "texplore": {"name": "texplore", "refit": 0.2},
    "continuous dyna": {"name": "dyna", "continuous": True},
    "continuous texplore": {"name": "texplore", "continuous": True, "refit": 0.2},
}


def stream():
    return np.ones(1, np.uint64)


def solved(moves, rewards, gamma):
    """Action values, from `[state, action, next state]` chances that omit endings."""
    q = np.zeros_like(rewards)
    for _ in range(1000):
        q = rewards + gamma * moves @ q.max(axis=1)
    return q


class Maze(gymnasium.Env):
    """From any cell to the last. A step costs what its cell says, and 0 is a wall."""

    COSTS = np.array([[1, 1, 3, 1], [1, 0, 1, 1], [1, 4, 0, 1], [1, 1, 2, 1]])
    MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    FREE = np.argwhere(COSTS)[:-1]
    observation_space = gymnasium.spaces.Box(0, 3, (2,))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.left = self.np_random.choice(self.FREE), 10
        return self.at.astype(np.float32), {}

    def step(self, action):
        wanted = (self.at + self.MOVES[action]).clip(0, 3)
        self.at, self.left = wanted if self.COSTS[*wanted] else self.at, self.left - 1
        ended = self.at.sum() == 6
        return self.at.astype(np.float32), -float(self.COSTS[*self.at]), ended, not self.left, {}


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_reaches_the_optimum_of_value_iteration_from_every_state(name):
    moves, rewards, maze = np.zeros((16, 4, 16)), np.zeros((16, 4)), Maze()
    free = Maze.FREE @ (4, 1)
    for (cell, state), action in product(zip(Maze.FREE, free, strict=True), range(4)):
        maze.at, maze.left = cell, 10
        _, rewards[state, action], ended, _, _ = maze.step(action)
        moves[state, action, maze.at @ (4, 1)] = not ended
    grid = {"low": [-0.5] * 2, "high": [3.5] * 2, "cells": [4, 4]}
    algorithm = {"grid": grid, "gamma": 0.9, "epsilon": 0.5} | AGENTS[name]
    learner = learn(experiment("test_tabular:Maze", algorithm, envs=8), 2000)
    actions = learner.policy().act(np.array(list(np.ndindex(4, 4))), None)[0][:, 0].astype(int)
    chosen = np.arange(16), actions
    values = np.linalg.solve(np.eye(16) - 0.9 * moves[chosen], rewards[chosen])
    np.testing.assert_allclose(values[free], solved(moves, rewards, 0.9).max(axis=1)[free])


def test_the_backups_solve_a_random_stochastic_problem():
    rng, (state, action, _) = np.random.default_rng(0), np.indices((6, 3, 4)).reshape(3, -1)
    steps = Steps(state, action, rng.random(72), rng.integers(6, size=72), rng.random(72) < 0.1)
    moves = np.zeros((6, 3, 6))
    np.add.at(moves, (state, action, steps.next_state), ~steps.terminated / 4)
    expected = solved(moves, steps.reward.reshape(6, 3, 4).mean(axis=2), 0.8)
    table = Table(np.full((6, 3), 5, np.float32), np.zeros(6, int), stream())
    for known in range(1, 19):
        iterate_values(table, steps, np.arange(4 * known).reshape(-1, 4), 0.8)
    np.testing.assert_allclose(table.q, expected, atol=1e-3)
    table = Table(np.zeros((6, 3), np.float32), np.zeros(6, int), stream())
    back_up(table, steps, 71, -1, 1_000_000, 0.8, 0.001)
    np.testing.assert_allclose(table.q, expected, atol=0.08)
    np.testing.assert_array_equal(table.best, table.q.argmax(axis=1))


def test_sarsa_backs_up_the_action_that_was_taken_next():
    algorithm = {"name": "sarsa", "one_hot": True, "epsilon": 1, "lr": 0.5, "gamma": 0.9}
    learner, rollout = build(experiment("CliffWalking-v1", algorithm, envs=1))
    q, before = np.zeros((48, 4)), None
    for _ in range(100):
        step = rollout.run(learner.request())
        learner.update([step], 0)
        pair = step.obs.argmax(), int(step.action.item())
        if before:
            q[before[0]] += 0.5 * (before[1] + 0.9 * q[pair] - q[before[0]])
        before = pair, step.reward.item()
    np.testing.assert_allclose(learner.tables[0].q, q, rtol=1e-5)


def test_a_decision_tree_cuts_where_scikit_learn_does_and_samples_its_leaves():
    rng = np.random.default_rng(0)
    x = rng.integers(20, size=(400, 1)).astype(float)
    y = (rng.random(400) < np.where(x[:, 0] < 7, 0.1, 0.8)) * 3.0
    tree, peer = grow(x, y, False, 0.0, stream()), DecisionTreeClassifier(criterion="entropy")
    assert tree.nodes[0, EDGE] - 0.5 == peer.fit(x, y).tree_.threshold[0]
    random = stream()
    draws = [predict(tree, 0, np.array([12.0]), random) for _ in range(2000)]
    assert set(draws) == {0, 3}
    assert np.mean(draws) == pytest.approx(y[x[:, 0] == 12].mean(), abs=0.1)


def test_a_model_tree_prunes_down_to_the_linear_pieces():
    def truth(x):
        return np.where(x[:, 0] < 4, 0.5 * x[:, 1], 20 - x[:, 0] - x[:, 1] / 4)

    x, fresh = np.random.default_rng(0).uniform([[[0]], [[1]]], [[[8]], [[7]]], (2, 500, 3))
    tree = grow(x, truth(x), True, 0.0, stream())
    assert tree.nodes[:3, FEATURE].tolist() == [0, -1, -1]
    np.testing.assert_allclose([predict(tree, 0, p, stream()) for p in fresh], truth(fresh))


@pytest.mark.parametrize("agents", ["single", "per_joint"])
def test_the_arm_is_reached_and_the_policy_exports(agents):
    algorithm = {"name": "dyna", "agents": agents}
    data = experiment(ARM, algorithm, env_args={"joints": 2, "motion": "incremental"}, envs=4)
    policy = learn(data, 3000).policy()
    assert score(data, policy, "success") > 0.8
    obs = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 3)).astype(np.float32)
    (exported,) = onnxruntime.InferenceSession(to_onnx(policy, {})).run(None, {"obs": obs})
    np.testing.assert_array_equal(exported, policy.act(obs, None)[0])


def test_the_export_picks_the_same_cell_on_an_edge():
    algorithm = {"name": "qlearning", "grid": {"low": [0, 0], "high": [4, 4], "cells": [4, 4]}}
    policy = build(experiment("test_tabular:Maze", algorithm, envs=1))[0].policy()
    obs = np.array(list(np.ndindex(5, 5)), np.float32)
    (exported,) = onnxruntime.InferenceSession(to_onnx(policy, {})).run(None, {"obs": obs})
    np.testing.assert_array_equal(exported, policy.act(obs, None)[0][:, 0])


@pytest.mark.parametrize("name", AGENTS)
def test_a_restored_agent_goes_on_exactly(name, tmp_path):
    algorithm = AGENTS[name] | {"agents": "per_joint", "steps": 15}
    data = experiment(ARM, algorithm, env_args={"joints": 2, "motion": "incremental"}, envs=1)
    (first, rollout), (second, _) = build(data), build(data | {"seed": 1})
    first.update([rollout.run(first.request())], 0.1)
    write_state(tmp_path / "state", {"learner": first.state(), "policy": first.policy().state()})
    saved = read_state(tmp_path / "state")
    second.restore(saved["learner"])
    assert_same(restore_policy(saved["policy"]).state(), first.policy().state())
    fragment = rollout.run(first.request())
    for learner in (first, second):
        learner.update([fragment], 0.2)
    for ours, theirs in zip(first.tables, second.tables, strict=True):
        assert_same(ours._asdict(), theirs._asdict())


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ("rollyard/LowCostArm-v0", {}, "discrete actions"),
        ("CartPole-v1", {}, "algorithm.grid"),
        ("CartPole-v1", {"grid": {"low": [0], "high": [1], "cells": [4]}}, "4 entries"),
        ("CartPole-v1", {"grid": {"low": [1], "high": [0], "cells": [4]}}, "below its high"),
        (ARM, {"grid": {"low": [0] * 3, "high": [1] * 3, "cells": [50] * 3}}, "per_joint"),
        (ARM, {"name": "dyna", "rollouts": 5}, "rollouts needs continuous: true"),
        (ARM, {"name": "dyna", "continuous": True, "lr": 0.5}, "lr needs continuous: false"),
    ],
)
def test_mistakes_are_refused(env, keys, message):
    with pytest.raises(UserError, match=message):
        train(experiment(env, {"name": "qlearning", **keys}))
