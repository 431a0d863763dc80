"""Scaling, the learner's intake, and jobs and faults on a cluster of test hosts (as root)."""

import argparse
import pickle
import secrets
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
from harness import HERE, run_cases
from rollyard.algorithms.learner import Setup
from rollyard.cluster import load_experiment
from rollyard.cluster.assembly import build_learner
from rollyard.cluster.experiment import read_experiment
from rollyard.cluster.local_ray import connected
from rollyard.cluster.pool import LocalPool, RayPool
from rollyard.cluster.worker import Assignment
from rollyard.envs.recording import load_recording
from rollyard.tracking.files import to_yaml
from rollyard.tracking.run import Run
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(HERE.parent / "tests"))
from hosts import give_token, unavailable
from lab import BUCKET, ENDLESS, SWEEP, Lab
from support import rows, trained

SLEEPER = """
import time

import gymnasium
import numpy as np


class Sleeper(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (17,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def __init__(self, seconds):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(17, np.float32), {}

    def step(self, action):
        time.sleep(self.seconds)
        self.steps += 1
        return np.zeros(17, np.float32), 0.0, False, self.steps == 50, {}
"""


def _sleeping(counts, seconds, size):
    """PPO on more and more workers. `size` gives the environments and the batches for a count."""
    table = []
    with tempfile.TemporaryDirectory() as folder, connected(None, max(counts)):
        Path(folder, "sleeper.py").write_text(SLEEPER)
        for workers in dict.fromkeys([1, *counts]):
            envs, batches = size(workers)
            batch = 32 * envs
            keys = {
                "env": "sleeper:Sleeper",
                "env_args": {"seconds": seconds},
                "directory": folder,
                "algorithm": {"name": "ppo", "batch": batch, "minibatch": batch // 4, "epochs": 2},
                "envs": envs,
                "workers": workers,
                "threads": 1,
                "eval": {"episodes": 1, "every": 10**9},
                "stop": {"steps": batch * batches},
            }
            # The first batch has no update beside it, and the last has the evaluation.
            history = rows(trained(Path(folder, str(workers)), keys))
            first, last = history[0], history[-2]
            rate = (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])
            assert {row["workers"] for row in history} == {workers} and not last["dropped_steps"]
            alone = table[0]["steps/s"] if table else rate
            row = {"workers": workers, "steps/s": round(rate, 2)}
            table.append(row | {"of linear": round(rate / workers / alone, 3)})
    return table


def scaling(options):
    """Each worker brings two environments, whose steps sleep for 20 ms."""
    yield "Scaling", _sleeping(options.workers, 0.02, lambda workers: (2 * workers, 10))


def crowding(options):
    """The same 64 environments, whose steps sleep for 4 ms, until the machine's cores are full."""
    yield "Crowding", _sleeping(options.workers, 0.004, lambda workers: (64, 3 + workers * 3 // 4))


def processor_time(work, repeats):
    work()
    began = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - began) / repeats


def intake(options):
    """Processor time of the trainer's process, with PPO."""

    def parts(batch, env="HalfCheetah-v5"):
        algorithm = {"name": "ppo", "batch": batch, "minibatch": 1024, "epochs": 4}
        keys = {"algorithm": algorithm, "policy": {"hidden": [64, 64]}, "envs": 64}
        experiment = load_experiment({"env": env, **keys})
        recipe = experiment.recipe()
        setup = Setup(recipe.make(1).describe(), 64, experiment.policy)
        return build_learner(experiment, setup), Assignment(recipe, recipe, slice(0, 64), (0,))

    def answer(pool, learner):
        pool.submit(learner.request())
        return pool.collect()

    threadpool_limits(1)
    table = []
    for env in ("rollyard/ArmReach-v0", "HalfCheetah-v5"):
        learner, job = parts(4096, env)
        with closing(LocalPool(job)) as local:
            sampling = processor_time(partial(answer, local, learner), 5)
            fragments = answer(local, learner)
        learning = processor_time(partial(learner.update, fragments, 0), 20)
        row = {"task": env, "a worker samples": round(4096 / sampling)}
        row["PPO learns from"] = round(4096 / learning)
        table.append(row | {"bytes a step": len(pickle.dumps(fragments)) // 4096})
    yield "Steps in a processor second", table
    table = []
    with connected(None, 8):
        for workers, batches in ((2, [4096]), (8, [4096, 32768])):
            with closing(RayPool(job, workers)) as pool:
                for batch in batches:
                    work = partial(answer, pool, parts(batch)[0])
                    seconds = processor_time(work, 10 if batch < 10**4 else 4)
                    row = {"workers": workers, "batch": batch, "ms": round(1000 * seconds, 1)}
                    table.append(row | {"steps/s": round(batch / seconds)})
    yield "Publishing a request and taking in its fragments, with no learning", table


def open_lab(started=True):
    if reason := unavailable():
        sys.exit(reason)
    return Lab(started)


def jobs(options):
    """A stranger, then the preset `arm-mixed` from a file of the user's own, then a sweep."""
    with open_lab() as lab:
        row = lab.without_token()
        row |= {"jobs": len(lab.status()["jobs"]), "moves": len(lab.rig.events(kinds=["goal"])[1:])}
        yield "Whether a machine without the token is refused", [row]

        keys = read_experiment("arm-mixed", ["eval.video=false", "wandb.mode=disabled"])
        keys |= {"env": "my_task:make", "env_args": {"horizon": 0}, "directory": ".", "threads": 1}
        keys |= {"robots": [lab.rig.name], "stop": {"steps": keys["stop"]["steps"]}}
        (lab.laptop.home / "project/mixed.yaml").write_text(to_yaml(keys))
        with lab.attended():
            lab.await_success(job := lab.job("submit", "project/mixed.yaml")["id"])
        history = rows(lab.fetch(job))
        scores = lab.laptop.rollyard("eval", f"runs/{job}", "--episodes", 200)
        shown = ("env_steps", "workers", "robot_steps", "robot_dropped_steps", "robot_faults")
        row = {key: history[-1][key] for key in (*shown, "seconds")}
        row |= {key: round(scores[key], 4) for key in ("success_rate", "error_mean")}
        yield "A mixed job, scored on the laptop", [row]

        lab.await_success(job := lab.submit(*SWEEP, "search.trials=8"))
        records = (Run(path).record() for path in lab.fetch(job).glob("trials/*"))
        hosts = Counter(session["host"] for record in records for session in record["sessions"])
        yield "Where a sweep's trials ran, from one rung to the next", [dict(hosts)]


def faults(options):
    """SAC on two simulator nodes and an emulated robot, with its run folder in a bucket."""
    with open_lab() as lab:
        lab.start_s3()
        lab.submit(*ENDLESS, f"robots=[{lab.rig.name}]", "--out", BUCKET)
        lab.await_row(folder := lab.folder_of("endless"), lambda row: row["workers"] == 2)
        yield "Simulator nodes", list(lab.node_faults(folder))
        yield from _link_faults(lab, folder)
        yield "The head is killed", [lab.lose_head()[1]]
        yield "Packets to outside addresses", [{h.name: h.stray_packets() for h in lab.hosts[1:]}]


def _link_faults(lab, folder):
    for delay in (0, 50):
        if delay:
            lab.arm.delay(delay)
        lab.await_driven()
        began = time.monotonic()
        time.sleep(20)
        times = [e.readings["time"].ravel() for e in load_recording(*lab.spool()).episodes]
        periods = 1000 * np.concatenate([np.diff(t) for t in times if t[0] > began])
        row = {
            "delay each way (ms)": delay,
            "round trip (ms)": round(1000 * lab.round_trip(), 1),
            "periods": len(periods),
            "rate (Hz)": round(1000 / periods.mean(), 2),
            "99th percentile (ms)": round(np.percentile(periods, 99), 1),
            "still armed": lab.rig.status()["armed"],
        }
        cuts = []
        for _ in range(3):
            cuts.append(round(lab.seconds_to_safety(lab.arm.cut), 2))
            lab.arm.mend()
            lab.await_rejoined(folder)
        yield "The robot's link, at 20 Hz", [row | {"seconds from a cut to safety": cuts}]


def stock(options):
    """A job on a cluster that `ray start` made."""
    with open_lab(started=False) as lab:
        ((host := lab.head).home / ".ray").mkdir()
        (host.home / ".ray/auth_token").write_text(secrets.token_hex(32))
        give_token(host, lab.laptop)
        # Without these, Ray's head queries cloud metadata addresses and posts a report.
        (host.home / "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}
        words = ["--num-cpus=1", "--node-ip-address", host.address, "--dashboard-host=0.0.0.0"]
        ray = Path(sys.executable).with_name("ray")
        unread = {"capture_output": False, "stdout": DEVNULL, "stderr": DEVNULL}
        host.run(ray, "start", "--head", *words, env=quiet, check=True, **unread)
        lab.address = f"http://{host.address}:8265"
        lab.await_success(job := lab.submit("stop.steps=4096"))
        last = rows(lab.fetch(job))[-1]
        lab.address = f"{host.address}:6379"
        row = {"status": lab.status()["jobs"][0]["status"], "steps": last["env_steps"]}
        yield "A job on stock Ray", [row | {"packets to outside addresses": host.stray_packets()}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32])
    run_cases(parser, scaling, crowding, intake, jobs, faults, stock)
