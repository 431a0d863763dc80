"""PILCO and model-predictive control: how little interaction and computing they need.

python benchmarks/model_based.py CASE [--seeds 0 1 ...] [--set KEY=VALUE ...] [--out FOLDER]

Every score is of the last policy. Scores never feed back into learning.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import show, train
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import load_experiment
from rollyard.cluster.worker import Evaluator
from threadpoolctl import threadpool_limits

PRESETS = {"arm": "arm-pilco", "cartpole": "cartpole-pilco", "mpc": "arm-mpc"}
ROBOT = ("envs=0", "robots=[emulated:al5b]", "eval.robot=true", "eval.episodes=3", "eval.every=160")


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

    def advance(self):
        fragment = self._rollout.run(self.learner.request())
        self.learner.update([fragment], 0.0)
        self.steps += fragment.steps
        return fragment

    def score(self, episodes=None):
        first, episodes = self.experiment.eval.seed, episodes or self.experiment.eval.episodes
        return self._evaluator.play(self.learner.policy(), range(first, first + episodes))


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
        "success": f"{np.mean(scores['success']):.0%}",
        "median error (mm)": round(1000 * np.median(scores["error"]), 1),
        "longest episode's computing (s)": round(max(seconds), 1),
        "all computing (s)": round(sum(seconds)),
    }


def emulated(seed, keys, out):
    rows = train(out / f"emulated-{seed}", "arm-pilco", *ROBOT, f"seed={seed}", *keys)
    return {
        "seed": seed,
        "episodes": rows[-1]["episodes"],
        "success": f"{rows[-1]['eval_success_mean']:.0%}",
        "mean error (mm)": round(1000 * rows[-1]["eval_error_mean"], 1),
        "longest episode's computing (s)": round(max(r.get("compute_seconds", 0) for r in rows), 1),
        "dropped steps": rows[-1]["robot_dropped_steps"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*PRESETS, "emulated"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="keeps the runs on the emulator")
    options, table = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in options.seeds:
            if options.case == "emulated":
                table.append(emulated(seed, options.set, options.out or Path(folder)))
            else:
                table.append(simulated(options.case, seed, options.set))
            print(table[-1], file=sys.stderr, flush=True)
    show(options.case, table)
