"""Helpers that several test files use."""

import json
import os
import re
import shlex
import struct
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import load_experiment
from rollyard.cluster.assembly import build_learner, check_learner
from rollyard.cluster.loop import Pause
from rollyard.cluster.session import train_trial
from rollyard.cluster.worker import Evaluator
from rollyard.tracking.files import to_yaml
from rollyard.tracking.run import Run

TESTS = Path(__file__).parent
ROOT = TESTS.parent
ROLLYARD = [sys.executable, "-m", "rollyard.cli"]


def experiment(env="tiny:Echo", algorithm=None, **keys):
    """A small, quick experiment as plain data."""
    return {
        "env": env,
        "directory": str(TESTS),
        "algorithm": algorithm or {"name": "ppo", "batch": 256, "minibatch": 64, "lr": 3e-3},
        "policy": {"hidden": [16]},
        "envs": 8,
        "workers": 0,
        "threads": 1,
        "device": "cpu",
        "eval": {"video": False},
        "wandb": {"mode": "disabled"},
        "stop": {"steps": 1024},
    } | keys


def experiment_file(folder, **keys):
    path = Path(folder, "experiment-file.yaml")
    path.write_text(to_yaml(experiment(**keys)))
    return path


def trained(out, data, *overrides):
    """A run folder, made without the export and the report."""
    loaded, run = load_experiment(data, overrides), Run(out)
    with run.created(loaded.to_dict()):
        pass
    train_trial(loaded, run, Pause(), lambda _: None)
    return str(run.path)


def build(data):
    """The learner and a rollout for an experiment, with no loop around them."""
    loaded = load_experiment(data)
    env = loaded.recipe().make(loaded.envs)
    setup = Setup(env.describe(), loaded.envs, loaded.policy, loaded.seed, loaded.device)
    check_learner(loaded, setup)
    return build_learner(loaded, setup).inner, Rollout(env, (loaded.seed,))


def learn(data, steps):
    learner, rollout = build(data)
    while steps > 0:
        fragment = rollout.run(learner.request())
        learner.update([fragment], 0.0)
        steps -= fragment.steps
    return learner


def score(data, policy, measure="return"):
    with closing(Evaluator(load_experiment(data).recipe())) as evaluator:
        return np.mean(evaluator.play(policy, range(64))[measure])


def command(*arguments, **options):
    arguments = [*ROLLYARD, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def documented(page):
    """The arguments of each `rollyard` command that stands on a line of its own."""
    lines = re.findall(r"^ *rollyard ([^>\n]*)", (ROOT / page).read_text(), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def rows(run):
    path = Path(run, "metrics.jsonl")
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


class Background:
    """A `rollyard` command in a process group of its own, as a shell would start it."""

    def __init__(self, *arguments, env=None):
        self.mark = f"{os.getpid()}-{time.time_ns()}"
        self.process = subprocess.Popen(
            [*ROLLYARD, *map(str, arguments)],
            env=(env or os.environ) | {"TEST_MARK": self.mark, "SPT_NOENV": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def family(self):
        """Every live process that the command started, also those that lost their parent."""
        return [
            process
            for process in psutil.process_iter(["environ", "status", "cmdline"])
            if (process.info["environ"] or {}).get("TEST_MARK") == self.mark
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            process.kill()
        self.process.communicate()


def wandb_records(run):
    """The records of a run's offline W&B files, which are LevelDB-style logs."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(Path(run).glob("wandb/offline-run-*/*.wandb")):
        data, at, pending = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 32768 in range(1, 7):
                at += -at % 32768
                continue
            _, length, kind = struct.unpack_from("<IHB", data, at)
            pending += data[at + 7 : at + 7 + length]
            at += 7 + length
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""


def assert_same(first, second):
    """Nested states are equal, bit for bit."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    else:
        np.testing.assert_array_equal(first, second)
