"""RLlib's learners in our loop and in stock RLlib, at the same settings and step budget.

    python benchmarks/rllib_parity.py [ppo appo impala sac] [--sides ours stock] [--seeds 0 1 2]

Both sides take their settings from a preset, sample in the training process and use one thread.
Neither normalizes observations. `final` is the last greedy policy's return in plain Gymnasium, and
`curve` is the training return averaged over the whole run.
"""

import argparse
import json
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from ray.tune.trainable import trainable
from rollyard.algorithms.rllib.config import rllib_config
from rollyard.cluster import load_experiment, load_policy, train
from rollyard.cluster.local_ray import connected
from rollyard.cluster.loop import RECENT_EPISODES

CASES = {
    "ppo": "cartpole-rllib-ppo",
    "appo": "cartpole-rllib-appo",
    "impala": "cartpole-rllib-impala",
    "sac": "pendulum-rllib-sac",
}
COMMON = {
    "policy.normalize": False,
    "workers": 0,
    "threads": 1,
    "device": "cpu",
    "eval": {"episodes": 1, "every": 10**9, "video": False},
}
EPISODES = 20


def score(env_id, act):
    """The mean return of `act`, which maps a batch of observations to actions."""
    envs = gymnasium.make_vec(env_id, EPISODES, vectorization_mode="sync")
    obs, _ = envs.reset(seed=10_000)
    returns, running = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while running.any():
        actions = act(obs).reshape(envs.action_space.shape).astype(envs.action_space.dtype)
        obs, reward, terminated, truncated, _ = envs.step(actions)
        returns += reward * running
        running &= ~(terminated | truncated)
    return returns.mean()


def ours(experiment, folder):
    rows = []
    result = train(experiment, out=folder / "run", on_progress=lambda now: rows.append(now.row))
    curve = [row["episode_return"] for row in rows]
    policy, state = load_policy(result.run, "last"), np.zeros((EPISODES, 0), np.float32)
    return lambda obs: policy.act(obs, state)[0], curve, result.env_steps, result.seconds


def stock(experiment, folder):
    config = (
        rllib_config(experiment.algorithm, experiment.policy)
        .environment(experiment.env)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=experiment.envs)
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=100)
        .reporting(metrics_num_episodes_for_smoothing=RECENT_EPISODES)
        .debugging(seed=experiment.seed)
    )
    torch.set_num_threads(1)
    with patch.object(trainable, "DEFAULT_STORAGE_PATH", str(folder)):
        algorithm = config.build_algo()
    began, steps, curve = time.perf_counter(), 0, []
    while steps < experiment.stop.steps:
        sampling = algorithm.train()["env_runners"]
        steps = int(sampling["num_env_steps_sampled_lifetime"])
        curve.append(sampling.get("episode_return_mean"))
    seconds = time.perf_counter() - began
    module, space = algorithm.get_module(), gymnasium.make(experiment.env).action_space
    algorithm.stop()

    def act(obs):
        output = module.forward_inference({"obs": torch.from_numpy(obs)})["action_dist_inputs"]
        if isinstance(space, gymnasium.spaces.Discrete):
            return output.argmax(dim=1).numpy()
        # RLlib's own greedy SAC leaves out the tanh, which would count against it.
        return output.chunk(2, dim=1)[0].tanh().detach().numpy() * space.high

    return act, curve, steps, seconds


def measure(case, side, seed):
    experiment = load_experiment(CASES[case], COMMON | {"seed": seed})
    with tempfile.TemporaryDirectory() as folder:
        act, curve, steps, seconds = {"ours": ours, "stock": stock}[side](experiment, Path(folder))
    row = {"case": case, "side": side, "seed": seed, "steps": steps, "seconds": round(seconds, 1)}
    row["final"] = round(score(experiment.env, act), 1)
    row["curve"] = round(float(np.nanmean(np.array(curve, float))), 1)
    print(json.dumps(row), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--sides", nargs="+", choices=["ours", "stock"], default=["ours", "stock"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown case {min(unknown)}")
    logging.disable(logging.WARNING)
    lines = ["| Learner | Loop | Final, by seed | Final | Curve | Seconds |", "|---" * 6 + "|"]
    with ExitStack() as scope:
        if "stock" in options.sides:
            # Stock RLlib needs Ray even without env runners, and would start one that calls out.
            scope.enter_context(connected(None, 1))
        for case in options.cases or CASES:
            for side in options.sides:
                rows = [measure(case, side, seed) for seed in options.seeds]
                each = ", ".join(f"{row['final']:.0f}" for row in rows)
                means = (fmean(row[key] for row in rows) for key in ("final", "curve", "seconds"))
                cells = (case, side, each, *(f"{mean:.0f}" for mean in means))
                lines.append(f"| {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
