"""The learners' cases of `everything.py`."""

import time
from functools import partial

from harness import HERE, peer
from peers import cost
from workloads import ACTIONS

QUIET = {"workers": 0, "threads": 1, "wandb.mode": "disabled", "eval.video": False}
QUIET |= {"eval.every": 10**12, "eval.episodes": 1}


def sizes(large):
    """Observed values and layer width."""
    return (100, 512) if large else (10, 64)


def drift(width, hidden, algorithm, activation="tanh", **keys):
    return {
        "env": "workloads:Drift",
        "directory": str(HERE),
        "env_args": {"width": width, "discrete": algorithm["name"] == "dqn"},
        "algorithm": algorithm,
        "policy": {"hidden": [hidden, hidden], "activation": activation},
    } | keys


def once(work):
    """Processor seconds of one call."""
    began = time.process_time()
    work()
    return time.process_time() - began


class Enough(Exception):
    pass


def training_cost(
    source, counter, keys=None, seconds=3.0, warm=lambda row: True, clock=time.process_time
):
    """The clock's seconds for each unit of a counter, in `train` with its logs and checkpoints."""
    from rollyard.cluster import train

    marks = []

    def note(progress):
        if marks or warm(progress.row):
            marks.append((clock(), progress.row[counter]))
            if marks[-1][0] - marks[0][0] > seconds and marks[-1][1] > marks[0][1]:
                raise Enough

    try:
        train(source, QUIET | (keys or {}), on_progress=note)
        marks.pop()  # The last row includes the final evaluation.
    except Enough:
        pass
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def beside(peers, names, **setting):
    return {name: peer("drift_cost", peer=name.lower(), **setting) for name in names if peers}


def on_policy(name, names, large, peers):
    (width, hidden), envs = sizes(large), 1024 if large else 16
    update = {"batch": 8192 if large else 2048, "minibatch": 1024 if large else 256, "epochs": 4}
    algorithm = {"name": name, **update}
    if name == "rllib.ppo":
        algorithm = {"name": name, "train_batch_size_per_learner": update["batch"]}
        algorithm |= {"minibatch_size": update["minibatch"], "num_epochs": update["epochs"]}
    ours = training_cost(drift(*sizes(large), algorithm, envs=envs), "env_steps")
    others = beside(peers, names, algorithm="PPO", width=width, hidden=hidden, envs=envs, **update)
    what = f"{width} values, {hidden} wide, {envs} environments"
    return what, "step", {"Rollyard": ours, **others}


def off_policy(name, large, peers):
    """The buffer is full before the clock starts."""
    from rollyard.algorithms.learner import Setup
    from rollyard.algorithms.rollout import Rollout
    from rollyard.cluster import load_experiment

    (width, hidden), buffer = sizes(large), 1_000_000 if large else 100_000
    algorithm = {"name": name, "batch": 256, "collect": 32, "update_ratio": 1, "warmup": 0}
    # The peers' DQN has no double estimate.
    algorithm |= {"double": False} if name == "dqn" else {}
    loaded = load_experiment(drift(*sizes(large), algorithm | {"buffer": buffer}, "relu", envs=4))
    rollout = Rollout(loaded.recipe().make(4))
    learner = loaded.algorithm.learner()(
        loaded.algorithm, Setup(rollout.env.describe(), 4, loaded.policy)
    )
    request = learner.request()
    filling = rollout.run(type(request)(request.policy, 1000))
    while len(learner.replay) < buffer:
        learner.replay.add(filling)

    def advance():
        learner.update([rollout.run(learner.request())], 0.0)
        return 32

    setting = {"algorithm": name.upper(), "width": width, "hidden": hidden, "buffer": buffer}
    others = beside(peers, ("SB3", "SBX"), envs=4, **setting)
    what = f"{width} values, {hidden} wide, {buffer:,} steps in replay"
    return what, "update", {"Rollyard": cost(advance), **others}


def evolution(large, peers):
    """Each member has its own weights. The limit is the environment alone."""
    import numpy as np
    from workloads import Drift

    (width, _), envs = sizes(large), 1024 if large else 16
    data = drift(*sizes(large), {"name": "ars"}, envs=envs) | {"policy": {"hidden": []}}
    ours, env, action = training_cost(data, "env_steps"), Drift(width), np.zeros(ACTIONS, "f")
    env.reset()
    bare = cost(lambda: len([env.step(action) for _ in range(1000)]), 1)
    return f"{width} values, {envs} members", "step", {"Rollyard": ours, "bare": bare}


def cloning(large, peers):
    """The limit is a plain torch loop on one batch that is already a tensor."""
    import torch
    from torch import nn

    (width, hidden), episodes, steps = sizes(large), 360 if large else 36, 100
    algorithm = {"name": "bc", "batch": 256, "gradient_steps": steps}
    data = drift(*sizes(large), algorithm, prior={"expert": "random", "episodes": episodes})
    ours = training_cost(data, "updates", {"stop.updates": 10**6}) / steps
    layers = nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh()
    network = nn.Sequential(*layers, nn.Linear(hidden, ACTIONS))
    adam, x = torch.optim.Adam(network.parameters(), fused=True), torch.randn(256, width)

    def advance():
        adam.zero_grad()
        nn.functional.mse_loss(network(x), x[:, :ACTIONS]).backward()
        adam.step()
        return 1

    what = f"{width} values, {hidden} wide, {200 * episodes:,} steps shown"
    return what, "update", {"Rollyard": ours, "plain torch": cost(advance, 2)}


def growth(preset, what, grown, values, keys, large, peers):
    """A family that no peer has: a whole short run, in which the `grown` keys grow tenfold."""
    from rollyard.cluster import train

    def run(value, out):
        train(preset, QUIET | keys | dict.fromkeys(grown.split(), value), out=out)

    run(values[0], "warm")
    spent = once(lambda: run(values[large], "run"))
    return f"`{preset}`, {values[large]:,} {what}", "run", {"Rollyard": spent}


RANDOM_EPISODES = "algorithm.random_episodes stop.updates"
ONCE = {"stop": {"updates": 1}}
FEW_UPDATES = {f"algorithm.{part}_updates": 100 for part in ("encoder", "map", "forward")}
GROWTH = {
    "pilco": ("arm-pilco", "episodes and searches", RANDOM_EPISODES, (8, 80), {"stop": {}}),
    "tabular": ("arm-tabular", "steps", "stop.steps", (300, 3000), {}),
    "jacobian": ("soft-track", "episodes scored", "eval.episodes", (6, 60), {}),
    "inverse": ("soft-inverse", "samples", "algorithm.samples", (400, 4000), {"search": None}),
    "gps": ("peg-gps", "environments", "envs", (60, 600), ONCE),
    "game": ("arm-game", "episodes scored", "eval.episodes", (64, 640), {}),
    "pclast": ("maze-rooms", "samples", "algorithm.samples", (40_000, 400_000), FEW_UPDATES),
}
CASES = {
    "ppo": partial(on_policy, "ppo", ("SB3", "SBX")),
    "rllib.ppo": partial(on_policy, "rllib.ppo", ("RLlib",)),
    "sac": partial(off_policy, "sac"),
    "dqn": partial(off_policy, "dqn"),
    "ars": evolution,
    "bc": cloning,
    **{name: partial(growth, *case) for name, case in GROWTH.items()},
}
