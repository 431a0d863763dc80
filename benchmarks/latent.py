"""Learned latent states: the mazes, distractors, other learners on the latent, and the arm.

python benchmarks/latent.py [CASE ...] [--out FOLDER] [--seeds N ...] [--mazes NAME ...]

The cases are mazes, distractors, table and arm. Runs that the folder already holds are not
repeated. All runs in this process, on one thread.
"""

import argparse
import time
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import show
from rollyard.algorithms.experts import Random
from rollyard.cluster import load_experiment, load_policy, train
from rollyard.cluster.worker import Evaluator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor

QUIET = {"workers": 0, "threads": 1, "wandb.mode": "disabled", "eval.video": False}
QUIET |= {"eval.episodes": 1, "eval.every": 10**9}
EPISODES = 500
PPO = {"name": "ppo", "lr": 2e-3, "anneal": True, "gamma": 0.9, "gae_lambda": 0.8, "epochs": 4}
CQL = {"name": "cql", "gamma": 0.9, "conservatism": 0.1}
OTHERS = {
    "PPO on the latent": {
        "algorithm": PPO | {"batch": 4096, "minibatch": 512},
        "policy": {"hidden": [128, 128], "activation": "relu"},
        "stop": {"steps": 600_000},
    },
    "PPO on pixels": {
        "algorithm": PPO | {"batch": 1024, "minibatch": 128, "lr": 5e-4},
        "envs": 32,
        "stop": {"steps": 10_000},
    },
    "CQL on the latent": {
        "algorithm": CQL | {"buffer": 30_000},
        "prior": {"expert": "random", "episodes": 1000},
        "stop": {"updates": 60},
    },
    "CQL on pixels": {
        "algorithm": CQL | {"buffer": 30_000, "batch": 32, "gradient_steps": 50},
        "prior": {"expert": "random", "episodes": 1000},
        "stop": {"updates": 3},
    },
}


def trained(options, name, source, overrides=None):
    """The run's folder, and the processor seconds that its training took."""
    run = options.out / name.replace(" ", "-")
    if not (note := run / "processor-seconds").exists():
        began = time.process_time()
        train(source, QUIET | (overrides or {}), out=run)
        note.write_text(f"{time.process_time() - began:.0f}")
    return run, note.read_text()


def recipe(run):
    return load_experiment(run / "experiment.yaml").recipe()


def scores(run, policy=None):
    with closing(Evaluator(recipe(run))) as evaluator:
        played = evaluator.play(policy or load_policy(run, "last"), range(EPISODES))
    return {
        "Success": f"{np.mean(played['success']):.1%}",
        "Mean steps": f"{np.mean(played['length']):.1f}",
        "Mean final error": f"{np.mean(played['error']):.3f}",
    }


def mazes(options):
    for seed in options.seeds:
        for maze in options.mazes:
            run, seconds = trained(options, f"{maze} {seed}", f"maze-{maze}", {"seed": seed})
            show(maze, [{"Seed": seed, "Training, s": seconds, **scores(run)}])


def distractors(options, batches=60, size=100):
    """Probes are fitted on 5,000 fresh scenes, and scored on 1,000 others."""
    acro = {"env_args.distractors": 4, "algorithm.samples": 200_000}
    ac_state = acro | {"algorithm.name": "ac_state", "algorithm.encoder_updates": 3000}
    for name, overrides in (("pclast", acro), ("ac_state", ac_state)):
        run, seconds = trained(options, f"distractors {name}", "maze-hallway", overrides)
        encoder, codes, places = load_policy(run).encoder(), [], []
        with closing(recipe(run).make(size)) as env:
            for batch in range(batches):
                obs, _ = env.reset(seed=batch * size)
                codes.append(encoder.codes(obs[:, 1].reshape(size, -1)))
                places.append(np.hstack([env.body.read()[k] for k in ("position", "distractors")]))
        x, y = ((z - z.mean(0)) / z.std(0) for z in map(np.concatenate, (codes, places)))
        network = MLPRegressor(
            hidden_layer_sizes=(128, 128), max_iter=40, early_stopping=True, random_state=0
        )
        rows = []
        for kind, probe in (("linear", LinearRegression()), ("128x128 network", network)):
            with warnings.catch_warnings(action="ignore"):
                guess = probe.fit(x[:-1000], y[:-1000]).predict(x[-1000:])
            shares = r2_score(y[-1000:], guess, multioutput="raw_values")
            agent, other = f"{shares[:2].min():.4f}", f"{shares[2:].max():.4f}"
            rows.append({"Probe": kind, "Agent, worst": agent, "Distractors, best": other})
        show(f"R squared for {name} ({seconds} s)", rows)
        if name == "pclast":
            show("Planning among distractors", [scores(run)])


def table(options):
    maze = options.mazes[0]
    source, seconds = trained(options, f"{maze} 0", f"maze-{maze}")
    planner = load_policy(source)
    far = planner.planner.model_copy(update={"horizon": 6, "correlation": 0.5})
    for name, policy in {
        "n-level planner": planner,
        "Low-level planner": replace(planner, graphs=()),
        "Low-level planner, horizon 6": replace(planner, graphs=(), planner=far),
        "Random actions": Random(*planner.layouts),
    }.items():
        show(maze, [{"Method": name, "Training, s": seconds, **scores(source, policy)}])
    task = {"env": "rollyard/PixelMaze-v0", "env_args": {"maze": maze, "sparse": False}}
    for name, keys in OTHERS.items():
        latent = {"prior.encoder": str(source.resolve())} if "latent" in name else {}
        run, seconds = trained(options, f"{maze} {name}", task | keys, latent)
        show(maze, [{"Method": name, "Training, s": seconds, **scores(run)}])


def arm(options):
    run, seconds = trained(options, "arm", "arm-pixels")
    planner = load_policy(run)
    policies = {"n-level planner": planner, "Random actions": Random(*planner.layouts)}
    rows = [{"Method": name, **scores(run, policy)} for name, policy in policies.items()]
    show(f"Arm reaching from pixels ({seconds} s)", rows)


CASES = {case.__name__: case for case in (mazes, distractors, table, arm)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/latent"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--mazes", nargs="+", default=["hallway", "rooms", "spiral"])
    options = parser.parse_args()
    for name in options.cases or CASES:
        CASES[name](options)
