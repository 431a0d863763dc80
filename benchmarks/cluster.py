"""Scaling, the learner's intake, and how a cluster of test hosts bears faults."""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import HERE, show
from rollyard.algorithms.learner import Setup
from rollyard.cluster import load_experiment, train
from rollyard.cluster.assembly import build_learner
from rollyard.cluster.local_ray import connected
from rollyard.cluster.pool import LocalPool, RayPool
from rollyard.cluster.worker import Assignment
from rollyard.envs.recording import load_recording
from rollyard.tracking.run import Run
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(HERE.parent / "tests"))
BATCH = 2048
SLEEPER = """
import time

import gymnasium
import numpy as np


class Sleeper(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (17,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(17, np.float32), {}

    def step(self, action):
        time.sleep(0.004)
        self.steps += 1
        return np.zeros(17, np.float32), 0.0, False, self.steps == 50, {}
"""


def scaling():
    """The same PPO run on more and more workers. Each step sleeps for 4 ms."""
    table = []
    with tempfile.TemporaryDirectory() as folder, connected(None, 32):
        Path(folder, "sleeper.py").write_text(SLEEPER)
        for workers in (1, 2, 4, 8, 16, 32):
            keys = {
                "env": "sleeper:Sleeper",
                "directory": folder,
                "algorithm": {"name": "ppo", "batch": BATCH, "minibatch": 512, "epochs": 4},
                "envs": 64,
                "workers": workers,
                "threads": 1,
                "eval": {"episodes": 1, "every": 10**9, "video": False},
                "stop": {"steps": BATCH * (3 + workers * 3 // 4)},
                "wandb": {"mode": "disabled"},
            }
            result = train(keys, out=Path(folder, str(workers)))
            # The first batch has no update beside it, and the last has the evaluation.
            rows = Run(result.run).metrics()[:-1]
            rate = (len(rows) - 1) * BATCH / (rows[-1]["seconds"] - rows[0]["seconds"])
            alone = table[0]["steps/s"] if table else rate
            share = f"{rate / workers / alone:.1%}"
            row = {"workers": workers, "steps/s": round(rate, 1), "of linear": share}
            table.append(row | {"dropped": result.dropped_steps})
    show("Scaling", table)


def processor_time(work, repeats):
    work()
    began = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - began) / repeats


def intake():
    """Processor time of the trainer's process, for HalfCheetah's 17 observations and 6 actions."""

    def parts(name, batch=None):
        algorithm = (
            {"name": name, "batch": batch, "minibatch": 1024, "epochs": 4} if batch else name
        )
        experiment = load_experiment({"env": "HalfCheetah-v5", "algorithm": algorithm, "envs": 64})
        recipe = experiment.recipe()
        setup = Setup(recipe.make(1).describe(), 64, experiment.policy)
        return build_learner(experiment, setup), Assignment(recipe, recipe, slice(0, 64), (0,))

    def answer(pool, request):
        pool.submit(request)
        return pool.collect()

    threadpool_limits(1)
    learner, job = parts("ppo", 4096)
    with closing(LocalPool(job)) as local:
        sampling = processor_time(lambda: answer(local, learner.request()), 3) / 4096
        fragments = answer(local, learner.request())
    learning = processor_time(lambda: learner.update(fragments, 0), 10) / 4096
    table = []
    with connected(None, 8):
        for workers, batch in ((2, 4096), (8, 4096), (8, 32768)):
            learner, job = parts("ppo", batch)
            with closing(RayPool(job, workers)) as pool:
                repeats = 10 if batch < 10**4 else 3
                seconds = processor_time(lambda: answer(pool, learner.request()), repeats)  # noqa: B023
            row = {"workers": workers, "steps a batch": batch, "ms": f"{1000 * seconds:.1f}"}
            table.append(row | {"steps/s": f"{batch / seconds:,.0f}"})
    show("Publishing a request and taking in its fragments, with no learning", table)
    rates = {"a worker samples": 1 / sampling, "PPO learns from": 1 / learning}
    show("Steps in a second of one core", [{key: f"{rate:,.0f}" for key, rate in rates.items()}])


def faults():
    """SAC on two simulator nodes and an emulated robot, with Ray's own detection left alone."""
    from lab import ENDLESS, Lab
    from support import rows

    with Lab() as lab:
        folder = lab.folder_of(lab.submit(*ENDLESS, f"robots=[{lab.rig.name}]"))

        def until(workers, event):
            """Seconds until a row has that many workers, and the longest time between two rows."""
            lab.await_row(folder)
            first, began = len(rows(folder)) - 1, time.monotonic()
            event()
            lab.await_row(folder, lambda row: row["workers"] == workers)
            took = time.monotonic() - began
            for _ in range(5):
                lab.await_row(folder)
            gap = np.diff([row["seconds"] for row in rows(folder)[first:]]).max()
            return {"seconds until it shows": f"{took:.1f}", "longest pause": f"{gap:.1f}"}

        lab.await_row(folder, lambda row: row["workers"] == 2)
        late, table = lab.host("late"), []
        for name, workers, event in (
            ("frozen", 1, lab.sim.freeze),
            ("thawed", 2, lab.sim.thaw),
            ("killed", 1, lab.sim.kill),
            ("a new one joins", 2, lambda: lab.join(late)),
        ):
            table.append({"simulator node": name, **until(workers, event)})
        show("Nodes", table)

        def control(delay):
            lab.await_driven()
            began = time.monotonic()
            time.sleep(12)
            episodes = load_recording(*lab.spool()).episodes
            times = [e.readings["time"].ravel() for e in episodes]
            periods = 1000 * np.concatenate([np.diff(t) for t in times if t[0] > began])
            return {
                "delay each way (ms)": delay,
                "round trip (ms)": f"{1000 * lab.round_trip():.1f}",
                "periods": len(periods),
                "rate (Hz)": f"{1000 / periods.mean():.2f}",
                "99th percentile (ms)": f"{np.percentile(periods, 99):.1f}",
                "armed": lab.rig.status()["armed"],
            }

        def cut():
            lab.await_driven()
            since = time.monotonic()
            lab.arm.cut()
            seconds = lab.rig.seconds_to_safety(since)
            lab.arm.mend()
            lab.await_rejoined(folder)
            return f"{seconds:.2f}"

        cuts, table = [cut(), cut()], [control(0)]
        lab.arm.delay(50)
        table.append(control(50))
        show("The robot's control period, asked to be 50 ms", table)
        row = {"no delay": ", ".join(cuts), "50 ms of delay": cut()}
        show("Seconds from a cut link to the robot's last command", [row])


CASES = {"scaling": scaling, "intake": intake, "faults": faults}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    for case in parser.parse_args().cases or CASES:
        CASES[case]()
