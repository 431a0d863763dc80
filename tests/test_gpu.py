"""The learners on a GPU, against themselves on the CPU. Without a GPU, all of it is skipped."""

import numpy as np
import pytest
import test_rllib
import torch
from rollyard.algorithms import graphs
from rollyard.cluster import evaluate, resume, train
from rollyard.tracking.checkpoints import read_state, write_state
from support import build, experiment, learn, score
from test_insertion import PEARL
from test_learning import CASES, DQN, PPO, SAC, case

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA, SHOWN = {"device": "cuda"}, {"expert": {"name": "tiny:Repeater"}}
SHORT = {"batch": 32, "warmup": 0, "buffer": 5000, "collect": 8}
NEURAL = [name for name in CASES if not name.startswith(("ars", "cma"))]
OTHERS = {
    "ppo-annealed": experiment(algorithm=PPO | {"anneal": True, "entropy": 0.01}),
    "rlpd": experiment(algorithm={"name": "rlpd", **SHORT}, prior=SHOWN),
    "ddpgfd": experiment(algorithm={"name": "ddpgfd", **SHORT}, prior=SHOWN),
    "cql": experiment(algorithm={"name": "cql", "batch": 32, "gradient_steps": 8}, prior=SHOWN),
    "bc": experiment(algorithm={"name": "bc", "gradient_steps": 8}, prior=SHOWN),
    "bc-gru": experiment(
        algorithm={"name": "bc", "gradient_steps": 8}, prior=SHOWN, policy={"memory": "gru"}
    ),
    "dagger": experiment(algorithm={"name": "dagger", "gradient_steps": 8}, prior=SHOWN),
    "residual": experiment(algorithm=SAC | SHORT, prior={"base": SHOWN["expert"]}),
    "adversary": experiment(adversary={"channel": "action", "strength": 0.2, "batch": 256}),
    "gps": experiment("hidden_goal:homing", {"name": "gps", "gradient_steps": 8}, envs=40),
    "pearl": experiment("hidden_goal:HiddenGoal", PEARL | {"update_ratio": 0.2}),
}


def briefly(name):
    """Few updates, because rounding errors grow with each."""
    if name in OTHERS:
        return OTHERS[name]
    data = case(name)[0]
    replays = data["algorithm"]["name"] in ("sac", "td3", "ddpg", "dqn")
    return data | {"algorithm": data["algorithm"] | (SHORT if replays else {"epochs": 2})}


def weights(learner):
    policy = learner.policy()
    named = getattr(policy, "inner", policy).weights
    return np.concatenate([x.ravel() for key, x in named.items() if key.startswith("actor")])


def taught_alike(first, second, rollout, rounds=4):
    """The two learners' distance after the same steps, as a share of how far the first moved."""
    start = weights(first)
    for number in range(rounds):
        request, _ = first.request(), second.request()
        fragments = [rollout.run(request)] if request else []
        figures = [learner.update(fragments, number / rounds) for learner in (first, second)]
    assert figures[1] == pytest.approx(figures[0], rel=0.05, abs=0.02)
    distances = np.linalg.norm([weights(second), start] - weights(first), axis=1)
    return distances[0] / distances[1]


@pytest.mark.parametrize("name", [*NEURAL, *OTHERS])
def test_updates_match_the_cpus(name):
    (cpu, rollout), (gpu, _) = build(briefly(name)), build(briefly(name) | CUDA)
    # cuDNN rounds to TF32.
    assert taught_alike(cpu, gpu, rollout) < (0.1 if "images" in name else 0.01)


@pytest.mark.parametrize("name", [*NEURAL, "ppo-annealed", "rlpd", "ddpgfd", "cql"])
def test_a_replayed_update_is_the_plain_one(name):
    (replayed, rollout), (plain, _) = build(briefly(name) | CUDA), build(briefly(name) | CUDA)
    plain.graphs = graphs.Graphs(plain.device, False)
    assert taught_alike(plain, replayed, rollout) < (0.02 if "images" in name else 1e-4)
    assert bool(replayed.graphs.recordings) == (name != "trpo")


@pytest.mark.parametrize("name", NEURAL)
def test_it_solves_a_tiny_task(name):
    data, steps, passing = case(name)
    assert score(data, learn(data | CUDA, steps).policy()) > passing


@pytest.mark.parametrize("name", ["ppo-lstm", "sac", "td3", "dqn-gru"])
def test_a_state_moves_between_the_devices(name, tmp_path):
    data = briefly(name)
    for source, destination in ((data, data | CUDA), (data | CUDA, data)):
        original, (restored, rollout) = learn(source, 64), build(destination | {"seed": 1})
        write_state(tmp_path / "state", original.state())
        restored.restore(read_state(tmp_path / "state"))
        assert taught_alike(original, restored, rollout) < 0.01


@pytest.mark.parametrize("algorithm", [PPO, DQN], ids=["ppo", "dqn"])
def test_a_run_from_the_gpu_is_exported_and_resumed_on_the_cpu(algorithm, tmp_path):
    train(experiment("tiny:Match", algorithm, stop={"steps": 2048}) | CUDA, out="run")
    assert (tmp_path / "run/policy.onnx").exists()
    assert evaluate("run")["return_mean"] > 4.9
    assert resume("run", ["device=cpu", "stop.steps=2560"]).env_steps == 2560


@pytest.mark.parametrize(("name", "actions", "rounds"), test_rllib.TINY_TASKS)
def test_rllibs_learners_solve_a_tiny_task(name, actions, rounds):
    learner, rollout = test_rllib.build(name, actions, ["device=cuda"])
    assert test_rllib.return_after(learner, rollout, rounds) > 3.2
    assert next(learner.engine.module.parameters()).is_cuda
