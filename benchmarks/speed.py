"""Rollyard's speed beside its peers and the bare simulators. Run it on an idle machine.

python benchmarks/speed.py [CASE ...] [--seconds N] [--no-peers]
"""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import product

import numpy as np
from harness import peer, show, train
from peers import steady_rate
from rollyard import cluster
from rollyard.algorithms.learner import Setup
from rollyard.cluster import load_experiment
from rollyard.cluster.local_ray import connected, cores
from rollyard.cluster.pool import RayPool
from rollyard.cluster.worker import Assignment
from rollyard.envs.recipe import EnvRecipe
from rollyard.tracking.run import Run

ENVS = 64


def training_rate(seconds, counter, **experiment):
    """How fast a counter of `metrics.jsonl` rises in a whole `rollyard train`, once warm."""
    keys = [f"{key}={value}" for key, value in experiment.items()]
    with tempfile.TemporaryDirectory() as folder:
        stop = f"stop={{seconds: {seconds + 2}}}"
        rows = train(folder, "swimmer-ppo", *keys, stop, "eval.every=1e9")
    # The last row includes the final evaluation, which the peers do not run.
    first, last = next(row for row in rows if row["seconds"] > 2), rows[-2]
    return (last[counter] - first[counter]) / (last["seconds"] - first["seconds"])


def compare(title, ours, peers):
    rows = [{"": "Rollyard", "per second": f"{ours:,.0f}", "Rollyard's lead": ""}]
    for name, rate in peers.items():
        rows.append({"": name, "per second": f"{rate:,.0f}", "lead": f"{ours / rate:.2f}x"})
    show(title, rows)


def ppo(envs, minibatch, epochs, options):
    algorithm = f"{{name: ppo, batch: 4096, minibatch: {minibatch}, epochs: {epochs}}}"
    ours = training_rate(options.seconds, "env_steps", algorithm=algorithm, envs=envs)
    setting = {"envs": envs, "minibatch": minibatch, "epochs": epochs}
    names = ("sb3", "sbx", "rllib") if options.peers else ()
    peers = {n: peer("ppo_speed", peer=n, seconds=options.seconds, **setting) for n in names}
    compare(f"PPO on Swimmer-v5, environment steps, {setting}", ours, peers)


def sac(options):
    ours = training_rate(
        options.seconds,
        "gradient_steps",
        env="HalfCheetah-v5",
        algorithm="{name: sac, batch: 256, collect: 64, warmup: 100}",
        policy="{hidden: [256, 256], activation: relu}",
        envs=8,
        workers=0,
    )
    names = ("sb3", "sbx") if options.peers else ()
    peers = {n: peer("sac_speed", peer=n, seconds=options.seconds, threads=cores()) for n in names}
    compare("SAC on HalfCheetah-v5, updates, 256x256, batch 256, one update a step", ours, peers)


def precision(options):
    """Whether bfloat16 changes what SAC learns in a given number of steps."""
    keys = {"env": "Pendulum-v1", "envs": 1, "workers": 0, "threads": 1, "stop": {"steps": 4000}}
    keys |= {"algorithm": {"name": "sac", "collect": 50, "warmup": 500, "gamma": 0.98}}
    keys |= {"eval": {"every": 1000, "episodes": 20, "video": False}, "wandb": {"mode": "disabled"}}
    rows = []
    for half, seed in product((True, False), range(3)):
        policy = {"hidden": [256, 256], "bfloat16": half}
        with tempfile.TemporaryDirectory() as folder:
            cluster.train(keys | {"policy": policy, "seed": seed}, out=folder)
            metrics = Run(folder).metrics()
        scored = [row for row in metrics if "eval_return_mean" in row]
        curve = {str(row["env_steps"]): round(row["eval_return_mean"]) for row in scored}
        rows.append({"bfloat16": half, "seed": seed, **curve})
    show("SAC on Pendulum-v1, 256x256: return by steps", rows)


def bare_mujoco(size, seconds):
    """`mujoco.batch` alone, under random controls."""
    from mujoco.batch import Batch

    batch = Batch(EnvRecipe("Swimmer-v5").make(1).body.model, size, 1)
    controls = np.random.default_rng(0).normal(0, 0.6, (100, *batch.ctrl.shape))

    def advance():
        for control in controls:
            batch.ctrl = control
            batch.step(nstep=4)
        return len(controls) * size

    return steady_rate(advance, seconds)


def bare_pybullet(size, seconds):
    """PyBullet alone on the same arms: set the motors, step, and read the tips."""
    import pybullet as pb

    env = EnvRecipe("rollyard/ArmReach-v0").make(size)
    body = env.body
    arms, joints = range(pb.getNumBodies()), list(range(len(body.joints)))
    steps = np.random.default_rng(0).normal(0, 0.04, (60, size, len(joints)))
    targets, forces = steps.cumsum(axis=0).tolist(), body.parameters["max_torque"].nominal.tolist()

    def advance():
        for row in targets:
            for arm, target in zip(arms, row, strict=True):
                pb.setJointMotorControlArray(
                    arm, joints, pb.POSITION_CONTROL, target, forces=forces
                )
            pb.stepSimulation()
            for arm in arms:
                pb.getLinkState(arm, len(joints), 0, 1)
        return len(targets) * size

    return steady_rate(advance, seconds)


def sampling(env, bare, options):
    """Workers answering PPO's requests with no learning, against the simulator on every core."""
    count = cores()
    with multiprocessing.get_context("spawn").Pool(count) as processes:
        limit = sum(processes.starmap(bare, [(ENVS // count, options.seconds / 2)] * count))
    experiment = load_experiment({"env": env, "algorithm": "ppo"})
    recipe, settings = experiment.recipe(), experiment.algorithm
    learner = settings.learner()(
        settings, Setup(recipe.make(1).describe(), ENVS, experiment.policy)
    )
    job = Assignment(recipe, recipe, slice(0, ENVS), (0,))
    with connected(None, count), closing(RayPool(job, count)) as pool:

        def advance():
            pool.submit(learner.request())
            return sum(fragment.steps for fragment in pool.collect())

        pool.submit(learner.request())
        time.sleep(1)
        ours = steady_rate(advance, options.seconds / 2)
    row = {"Rollyard": f"{ours:,.0f}", "bare": f"{limit:,.0f}", "share": f"{ours / limit:.0%}"}
    show(f"Sampling {env}, steps per second", [row])


CASES = {
    "ppo-wide": partial(ppo, 64, 1024, 4),
    "ppo-narrow": partial(ppo, 4, 256, 10),
    "sampling-mujoco": partial(sampling, "Swimmer-v5", bare_mujoco),
    "sampling-pybullet": partial(sampling, "rollyard/ArmReach-v0", bare_pybullet),
    "sac": sac,
    "precision": precision,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--seconds", type=float, default=12, help="to time each contestant")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    for case in options.cases or CASES:
        CASES[case](options)
