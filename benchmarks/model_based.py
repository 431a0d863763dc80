"""PILCO, model-predictive control and the tabular agents: what they need, and two checks.

python benchmarks/model_based.py CASE [--seeds 0 1 ...] [--set KEY=VALUE ...] [--json]

Every score is of the last policy. Scores never feed back into learning.
"""

import argparse
import json
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
from harness import HERE, show
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.model_based.gp import Posterior
from rollyard.algorithms.model_based.particles import Particles, Problem
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import load_experiment, train
from rollyard.cluster.worker import Evaluator
from rollyard.envs.recording import load_recording
from rollyard.envs.small.arm import GOAL
from rollyard.envs.small.cost import features
from rollyard.envs.small.planar_arm import tip_of
from rollyard.hardware_actors.client import Disconnected, runtime_path
from rollyard.hardware_actors.emulators.launch import control
from rollyard.hardware_actors.operations import find_robot
from threadpoolctl import threadpool_limits

PRESETS = {"arm": "arm-pilco", "cartpole": "cartpole-pilco", "mpc": "arm-mpc"}
AGENTS = {
    "Q-learning": {"name": "qlearning"},
    "SARSA": {"name": "sarsa"},
    "Dyna": {"name": "dyna"},
    "R-max": {"name": "rmax"},
    "TEXPLORE": {"name": "texplore"},
    "Continuous Dyna": {"name": "dyna", "continuous": True},
    "Continuous TEXPLORE": {"name": "texplore", "continuous": True},
}
ROBOT, ROBOT_EPISODES = "emulated:al5b", 3
SAMPLES, CLIFF_STEPS = 1_000_000, 10_000


class Trial:
    """An experiment's learner and rollout loop on one core, without a run folder."""

    def __init__(self, source, overrides):
        self.experiment = experiment = load_experiment(source, overrides)
        env = experiment.recipe().make(experiment.envs)
        setup = Setup(env.describe(), experiment.envs, experiment.policy, experiment.seed, "cpu")
        experiment.algorithm.check(setup)
        self.learner = experiment.algorithm.learner()(experiment.algorithm, setup)
        threadpool_limits(1)
        self._rollout, self.steps = Rollout(env, (experiment.seed, 0)), 0
        self._evaluator = Evaluator(experiment.recipe(evaluation=True))

    def advance(self, progress=0.0):
        fragment = self._rollout.run(self.learner.request())
        self.learner.update([fragment], progress)
        self.steps += fragment.steps
        return fragment

    def score(self, episodes=None):
        first, episodes = self.experiment.eval.seed, episodes or self.experiment.eval.episodes
        return self._evaluator.play(self.learner.policy(), range(first, first + episodes))


def millimetres(metres):
    return np.round(1000 * np.asarray(metres), 1).tolist()


def simulated(case, seed, keys):
    trial, seconds, shares = Trial(PRESETS[case], [f"seed={seed}", *keys]), [], []
    while trial.steps < trial.experiment.stop.steps:
        began = time.process_time()
        trial.advance()
        seconds.append(time.process_time() - began)
        shares.append(np.mean(trial.score()["success"]))
    scores = trial.score(20 if case == "mpc" else 100)
    solved = [i + 1 for i in range(len(shares)) if min(shares[i:]) >= 0.9]
    return {
        "seed": seed,
        "episodes": len(seconds),
        "90% success from episode": solved[0] if solved else "never",
        "success": float(np.mean(scores["success"])),
        "median error (mm)": millimetres(np.median(scores["error"])),
        "longest episode's computing (s)": round(max(seconds), 1),
        "all computing (s)": round(sum(seconds)),
    }


def watch(link, truth, done):
    """Note where the emulator's tip truly is. The learner has only the camera."""
    while not done.wait(0.5):
        with suppress(Disconnected), control(link) as bench:
            while not done.wait(0.03):
                tip = bench.request("state")["tip"]
                truth[time.monotonic()] = np.array(tip)


def emulated(seed, keys, out):
    run, truth, done = out / f"emulated-{seed}", {}, threading.Event()
    link = runtime_path(find_robot(ROBOT).name, "port")
    scoring = {"robot": True, "episodes": ROBOT_EPISODES, "every": 1e9}
    own = ["envs=0", f"robots=[{ROBOT}]", f"eval={json.dumps(scoring)}", f"seed={seed}"]
    threading.Thread(target=watch, args=(link, truth, done), daemon=True).start()
    try:
        result = train("arm-pilco", [*own, "wandb.mode=disabled", *keys], out=run)
    finally:
        done.set()
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    (recording,) = run.glob("robots/*.jsonl")
    goal, seen, true = tip_of(GOAL[None])[0], [], []
    # An episode that a fault cut short was played again.
    played = load_recording(recording).episodes
    whole = [episode for episode in played if episode.steps == played[-1].steps]
    for episode in whole[-ROBOT_EPISODES:]:
        end = episode.readings["time"][-1].item()
        seen.append(np.linalg.norm(episode.next_obs[-1] - goal))
        true.append(np.linalg.norm(truth[min(list(truth), key=lambda t: abs(t - end))] - goal))
    return {
        "seed": seed,
        "steps": result.robot_steps,
        "faults": rows[-1]["robot_faults"],
        "dropped steps": result.robot_dropped_steps,
        "errors by the camera (mm)": millimetres(seen),
        "true errors (mm)": millimetres(true),
        "longest episode's computing (s)": round(max(r.get("compute_seconds", 0) for r in rows), 1),
        "whole run (s)": round(rows[-1]["seconds"]),
    }


def moments(seed, keys):
    """On a cart-pole model and policy learned from three episodes, around a visited state."""
    from rollyard.algorithms.model_based.moment_search import Propagation, tensor

    trial = Trial("cartpole-pilco", [f"seed={seed}", "algorithm.iterations=50", *keys])
    steps, rng = [trial.advance() for _ in range(3)][-1], np.random.default_rng(seed)
    learner, state = trial.learner, steps.obs[5].astype(float)
    model, policy = Posterior(**learner.state()["model"]), learner.policy()
    problem = Problem(model, learner.cost, 1, state, 0)
    propagation, batches = Propagation(problem, policy), range(SAMPLES // 2000)

    def gaps(mean, covariance, samples):
        """The largest errors, in units of the samples' deviations."""
        size = samples.std(axis=0)
        by_mean = (mean.numpy() - samples.mean(axis=0)) / size
        by_covariance = (covariance.numpy() - np.cov(samples.T)) / np.outer(size, size)
        return [round(float(np.abs(x).max()), 4) for x in (by_mean, by_covariance)]

    centre = np.append(features(state[0], learner.cost.angles), 0)
    root = rng.normal(0, 0.15, (len(centre), len(centre)))
    inputs = (rng.standard_normal((2000, len(centre))) @ root + centre for _ in batches)
    changes = np.vstack([rng.normal(model.mean(x), model.variance(x) ** 0.5) for x in inputs])
    exact = propagation.change(tensor(centre), tensor(root.T @ root))
    row = {"seed": seed, "model: mean, covariance": gaps(*exact[:2], changes)}
    parameters = {name: tensor(value) for name, value in policy.parameters.items()}
    for spread in (0.01, 0.1):
        draws = (replace(problem, start_spread=spread).draw(2000, rng) for _ in batches)
        reached = np.vstack([Particles(problem, policy, *draw).states[1] for draw in draws])
        whole = propagation.step(tensor(state[0]), tensor(spread**2 * np.eye(4)), parameters)
        row[f"whole step, deviation {spread}"] = gaps(*whole[:2], reached)
    return row


def cliff():
    """Gymnasium's cliff walk, observed as a row and a column."""
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=100)
    space = gymnasium.spaces.Box(0, 11, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda s: np.float32(divmod(s, 12)), space)


def optimum(seed, keys):
    """Each greedy policy's exact value at the start, beside that of value iteration."""
    table, gamma, start, states = cliff().unwrapped.P, 0.99, 36, np.arange(48)
    _, reached, reward, ended = np.array([[table[s][a][0] for a in range(4)] for s in states]).T

    def value(choose):
        values = np.zeros(48)
        for _ in range(3000):
            values = choose(reward + gamma * (1 - ended) * values[reached.astype(int)])
        return round(float(values[start]), 3)

    row = {"seed": seed, "Value iteration": value(lambda q: q.max(axis=0))}
    grid = {"low": [-0.5, -0.5], "high": [3.5, 11.5], "cells": [4, 12]}
    for agent, algorithm in AGENTS.items():
        data = {"env": "model_based:cliff", "directory": str(HERE), "seed": seed}
        # SARSA values its own random moves, so with any it rightly keeps away from the edge.
        own = {"grid": grid, "anneal": True} | ({"epsilon": 0} if agent == "SARSA" else {})
        trial = Trial(data | {"algorithm": algorithm | own}, keys)
        while trial.steps < CLIFF_STEPS:
            trial.advance(trial.steps / CLIFF_STEPS)
        chosen = trial.learner.policy().act(np.array(list(np.ndindex(4, 12))), None)[0]
        row[agent] = value(lambda q, chosen=chosen: q[chosen[:, 0].astype(int), states])
    return row


if __name__ == "__main__":
    checks = {"moments": moments, "optimum": optimum}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*PRESETS, "emulated", *checks])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="keeps the runs on the emulator")
    parser.add_argument("--json", action="store_true")
    options, table = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in options.seeds:
            if options.case == "emulated":
                table.append(emulated(seed, options.set, options.out or Path(folder)))
            elif options.case in checks:
                table.append(checks[options.case](seed, options.set))
            else:
                table.append(simulated(options.case, seed, options.set))
            print(table[-1], file=sys.stderr, flush=True)
    if options.json:
        print(json.dumps(table, indent=2))
    else:
        show(options.case, table)
