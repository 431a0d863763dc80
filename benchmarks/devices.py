"""The pneumatic arm's times to vent, its mixed run, and the force limit, all on emulators.

python benchmarks/devices.py vents|vents_in_training|soft|force [--trials N] [--only TEXT]
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from rollyard.cluster import evaluate, train
from rollyard.hardware_actors.operations import release
from rollyard.tracking.errors import TrainingError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rig import (
    AIR_FAULTS,
    MISHAPS,
    Rig,
    actors,
    private_guards,
    strike_with_air_fault,
    strike_with_mishap,
)
from support import Background, rows, wait_for


def typed_stop(training):
    subprocess.run([sys.executable, "-m", "rollyard.cli", "robot", "stop"], capture_output=True)


def summarize(cause, seconds):
    times = 1000 * np.array(seconds)
    print(f"{cause}: median {np.median(times):.0f} ms, worst {times.max():.0f} ms", flush=True)


def vents(folder, options):
    """From each fault to the moment at which an emulated Ctrl-P opens its vents."""
    with Rig("ctrlp", camera=True) as rig:
        for cause in AIR_FAULTS:
            summarize(cause, [strike_with_air_fault(rig, cause) for _ in range(options.trials)])
            # A guard's twin takes over only so many times.
            release(rig.name)
        for cause, mishap in MISHAPS.items():
            summarize(cause, [strike_with_mishap(rig, mishap) for _ in range(options.trials)])


def vents_in_training(folder, options):
    """The same for what ends a mixed run. Each cause takes a run, and has one trial."""
    causes = {
        "rollyard robot stop": typed_stop,
        "kill -9 of the actor": lambda training: [actor.kill() for actor in found],
        "Ctrl-C": lambda training: os.killpg(training.process.pid, signal.SIGINT),
        "kill -9 of the trainer": lambda training: training.process.kill(),
    }
    with Rig("ctrlp", camera=True) as rig:
        for number, (cause, act) in enumerate(causes.items()):
            if options.only not in cause:
                continue
            rig.arm()
            keys = [f"robots=[{rig.name}]", "wandb.mode=disabled"]
            with Background("train", "soft-mixed", *keys, "--out", folder / str(number)) as run:
                rig.wait_until_driven()
                found, since = actors(run), time.monotonic()
                act(run)
                summarize(cause, [rig.seconds_to_vent(since)])
            wait_for(lambda: not rig.status()["leased_to"])


def soft(folder, options):
    """The preset `soft-mixed` to its end, and then its policy on the emulated pneumatic arm."""
    run = train(
        "soft-mixed", {"wandb.mode": "disabled", "eval.video": False}, out=folder / "run"
    ).run
    row = rows(run)[-1]
    keys = "seconds sim_steps robot_steps robot_faults robot_overruns robot_bad_replies"
    print({key: round(row[key]) for key in keys.split()})
    for robot in (None, "emulated:ctrlp"):
        scores = evaluate(run, episodes=options.trials if robot else 100, robot=robot)
        print(robot or "simulated", {key: scores[key] for key in ("success_rate", "error_mean")})


def force(folder, options):
    """From a load, or a failure of the FT 300, to the hold of an SO-101 that runs at 20 Hz."""
    causes = {
        "35 N": ("press", {"wrench": [0, 0, 35, 0, 0, 0]}, {"wrench": [0] * 6}),
        "silent": ("silence", {"servos": [9], "sensor": True}, {"servos": [], "sensor": True}),
        "frozen": ("freeze", {"frozen": True}, {"frozen": False}),
    }
    with Rig("so101+ft300", limits={"homing_speed": 2}) as rig:
        guard, pose = rig.lease(), rig.rest()
        for cause, (op, harm, cure) in causes.items():
            seconds = []
            for _ in range(options.trials):
                guard.request("step", command=pose)
                since = time.monotonic()
                rig.bench(op, **harm)
                with suppress(TrainingError):
                    while True:
                        guard.request("step", command=pose)
                seconds.append(rig.seconds_to_safety(since))
                rig.bench(op, **cure)
                time.sleep(0.1)
                rig.arm()
            summarize(cause, seconds)


if __name__ == "__main__":
    measures = {f.__name__: f for f in (vents, vents_in_training, soft, force)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--only", default="", help="vents_in_training: the causes with this text")
    arguments = parser.parse_args()
    with private_guards(), tempfile.TemporaryDirectory() as scratch:
        measures[arguments.measure](Path(scratch), arguments)
