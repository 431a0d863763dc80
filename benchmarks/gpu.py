"""The learners on a GPU, beside the same machine's CPU and the peers on that GPU.

python benchmarks/gpu.py [CASE ...] [--no-peers]

Times are the wall clock's, in a whole `train` that steps `workloads.Drift` in its own process.
SBX needs a CUDA build of JAX in the peers' environment.
"""

import argparse
import tempfile
import time
from contextlib import chdir

from harness import peer, show
from timed_learners import drift, training_cost

PPO = {"name": "ppo", "batch": 2048, "minibatch": 256, "epochs": 4}
LARGE_PPO = PPO | {"batch": 8192, "minibatch": 1024}
REPLAY = {"batch": 256, "collect": 32, "update_ratio": 1, "warmup": 0, "buffer": 100_000}
SAC = {"name": "sac", **REPLAY}
# The peers' DQN has no double estimate.
DQN = {"name": "dqn", **REPLAY, "double": False}
GRU, CAMERA = {"policy.memory": "gru"}, {"env": "workloads:Camera", "env_args": {}}

# name: the algorithm, observed values, layer width, environments, and keys that peers lack
CASES = {
    "ppo-64": (PPO, 10, 64, 16, {}),
    "ppo-512": (LARGE_PPO, 100, 512, 1024, {}),
    "sac-64": (SAC, 10, 64, 4, {}),
    "sac-256": (SAC, 30, 256, 4, {}),
    "sac-512": (SAC, 100, 512, 4, {}),
    "dqn-64": (DQN, 10, 64, 4, {}),
    "dqn-512": (DQN, 100, 512, 4, {}),
    "ppo-gru": (PPO, 10, 64, 16, GRU),
    "dqn-gru": (DQN, 10, 64, 4, GRU),
    "ppo-camera": (PPO, 10, 64, 16, CAMERA),
    "sac-camera": (SAC | {"buffer": 10_000, "collect": 8}, 10, 64, 4, CAMERA),
    "trpo-64": (PPO | {"name": "trpo"}, 10, 64, 16, {"algorithm.epochs": 4}),
    "trpo-512": (LARGE_PPO | {"name": "trpo"}, 100, 512, 1024, {"algorithm.epochs": 4}),
}


def row(name, peers):
    algorithm, width, hidden, envs, keys = CASES[name]
    replays = "buffer" in algorithm
    data = drift(width, hidden, algorithm, "relu" if replays else "tanh", envs=envs)
    places = {"CPU, 1 thread": ("cpu", 1), "CPU, 4 threads": ("cpu", 4), "GPU": ("cuda", 1)}
    costs = {}
    for place, (device, threads) in places.items():
        own = keys | {"device": device, "threads": threads, "stop.steps": 10**12}
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            costs[place] = training_cost(
                data, "env_steps", own, 2, lambda row: row["updates"] > 1, time.perf_counter
            )
    setting = {"algorithm": algorithm["name"].upper(), "width": width, "hidden": hidden}
    shared = ("buffer",) if replays else ("batch", "minibatch", "epochs")
    setting |= {key: algorithm[key] for key in shared} | {"envs": envs, "wall": True}
    for other in ("SB3", "SBX"):
        costs[other] = peers and not keys and peer("drift_cost", peer=other.lower(), **setting)
    return {"Case": name} | {key: f"{1 / x:,.0f}" if x else "" for key, x in costs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    for case in options.cases or CASES:
        show("Steps per second", [row(case, options.peers)])
