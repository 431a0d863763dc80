"""Adversaries in training and in evaluation, and the game on the arm."""

import json
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from rollyard.algorithms.learner import Request
from rollyard.algorithms.rollout import Rollout
from rollyard.cli.main import app
from rollyard.cluster import (
    evaluate,
    evaluate_adversary,
    export,
    load_experiment,
    load_policy,
    resume,
    train,
)
from rollyard.cluster.session import inspect
from rollyard.envs.torque_reach import arm_torque
from rollyard.tracking.errors import UserError
from rollyard.tracking.run import Run
from support import assert_same, experiment, rows
from typer.testing import CliRunner

ARM = "rollyard/ArmTorque-v0"
QUICK = {"batch": 256, "lr": 0.01, "gamma": 0, "hidden": [16]}


class Pushed:
    state_size = 1

    def __init__(self, policy, force):
        self.policy, self.force = policy, force

    def share(self, envs):
        return self

    def act(self, obs, state, rng):
        return *self.policy.act(obs, state)[:2], {"push": np.tile(self.force, (len(obs), 1))}


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    return {
        penalty: train(
            experiment(ARM, {"name": "game", "penalty": penalty}), out=folder / penalty
        ).run
        for penalty in ("auto", "infinite")
    }


def test_the_nominal_model_predicts_the_pushed_arm(games):
    with closing(arm_torque(3)) as env:
        (model,), force = env.describe().offers, np.array([0.2, -0.3, 0.1])
        steps = Rollout(env).run(Request(Pushed(load_policy(games["auto"]), force), 5))
    obs, action = (x.reshape(15, -1).astype(float) for x in (steps.obs, steps.action))
    predicted = model.step(obs, action, np.tile(force, (15, 1)))
    np.testing.assert_allclose(predicted, steps.next_obs.reshape(15, -1), atol=1e-5)
    np.testing.assert_allclose(model.cost(obs, action), -steps.reward.ravel(), rtol=1e-5)
    assert np.abs(model.step(obs, action, np.zeros((15, 3))) - predicted).max() > 0.05


def test_the_game_pays_a_little_for_yielding_less(games):
    def cost(penalty, force):
        with closing(arm_torque(4)) as env:
            request = Request(Pushed(load_policy(games[penalty]), force))
            return -np.mean(Rollout(env).run(request).episodes["return"])

    assert evaluate(games["auto"])["success_rate"] == 1
    assert 1 < cost("auto", [0, 0, 0]) / cost("infinite", [0, 0, 0]) < 1.1
    assert cost("auto", [0, -0.5, 0]) < cost("infinite", [0, -0.5, 0])


def test_the_game_policy_is_exported_with_its_clock(games):
    policy, rng = load_policy(games["auto"]), np.random.default_rng(0)
    obs, time = rng.normal(0, 0.05, (3, 9)).astype("f"), np.array([[0], [20], [50]], "f")
    session = onnxruntime.InferenceSession(export(games["auto"]))
    action, after = session.run(None, {"obs": obs, "state": time})
    expected = np.matvec(policy.gains[[0, 20, 50]], obs) + policy.offsets[[0, 20, 50]]
    np.testing.assert_allclose(action, expected.clip(-1, 1), atol=1e-5)
    assert after.ravel().tolist() == [1, 21, 50]


def test_the_game_policy_still_holds_the_goal_after_its_horizon(games, monkeypatch):
    monkeypatch.setattr("rollyard.envs.torque_reach.TorqueReach.horizon", 150)
    with closing(arm_torque(2)) as env:
        steps = Rollout(env).run(Request(Pushed(load_policy(games["auto"]), [0, -0.1, 0])))
    assert min(steps.episodes["length"]) == 150
    assert max(steps.episodes["error"]) < 0.02


def test_eval_trains_a_push_that_hurts_more_than_noise(games):
    keys = ["channel=push", "strength=0.5", "levels=2", "steps=3000", "batch=500", "envs=10"]
    arguments = ["eval", str(games["infinite"]), "--adversary", *(f"adversary.{k}" for k in keys)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    calm, half, full = json.loads((games["infinite"] / "adversary.json").read_text())["levels"]
    assert [level["strength"] for level in (calm, half, full)] == [0, 0.25, 0.5]
    assert calm["cost"] == pytest.approx(-evaluate(games["infinite"])["return_mean"])
    assert calm["cost"] < full["random_cost"] < full["cost"]
    assert (games["infinite"] / "adversary.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("env", ["tiny:Echo", "tiny:Match"])
def test_any_policy_can_be_attacked_through_its_actions(env):
    train(experiment(env, stop={"steps": 4000}), out="run")
    keys = QUICK | {"strength": 0.6, "levels": 1, "steps": 3000}
    calm, attacked = evaluate_adversary("run", {"adversary": keys}, episodes=64)["levels"]
    assert calm["cost"] < attacked["random_cost"] < attacked["cost"]


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "ppo", "batch": 256, "minibatch": 64},
        {"name": "sac", "warmup": 100, "update_ratio": 0.05, "collect": 64, "buffer": 2000},
        {"name": "ars"},
    ],
    ids=lambda algorithm: algorithm["name"],
)
def test_any_learner_trains_against_an_adversary(algorithm):
    train(experiment(algorithm=algorithm, adversary=QUICK, policy={}), out="run")
    assert sum("adversary_std" in row for row in rows("run")) >= 2
    saved = Run("run").checkpoints.last()["learner"]["adversary"]
    resume("run")
    assert_same(saved["learner"], Run("run").checkpoints.last()["learner"]["adversary"]["learner"])
    assert resume("run", ["adversary.hidden=[8]", "stop.steps=1500"]).env_steps >= 1500


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (experiment(adversary={"channel": "push", "strength": 1}), "adversary.channel"),
        (experiment(ARM, adversary={"channel": "push"}), "adversary.strength"),
        (experiment(ARM, {"name": "game"}, adversary={}), "no training steps"),
        (experiment(algorithm="bc", adversary={}, prior={"expert": "random"}), "no training steps"),
        (
            experiment(
                algorithm={"name": "acro", "samples": 0}, adversary={}, prior={"expert": "random"}
            ),
            "no training steps",
        ),
        (experiment(adversary={}, robots=["arm-1"], workers=1), "only simulators"),
        (experiment(algorithm={"name": "game"}), "PushModel"),
        (experiment(ARM, {"name": "game", "penalty": "lots"}), "algorithm.penalty"),
    ],
)
def test_mistakes_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        inspect(load_experiment(data))


def test_a_game_without_a_saddle_is_refused():
    with pytest.raises(UserError, match=r"algorithm\.penalty"):
        train(experiment(ARM, {"name": "game", "penalty": 1, "iterations": 2}), out="run")
