"""The commands' cases of `everything.py`, through the functions that the commands call."""

import json
import time
from pathlib import Path

import numpy as np
from harness import rollyard
from peers import cost
from rollyard.tracking.files import to_yaml
from timed_learners import QUIET, drift, once, sizes
from workloads import Drift


def trained(large, algorithm=None, **keys):
    from rollyard.cluster import train

    data = drift(
        *sizes(large), algorithm or {"name": "ppo", "batch": 256, "minibatch": 256}, envs=8
    )
    return train(data, QUIET | {"stop.steps": 256} | keys, out="run").run


def sb3_ppo(large):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    width, hidden = sizes(large)
    envs = make_vec_env(Drift, 32, env_kwargs={"width": width})
    return PPO("MlpPolicy", envs, policy_kwargs={"net_arch": [hidden, hidden]})


def network(large):
    return "{} values, {} wide".format(*sizes(large))


def evaluation(large, peers):
    from rollyard.cluster import evaluate
    from stable_baselines3.common.evaluation import evaluate_policy

    run, model, episodes = trained(large), sb3_ppo(large), 640 if large else 64
    times = {
        "Rollyard": once(lambda: evaluate(run, episodes=episodes)),
        "SB3": once(lambda: evaluate_policy(model, model.get_env(), episodes)),
    }
    return f"{network(large)}, {episodes} episodes", "call", times


def action(large, peers):
    from rollyard.cluster import load_policy

    policy, model = load_policy(trained(large)), sb3_ppo(large)
    obs, state = np.ones((1, sizes(large)[0]), np.float32), np.zeros((1, 0), np.float32)
    times = {
        "Rollyard": cost(lambda: len(policy.act(obs, state)[0]), 1),
        "SB3": cost(lambda: len(model.predict(obs, deterministic=True)[0]), 1),
    }
    return f"{network(large)}, `load_policy(run).act`", "action", times


def export(large, peers):
    import torch
    from rollyard import cluster

    run, own = trained(large), sb3_ppo(large).policy
    actor = torch.nn.Sequential(own.mlp_extractor.policy_net, own.action_net)
    example = (torch.zeros(1, sizes(large)[0]),)
    times = {
        "Rollyard": cost(lambda: bool(cluster.export(run)), 1),
        "torch.onnx": cost(lambda: not torch.onnx.export(actor, example, "a", dynamo=False), 1),
    }
    return network(large), "call", times


def checkpoint(large, peers):
    """Saving a full replay buffer with its learner, and restoring it."""
    from dataclasses import replace

    from rollyard.algorithms.learner import Setup
    from rollyard.algorithms.rollout import Rollout
    from rollyard.cluster import load_experiment
    from rollyard.tracking.checkpoints import Checkpoints
    from stable_baselines3 import SAC

    (width, hidden), buffer = sizes(large), 1_000_000 if large else 100_000
    loaded = load_experiment(drift(*sizes(large), {"name": "sac", "buffer": buffer}, envs=4))
    rollout, checkpoints = Rollout(loaded.recipe().make(4)), Checkpoints(Path.cwd())
    setup = Setup(rollout.env.describe(), 4, loaded.policy)
    learner = loaded.algorithm.learner()(loaded.algorithm, setup)
    filling = rollout.run(replace(learner.request(), steps=1000))
    while len(learner.replay) < buffer:
        learner.replay.add(filling)

    def ours():
        checkpoints.save(0, learner.state(), 1)
        learner.restore(checkpoints.last())

    times = {"Rollyard": once(ours)}
    if peers:
        del learner
        keys = {"buffer_size": buffer, "policy_kwargs": {"net_arch": [hidden, hidden]}}
        model = SAC("MlpPolicy", Drift(width), **keys)
        model.replay_buffer.observations += 1
        model.replay_buffer.next_observations += 1

        def theirs():
            model.save("model"), model.save_replay_buffer("buffer")
            SAC.load("model").load_replay_buffer("buffer")

        times["SB3"] = once(theirs)
    return f"SAC, {network(large)}, {buffer:,} steps in replay", "save and load", times


def report(large, peers):
    from rollyard.tracking.report import report

    metrics, count = trained(large) / "metrics.jsonl", 100_000 if large else 1000
    row = json.loads(metrics.read_text())
    metrics.write_text("".join(json.dumps(row | {"env_steps": i}) + "\n" for i in range(count)))
    return f"{count:,} rows", "call", {"Rollyard": once(lambda: report(metrics.parent))}


def recording(large, peers):
    """Beside it is the standard library, which only parses the lines."""
    from dataclasses import replace

    from rollyard.algorithms.experts import Random
    from rollyard.algorithms.learner import Request
    from rollyard.algorithms.rollout import Rollout
    from rollyard.envs.recipe import EnvRecipe
    from rollyard.envs.recording import Recording, load_recording, save_recording

    env, minutes = EnvRecipe("rollyard/ArmTrack-v0").make(1), 60 if large else 6
    episode = Rollout(env).run(Request(Random(env.observations, env.actions)))
    readings = dict.fromkeys(("command", "position", "velocity", "tip"), episode.action / 3.0)
    episodes = [replace(episode, readings=readings)] * (minutes * 60 * 50 // episode.steps)
    save_recording(Recording({"robot": "arm"}, episodes), path := Path("motion.jsonl"))
    with path.open("rb") as lines:
        times = {
            "Rollyard": once(lambda: load_recording(path)),
            "json.loads": once(lambda: all(map(json.loads, lines))),
        }
    return f"{minutes} minutes at 50 Hz", "load", times


def identification(large, peers):
    from rollyard.cluster import identify
    from sim_to_real import stand_in_log

    seconds = 600 if large else 60
    stand_in_log(log := Path("motion.csv"), 7, seconds)
    spent = once(lambda: identify("arm-track", [log], {"workers": 0}))
    return f"`arm-track`, a CSV log of {seconds} s", "call", {"Rollyard": spent}


def sweep(large, peers):
    """The whole command on one core, in wall time: Ray, Tune, offline W&B and the report."""
    trials = 200 if large else 20
    data = drift(*sizes(False), {"name": "ppo", "batch": 512, "minibatch": 256}, envs=8)
    data |= {"stop": {"steps": 4608}, "eval": {"episodes": 4}}
    Path("sweep.yaml").write_text(to_yaml(data | {"search": {"trials": trials, "finalists": 0}}))
    began = time.perf_counter()
    rollyard("sweep", "sweep.yaml", "--out", "run")
    return (
        f"{trials} trials, Optuna and ASHA",
        "trial",
        {"Rollyard": (time.perf_counter() - began) / trials},
    )


CASES = {
    "eval": evaluation,
    "act": action,
    "export": export,
    "checkpoint": checkpoint,
    "report": report,
    "recording": recording,
    "identify": identification,
    "sweep": sweep,
}
