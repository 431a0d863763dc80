"""A lab with a head, a simulator node, a robot node and a user's project on a laptop."""

import json
import os
import shlex
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from hosts import Network, give_token
from rig import Rig
from rollyard.envs.recording import load_recording
from rollyard.tracking.files import to_yaml
from rollyard.tracking.run import Run
from support import rows, wait_for

PATIENCE = 200
TARGET = -15.0
"""An untrained policy gets about -30."""
TASK = """
import json
import time
from itertools import pairwise
from pathlib import Path

from rollyard.envs.reach import arm_reach


def make(num_envs, pause=0.0, horizon=20, **options):
    model = json.loads(Path("models/task.json").read_text())
    env = arm_reach(num_envs, arm=model["arm"], **options)
    env.task.horizon, advance = horizon or env.task.horizon, env.advance
    if pause:
        env.advance = lambda *arguments: time.sleep(pause) or advance(*arguments)
    return env
"""
PPO = {"lr": 3e-3, "gamma": 0.9, "gae_lambda": 0.8, "batch": 1024, "minibatch": 256, "std": 0.5}
EXPERIMENT = {
    "env": "my_task:make",
    "algorithm": {"name": "ppo", "epochs": 4, **PPO},
    "policy": {"hidden": [32, 32], "activation": "tanh"},
    "envs": 32,
    "threads": 1,
    "eval": {"episodes": 8, "video": False},
    "wandb": {"mode": "disabled"},
}
ENDLESS = [
    "algorithm={name: sac, batch: 32, warmup: 64, collect: 32, update_ratio: 0.02}",
    "envs=4",
    "workers=auto",
    "env_args.pause=0.02",
    "eval.episodes=1",
    "eval.every=1e9",
    "checkpoints.seconds=2",
    "stop.seconds=3600",
]
SWEEP = [
    "algorithm=ars",
    "envs=8",
    "stop.steps=800",
    "env_args.pause=0.01",
    "search={trials: 4, rungs: 2, finalists: 1, final_seeds: 2}",
]

JOB_LOGS = "t/ray/session_2*/logs/job-driver-*-2*"
BUCKET = "s3://runs/endless"
POST = """
import sys, urllib.error, urllib.request
request = urllib.request.Request(sys.argv[1] + "/api/jobs/", b'{"entrypoint": "true"}')
try:
    print(urllib.request.urlopen(request).status)
except urllib.error.HTTPError as error:
    print(error.code)
"""


def refused(done, message):
    return done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


class Lab(Network):
    def __init__(self, started=True):
        super().__init__()
        self._faults = 0
        try:
            self.head, self.sim, self.arm = map(self.host, ("head", "sim", "robot"))
            self.write_project()
            if started:
                self._start()
        except BaseException:
            self.close()
            raise

    def _start(self):
        self.up = self.head.rollyard("cluster", "up", "--cpus", 1)
        self.address = self.up["address"]
        give_token(self.head, self.laptop, self.arm)
        with ThreadPoolExecutor() as pool:
            joining = pool.submit(self.join, self.sim)
            self.enter_context(patch.dict(os.environ, ROLLYARD_RUNTIME_DIR=str(self.arm.guards)))
            self.rig = self.enter_context(Rig(limits={"homing_speed": 1.0}))
            self.rig.arm()
            self.arm.rollyard(*shlex.split(self.up["join"])[1:], "--robot", self.rig.name)
            joining.result()

    def write_project(self):
        project = self.laptop.home / "project"
        (project / "models").mkdir(parents=True)
        (project / "models/task.json").write_text(json.dumps({"arm": "so101"}))
        (project / ".gitignore").write_text("models/\n")
        (project / "my_task.py").write_text(TASK)
        (project / "reach.yaml").write_text(to_yaml(EXPERIMENT))

    def remove_project(self):
        shutil.rmtree(self.laptop.home / "project")

    @property
    def token(self):
        return (self.head.home / ".ray/auth_token").read_text()

    def join(self, host):
        words = [*shlex.split(self.up["join"])[1:], "--cpus", 1, "--token-file", "-"]
        return host.rollyard(*words, input=self.token)

    def job(self, *arguments):
        return self.laptop.rollyard("job", *arguments, "--address", self.address)

    def submit(self, *arguments):
        return self.job("submit", "project/reach.yaml", *arguments)["id"]

    def await_success(self, job):
        done = self.laptop.attempt("job", "logs", job, "--follow", "--address", self.address)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def fetch(self, job):
        """The fetched run, as seen from outside."""
        return self.laptop.disk / Path(self.job("fetch", job)["run"]).relative_to(self.folder)

    def folder_of(self, name):
        """Where the head keeps a run."""
        places = (f".local/state/rollyard/runs/{name}", f".cache/rollyard/runs/*/{name}")
        return wait_for(
            lambda: [p for place in places for p in self.head.home.glob(place)], PATIENCE
        )[0]

    def await_row(self, folder, condition=lambda row: True):
        """Wait for a new row of metrics that meets the condition."""
        seen = len(rows(folder))

        def found():
            time.sleep(0.05)
            logs = sorted(self.head.disk.glob(JOB_LOGS), key=os.path.getmtime)
            assert not logs or "\nerror: " not in logs[-1].read_text(), logs[-1].read_text()
            return next(filter(condition, rows(folder)[seen:]), None)

        return wait_for(found, PATIENCE)

    @contextmanager
    def attended(self):
        """On a busy machine a command can be late. A person then arms the robot again."""
        done = threading.Event()

        def attend():
            while True:
                if not self.rig.status()["armed"]:
                    self.rig.arm()
                if done.wait(0.3):
                    return

        with ThreadPoolExecutor(1) as pool:
            person = pool.submit(attend)
            try:
                yield
            finally:
                done.set()
            person.result()

    def await_driven(self):
        since, slow = time.monotonic(), 1.1 * self.rig.file.limits.homing_speed

        def driven():
            nonlocal since
            time.sleep(0.1)
            if not self.rig.status()["armed"]:
                self.rig.arm()
                since = time.monotonic()
            return sum(max(e["speed"]) > slow for e in self.rig.events(since, ["goal"])) > 3

        wait_for(driven, PATIENCE)

    def await_rejoined(self, folder):
        """Until the trainer hears from the robot again, after a cut that it has reported."""
        self._faults += 1
        self.await_row(folder, lambda row: row["robot_faults"] >= self._faults)

    def round_trip(self):
        """Seconds that the robot's node takes to connect to the head."""
        code = (
            "import socket, sys, time; began = time.monotonic();"
            "socket.create_connection((sys.argv[1], 8265)); print(time.monotonic() - began)"
        )
        return float(self.arm.run(sys.executable, "-c", code, self.head.address).stdout)

    def spool(self):
        return list(self.arm.home.glob(".local/state/rollyard/recordings/*/*"))

    def without_token(self):
        """Whether each thing that a machine without the token asks for is refused."""
        stranger, url = self.host("stranger"), self.up["job_address"]
        mixed = ["arm-mixed", f"robots=[{self.rig.name}]", "--address"]
        plain = ["cartpole-dqn", "--address"]
        other, off = {"RAY_AUTH_TOKEN": "other"}, {"RAY_AUTH_MODE": "disabled"}
        attempts = {
            "cluster join": ({}, ["cluster", "join", self.address]),
            "job submit": ({}, ["job", "submit", *plain, url]),
            "job submit, with another token": (other, ["job", "submit", *plain, self.address]),
            "train, with authentication switched off": (off, ["train", *mixed, self.address]),
        }
        with ThreadPoolExecutor(2) as pool:
            done = pool.map(lambda a: stranger.attempt(*a[1], env=a[0]), attempts.values())
        found = {k: refused(d, "wants its token") for k, d in zip(attempts, done, strict=True)}
        answer = stranger.run(sys.executable, "-c", POST, url).stdout
        return found | {"a job over plain HTTP": answer == "401\n"}

    def node_faults(self, folder):
        """What becomes of a run on two workers as the simulator node fails, and is replaced."""
        self.late = self.host("late")
        for name, workers, event in (
            ("frozen", 1, self.sim.freeze),
            ("thawed", 2, self.sim.thaw),
            ("killed", 1, self.sim.kill),
            ("a new one joins", 2, lambda: self.join(self.late)),
        ):
            self.await_row(folder)
            first, began = len(rows(folder)) - 1, time.monotonic()
            event()
            self.await_row(folder, lambda row: row["workers"] == workers)  # noqa: B023
            took = time.monotonic() - began
            for _ in range(3):
                self.await_row(folder)
            pause = max(b["seconds"] - a["seconds"] for a, b in pairwise(rows(folder)[first:]))
            yield {"node": name, "seconds to show": round(took, 1), "pause": round(pause, 1)}

    def seconds_to_safety(self, fault):
        """From a fault that strikes while a policy drives the robot, to its last command."""
        self.await_driven()
        since = time.monotonic()
        fault()
        return self.rig.seconds_to_safety(since)

    def lose_head(self):
        """Kill the head of a run in `BUCKET`, and resume on a new one. Gives the run, and facts."""
        seconds = self.seconds_to_safety(self.head.kill)
        before = Run(self.fetch(BUCKET))
        saved = before.checkpoints.last(("counters",))["counters"]
        (spooled,) = self.spool()
        recording, steps = spooled.read_bytes(), load_recording(spooled).steps
        uploaded = load_recording(before.path / "robots" / spooled.name).steps
        self._new_head()
        # The robot's node finds the new head by itself. Arming is for a person.
        wait_for(lambda: not self.rig.status()["leased_to"], PATIENCE)
        self.rig.arm()
        log = next(self.arm.home.glob(".local/state/rollyard/*.log"))
        wait_for(
            lambda: log.read_text().endswith("armed and free\n") and self.status()["robots"],
            PATIENCE,
        )
        job = self.job("resume", BUCKET)["id"]
        with self.attended():
            self.await_row(self.folder_of("endless"), lambda row: row["robot_steps"] > steps)
        assert self.job("stop", job)["status"] == "STOPPED"
        run = Run(self.fetch(BUCKET))
        ledger = run.checkpoints.last(("counters",))["counters"]["robots"]
        assert (run.path / "robots" / spooled.name).read_bytes() == recording
        return run, {
            "seconds to the safe state": round(seconds, 2),
            "steps at the bucket's last checkpoint": saved["env_steps"],
            "steps at which it resumed": run.last_session()["env_steps"],
            "robot steps recorded": steps,
            "robot steps in the bucket": uploaded,
            "robot steps learned from after resume": ledger[spooled.name]["used"],
        }

    def _new_head(self):
        """A machine with an empty disk takes the dead head's address and token."""
        old, token = self.head, self.token
        self.head = self.host("second", old.address)
        (self.head.home / ".ray").mkdir()
        (self.head.home / ".ray/auth_token").write_text(token)
        self.head.rollyard("cluster", "up", "--cpus", 1)

    def logs(self):
        """The ends of the nodes' and the jobs' logs, for when something has gone wrong."""
        places = ("*/home-*/.local/state/rollyard/*.log", f"*/{JOB_LOGS}")
        files = (path for place in places for path in self.folder.glob(place))
        return "\n".join(f"{path.name}:\n{path.read_text()[-3000:]}" for path in files)

    def status(self):
        return self.laptop.rollyard("cluster", "status", "--address", self.address)
