"""What a sweep costs and what it finds. Run it on an idle machine.

python benchmarks/search.py [CASE ...] [--no-peers]
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import peer, rollyard, show
from rollyard.cluster import evaluate, train
from rollyard.cluster.experiment import read_experiment
from rollyard.cluster.local_ray import cores
from rollyard.tracking.files import to_yaml
from rollyard.tracking.ledger import Ledger
from rollyard.tracking.run import Run
from rollyard.tracking.settings import parse
from rollyard.tracking.statistics import mean_interval
from rollyard.tuning.planner import Planner
from rollyard.tuning.settings import SearchSettings
from rollyard.tuning.space import Space
from rollyard.tuning.trial import run_job

TRIALS = 16
SHORT = {"steps": 4096, "envs": 8, "batch": 1024, "minibatch": 256, "epochs": 4}
# About a second of training.
QUICK = {
    "directory": str(Path(__file__).resolve().parents[1] / "examples"),
    "algorithm": {"name": "ppo", "batch": 2048, "minibatch": 512},
    "policy": {"hidden": [32, 32]},
    "envs": 64,
    "eval": {"episodes": 32},
    "stop": {"steps": 36864},
}
TASKS = {
    "arm": {"env": "rollyard/LowCostArm-v0", "env_args": {"motion": "incremental"}},
    "pendulum": {"env": "pendulum:make_env"},
}
SECONDS, REPEATS = 10, 20


def overhead(options):
    """Identical short PPO trials with offline W&B, from the typing of the command to its end."""
    experiment = {
        "env": "CartPole-v1",
        "algorithm": {"name": "ppo"} | {k: SHORT[k] for k in ("batch", "minibatch", "epochs")},
        "envs": SHORT["envs"],
        "eval": {"episodes": 1},
        "stop": {"steps": SHORT["steps"]},
        "search": {"trials": TRIALS, "method": "random", "scheduler": "none", "finalists": 0},
    }
    experiment["search"]["space"] = {"algorithm.lr": {"choice": [3e-4]}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(to_yaml(experiment))
        start = time.perf_counter()
        rollyard("sweep", Path(folder, "sweep.yaml"), "--out", Path(folder, "run"))
        times = {"Rollyard": time.perf_counter() - start}
        training = sum(trial.seconds for trial in Ledger.read(Run(Path(folder, "run"))).trials)
    if options.peers:
        start = time.perf_counter()
        peer("tune_sweep", trials=TRIALS, **SHORT)
        times["Tune + RLlib + WandbLoggerCallback"] = time.perf_counter() - start
    rates = [
        {"": k, "seconds": f"{v:.1f}", "trials per hour": round(3600 * TRIALS / v)}
        for k, v in times.items()
    ]
    show(f"{TRIALS} trials of {SHORT}", rates)
    spare = (times["Rollyard"] - training / cores()) / TRIALS
    print(f"\nAll but training, start-up included: {spare:.2f} s a trial")


def searched_score(task, keys, seed):
    """One search on one core, without Tune around it. Returns the winner's mean on fresh seeds."""
    search = parse(SearchSettings, {"finalists": 1, "final_seeds": 3} | keys)
    space = Space(read_experiment(QUICK | TASKS[task] | {"seed": 1000 * seed}), search.space)
    # Processor time, so that both searches get the same compute whatever else the machine does.
    time.time = time.process_time
    # Loaded before the clock starts, so that the first search in a process is not the shortest.
    space.base.algorithm.learner(), __import__("optuna")
    with tempfile.TemporaryDirectory() as folder:
        planner = Planner(Run(folder), search, space, Ledger("benchmark"))
        for job in iter(planner.next_job, None):
            planner.record(job.name, run_job(job, lambda: None))
        ledger = planner.ledger
        steps = sum(trial.env_steps for trial in ledger.trials)
        found = ledger.standings()[0]["return_mean"], len(ledger.trials), steps
        print(seed, search.method, *found, file=sys.stderr)
        return found


def quality(options):
    searches = {"default": {}, "random": {"method": "random", "scheduler": "none"}}
    jobs = [
        (options.task, keys | {"seconds": options.seconds}, seed)
        for seed in range(options.repeats)
        for keys in searches.values()
    ]
    with multiprocessing.get_context("spawn").Pool(cores()) as pool:
        scores, trials, _ = np.reshape(pool.starmap(searched_score, jobs, 1), (-1, 2, 3)).T
    rows = [
        {"search": name, "trials": f"{count.mean():.1f}", "winner's return": f"{score.mean():.1f}"}
        for name, score, count in zip(searches, scores, trials, strict=True)
    ]
    show(f"{options.repeats} paired searches of {options.seconds:g} s, in PPO's own space", rows)
    gains = scores[0] - scores[1]
    low, high = mean_interval(gains)
    print(
        f"\nGain {gains.mean():.2f} (95% interval {low:.2f} to {high:.2f}), {sum(gains > 0)} wins"
    )


def success(overrides, seed):
    with tempfile.TemporaryDirectory() as folder:
        keys = {"seed": seed, "workers": 0, "threads": 1, "stop.seconds": None, "eval.video": False}
        train("arm-reach", overrides | keys | {"wandb.mode": "disabled"}, out=folder)
        return evaluate(folder, episodes=1000)["success_rate"]


def structure(options):
    """The winning network and the default one, both trained as `arm-reach` is."""
    with tempfile.TemporaryDirectory() as folder:
        result = options.sweep or rollyard("sweep", "arm-structure", "--out", folder)
    best = result["best"]
    rows = [
        {"network": keys or "default", "success": [success(keys, seed) for seed in range(3)]}
        for keys in (best["overrides"], {})
    ]
    show(f"arm-structure took {result['seconds']:.0f} s to find {best['cost']} weights", rows)


CASES = {"overhead": overhead, "quality": quality, "structure": structure}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--repeats", type=int, default=REPEATS, help="of the paired searches")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="of each such search")
    parser.add_argument("--task", choices=TASKS, default="arm", help="of those searches")
    parser.add_argument(
        "--sweep", type=lambda path: json.loads(Path(path).read_text()), help="arm-structure's JSON"
    )
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    for case in options.cases or CASES:
        CASES[case](options)
