"""Trials that share a robot."""

import os
import signal
import time
from pathlib import Path

from rig import Rig
from rollyard.envs.recording import load_recording
from rollyard.tracking.ledger import Ledger
from rollyard.tracking.run import Run
from support import Background, command, experiment_file, wait_for
from test_guard import QUICK
from test_mixed import SAC, SOON, reach


def trials():
    return Ledger.read(Run("run")).trials if Path("run/sweep.json").exists() else []


def test_trials_take_turns_and_leave_the_robot_safe():
    space = {"algorithm.lr": {"loguniform": [1e-4, 1e-2]}}
    with Rig(limits=QUICK) as rig:
        rig.arm()
        search = {"trials": 50, "rungs": 1, "reduction": 100, "space": space}
        keys = reach(SAC, robots=[rig.name], stop={"seconds": 400}, search=search)
        with Background("sweep", experiment_file(".", **keys), "--out", "run") as sweep:
            # The first trial passes its rung, so a lease has ended and another has begun.
            wait_for(lambda: trials() and trials()[0].scores, 120)
            wait_for(lambda: len(list(Path("run/trials/000/robots").glob("*.jsonl"))) == 2)
            rig.wait_until_driven()
            assert rig.status()["armed"] and [trial.state for trial in trials()] == ["running"]
            since = time.monotonic()
            os.killpg(sweep.process.pid, signal.SIGINT)
            assert rig.seconds_to_safety(since) < SOON
            assert sweep.process.wait(60) == 130
        assert load_recording(min(Path("run/trials/000/robots").glob("*.jsonl"))).steps > 0

        refused = command("resume", "run")
        assert refused.returncode == 2 and "not armed" in refused.stderr
        assert [trial.state for trial in trials()] == ["running"]
