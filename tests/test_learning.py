"""Every learner, and every option that changes what can be learned, solves a tiny task."""

import numpy as np
import pytest
import torch
from rollyard.tracking.checkpoints import read_state, write_state
from support import assert_same, build, experiment, learn, score

PPO = {"name": "ppo", "batch": 256, "minibatch": 64, "lr": 5e-3, "gamma": 0.8}
REPLAY = {"warmup": 128, "batch": 64, "lr": 5e-3, "gamma": 0.5, "update_ratio": 0.5, "tau": 0.05}
SAC, TD3, DDPG = ({"name": name, **REPLAY} for name in ("sac", "td3", "ddpg"))
DQN = {"name": "dqn", **REPLAY, "epsilon_steps": 500, "gamma": 0.8}
GRU, LSTM = ({"memory": kind, "memory_size": 8} for kind in ("gru", "lstm"))
LINEAR = {"hidden": [], "normalize": True}

# name: environment, algorithm, policy, steps, and the score to pass
CASES = {
    "ppo": ("Echo", PPO, {}, 4000, 4.3),
    "ppo-discrete": ("Match", PPO, {}, 2000, 4.9),
    "ppo-dictionaries": ("Mixed", PPO, {}, 5000, 9),
    "ppo-drawn-deviation": ("Echo", PPO | {"std_mode": "normal", "std": 0.3}, {}, 4000, 4.3),
    "ppo-history": ("Recall", PPO, {"history": 4}, 3000, 0.95),
    "ppo-gru": ("Recall", PPO | {"sequence": 8}, GRU, 3000, 0.95),
    "ppo-lstm": ("Recall", PPO | {"sequence": 6}, LSTM, 3000, 0.95),
    "ppo-images": ("Spot", PPO | {"lr": 1e-3}, {}, 1500, 4.9),
    "trpo": ("Mixed", PPO | {"name": "trpo", "max_kl": 0.05}, {}, 7000, 9),
    "sac": ("Echo", SAC, {}, 1500, 4.3),
    "sac-ensemble": ("Echo", SAC | {"critics": 4}, {"critic": {"layer_norm": True}}, 1500, 4.3),
    "sac-averaged": ("Echo", SAC | {"average": 50}, {}, 1500, 4.3),
    "sac-images": ("SpotDial", SAC | {"lr": 1e-3, "batch": 16, "temperature": 0.01}, {}, 500, 4),
    "td3": ("Echo", TD3 | {"prioritized": True, "n_step": 2}, {"history": 2}, 2500, 4),
    "ddpg": ("Echo", DDPG | {"noise": "ou", "noise_scale": 0.3}, {}, 1500, 4.3),
    "ddpg-parameter": ("Echo", DDPG | {"noise": "parameter", "noise_scale": 0.3}, {}, 1500, 4.3),
    "dqn": ("Match", DQN | {"double": False}, {}, 500, 4.9),
    "dqn-dueling": ("Match", DQN | {"dueling": True, "prioritized": True}, {}, 500, 4.9),
    "dqn-history": ("Recall", DQN | {"n_step": 2}, {"history": 4}, 800, 0.95),
    "dqn-gru": ("Recall", DQN | {"sequence": 4, "prioritized": True}, GRU, 800, 0.95),
    "dqn-lstm": ("Recall", DQN | {"sequence": 4}, LSTM, 800, 0.95),
    "dqn-images": ("Spot", DQN | {"lr": 1e-3, "batch": 16}, {}, 500, 4.9),
    "ars": ("Echo", {"name": "ars", "common_starts": True}, LINEAR, 4000, 4.3),
    "cma": ("Echo", {"name": "cma", "episodes": 2}, LINEAR, 3000, 4.3),
    "cma-diagonal": ("Match", {"name": "cma", "diagonal": True}, LINEAR, 3000, 4.9),
}


def case(name):
    env, algorithm, policy, steps, passing = CASES[name]
    return experiment(f"tiny:{env}", algorithm, policy={"hidden": [32]} | policy), steps, passing


@pytest.mark.parametrize("name", CASES)
def test_it_solves_a_tiny_task(name):
    data, steps, passing = case(name)
    assert score(data, learn(data, steps).policy()) > passing


@pytest.mark.parametrize("name", CASES)
def test_a_restored_learner_continues_bit_for_bit(name, tmp_path):
    data = case(name)[0]
    original, (restored, rollout) = learn(data, 200), build(data | {"seed": 1})
    write_state(tmp_path / "state", original.state())
    restored.restore(read_state(tmp_path / "state"))
    assert_same(original.request().policy.state(), (request := restored.request()).policy.state())
    fragment = rollout.run(request)
    assert original.update([fragment], 0.5) == restored.update([fragment], 0.5)
    assert_same(original.state(), restored.state())


def test_hindsight_solves_a_task_whose_reward_is_otherwise_too_rare():
    settings = DQN | {"lr": 2e-3, "batch": 128, "gamma": 0.7, "update_ratio": 0.25}

    def success(hindsight):
        data = experiment(
            "tiny:Bits", settings | {"hindsight": hindsight}, policy={"hidden": [128]}
        )
        return score(data, learn(data, 6000).policy(), "success")

    assert success(0.8) > 0.7
    assert success(0.0) < 0.2


@pytest.mark.parametrize(
    ("env", "expected"), [("Constant", [10]), ("Ending", 10 - 10 * 0.9 ** np.arange(5, 0, -1))]
)
@pytest.mark.parametrize("algorithm", [PPO, DDPG | {"tau": 0.3, "n_step": 2}], ids=["ppo", "ddpg"])
def test_a_time_limit_is_not_an_ending(algorithm, env, expected):
    steps = 8000 if algorithm is PPO else 1500
    learner = learn(experiment(f"tiny:{env}", algorithm | {"gamma": 0.9}), steps)
    obs = np.arange(len(expected))[:, None]
    x = learner.inputs(obs, obs[:, :0])
    with torch.no_grad():
        if algorithm is PPO:
            value = (
                learner.value(x, x[:, :0]).numpy() * learner.returns.deviation
                + learner.returns.mean
            )
        else:
            value = learner.run(learner.critic, learner.critic_parameters.frozen, x, 0 * x).output
    np.testing.assert_allclose(np.ravel(value), expected, atol=0.3)


def test_no_stored_step_spans_a_reset_and_none_is_missing():
    learner, rollout = build(experiment("tiny:Counter", PPO | {"batch": 56, "minibatch": 8}))
    fragments = [rollout.run(learner.request()) for _ in range(3)]
    obs, after, truncated = (
        np.concatenate([getattr(f, name) for f in fragments]).reshape(21, 8)
        for name in ("obs", "next_obs", "truncated")
    )
    assert (obs == np.arange(21)[:, None] % 5).all()
    assert (after == obs + 1).all()
    assert (truncated == (after == 5)).all()
    assert [f.fresh for f in fragments] == [True, False, False]


def test_a_population_is_scored_member_by_member_on_episodes_of_any_length():
    learner, rollout = build(experiment("Hopper-v5", {"name": "cma", "common_starts": True}))
    request = learner.request()
    together = rollout.run(request)
    assert len(set(together.episodes["length"])) > 1
    assert together.steps == sum(together.episodes["length"])
    for env, total in zip(together.episodes["env"], together.episodes["return"], strict=True):
        alone = build(experiment("Hopper-v5", envs=1))[1]
        episode = alone.run(request.share(slice(int(env), int(env) + 1))).episodes
        assert episode["return"] == [pytest.approx(total, rel=1e-3)]
