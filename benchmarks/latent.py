"""Learned latent states: the mazes, distractors, other learners on the latent, and the arm.

python benchmarks/latent.py [CASE ...] [--seeds N ...] [--mazes NAME ...] [--methods NAME ...]

The cases are mazes, pyramid, distractors, table and arm. All but the first take only the first seed
and maze. Runs that the folder `--out` already holds are not repeated. All runs in this process, on
one thread.
"""

import argparse
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import run_cases, trained_here
from rollyard.algorithms.experts import Random
from rollyard.algorithms.latent.graph import Graph
from rollyard.cluster import load_experiment, load_policy
from rollyard.cluster.worker import Evaluator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor

EPISODE_SEEDS = range(10_000, 10_500)
PPO = {"name": "ppo", "lr": 2e-3, "anneal": True, "gamma": 0.9, "gae_lambda": 0.8, "epochs": 4}
CQL = {"name": "cql", "gamma": 0.9, "conservatism": 0.1, "buffer": 30_000}
RANDOM_DATA = {"expert": "random", "episodes": 1000}
BRIEF_PPO = {"envs": 32, "stop": {"steps": 10_000}}
METHODS = {
    "ppo-latent": {
        "algorithm": PPO | {"batch": 4096, "minibatch": 512},
        "policy": {"hidden": [128, 128], "activation": "relu"},
        "stop": {"steps": 600_000},
    },
    "ppo-latent-brief": BRIEF_PPO | {"algorithm": PPO | {"batch": 1024, "minibatch": 128}},
    "ppo-pixels": BRIEF_PPO | {"algorithm": PPO | {"batch": 1024, "minibatch": 128, "lr": 5e-4}},
    "cql-latent": {"algorithm": CQL, "prior": RANDOM_DATA, "stop": {"updates": 60}},
    "cql-pixels": {
        "algorithm": CQL | {"batch": 32},
        "prior": RANDOM_DATA,
        "stop": {"updates": 3},
    },
}
ENCODERS = {
    "untrained": {"name": "acro", "samples": 2000, "encoder_updates": 1, "lr": 1e-9},
    "pclast": {},
    "ac_state": {"name": "ac_state"},
}


def trained(options, name, source, overrides=None, seed=None):
    """The run's folder, and the processor seconds that its training took."""
    seed = options.seeds[0] if seed is None else seed
    run, keys = options.out / f"{name}-{seed}", {"seed": seed, "eval.episodes": 1}
    return run, trained_here(run, source, keys | {"eval.every": 10**9} | (overrides or {}))


def recipe(run):
    return load_experiment(run / "experiment.yaml").recipe()


def scores(run, policy=None):
    with closing(Evaluator(recipe(run))) as evaluator:
        played = evaluator.play(policy or load_policy(run, "last"), EPISODE_SEEDS)
    return {
        "Success, %": round(100 * np.mean(played["success"]), 1),
        "Mean steps": round(np.mean(played["length"]), 1),
        "Mean final error": round(np.mean(played["error"]), 4),
    }


def mazes(options):
    for seed in options.seeds:
        for maze in options.mazes:
            run, seconds = trained(options, maze, f"maze-{maze}", seed=seed)
            low = scores(run, replace(load_policy(run), graphs=()))["Success, %"]
            row = {"Maze": maze, "Seed": seed, "Training, s": seconds, **scores(run)}
            yield "Mazes", [row | {"Low level alone, %": low}]


def pyramid(options):
    """Without the pyramid, the encoder is not even told which pixels are neighbours."""
    maze = options.mazes[0]
    run, seconds = trained(options, f"{maze}-flat", f"maze-{maze}", {"algorithm.pyramid": []})
    yield "Without the pyramid", [{"Maze": maze, "Training, s": seconds, **scores(run)}]


def probed(run, batches=60, size=100):
    """R squared for each coordinate. Probes are fitted on 5,000 new scenes, and scored on 1,000."""
    encoder, codes, places = load_policy(run).encoder(), [], []
    with closing(recipe(run).make(size)) as env:
        for batch in range(batches):
            obs, _ = env.reset(seed=EPISODE_SEEDS[0] + batch * size)
            codes.append(encoder.codes(obs[:, 1].reshape(size, -1)))
            readings = env.body.read()
            # Distractors of one colour look alike, so only their mean position can be told in full.
            means = readings["distractors"].reshape(size, -1, 4).mean(axis=1)
            places.append(np.hstack((readings["position"], means, readings["distractors"])))
    x, y = ((z - z.mean(0)) / z.std(0).clip(1e-9) for z in map(np.concatenate, (codes, places)))
    network = MLPRegressor(
        hidden_layer_sizes=(128, 128), max_iter=40, early_stopping=True, random_state=0
    )
    for kind, probe in (("linear", LinearRegression()), ("128x128 network", network)):
        with warnings.catch_warnings(action="ignore"):
            guess = probe.fit(x[:-1000], y[:-1000]).predict(x[-1000:])
        yield kind, r2_score(y[-1000:], guess, multioutput="raw_values").astype(float).round(4)


def distractors(options):
    maze = options.mazes[0]
    for name in options.methods or ENCODERS:
        keys = {f"algorithm.{key}": value for key, value in ENCODERS[name].items()}
        keys["env_args.distractors"] = 4
        run, seconds = trained(options, f"{maze}-distractors-{name}", f"maze-{maze}", keys)
        about = {"Encoder": name, "Training, s": seconds}
        rows = [
            about | {"Probe": kind, "Agent, worst": r[:2].min(), "Distractors, best": r[2:].max()}
            for kind, r in probed(run)
        ]
        yield "R squared", rows
        if name == "pclast":
            yield "Planning among distractors", [scores(run)]


def table(options):
    maze = options.mazes[0]
    source, seconds = trained(options, maze, f"maze-{maze}")
    planner = load_policy(source)
    far = planner.planner.model_copy(update={"horizon": 6, "correlation": 0.5})
    # With a single cluster, every goal counts as close, and so the latent state counts too.
    single = Graph(planner.graphs[0].centres[:1], np.zeros((1, 1), int))
    policies = {
        "n-level": planner,
        "low-level": replace(planner, graphs=()),
        "low-level-far": replace(planner, graphs=(), planner=far),
        "low-level-latent": replace(planner, graphs=(single,)),
        "random": Random(*planner.layouts),
    }
    task = {"env": "rollyard/PixelMaze-v0", "env_args": {"maze": maze, "sparse": False}}
    for name in options.methods or (*policies, *METHODS):
        run, spent = source, seconds
        if name not in policies:
            latent = {"prior.encoder": str(source.resolve())} if "latent" in name else {}
            run, spent = trained(options, f"{maze}-{name}", task | METHODS[name], latent)
            spent += seconds if latent else 0
        yield maze, [{"Method": name, "Training, s": spent, **scores(run, policies.get(name))}]


def arm(options):
    run, seconds = trained(options, "arm", "arm-pixels")
    planner = load_policy(run)
    policies = {"n-level": planner, "random": Random(*planner.layouts)}
    for name in options.methods or policies:
        row = {"Method": name, "Training, s": seconds, **scores(run, policies[name])}
        yield "Arm reaching from pixels", [row]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/latent"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10])
    parser.add_argument("--mazes", nargs="+", default=["hallway", "rooms", "spiral"])
    parser.add_argument("--methods", nargs="+", help="only these rows of a case")
    run_cases(parser, mazes, pyramid, distractors, table, arm)
