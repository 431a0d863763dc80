"""Whole sweeps, on real Ray and Tune, with the real W&B client."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest
from rollyard.cluster import evaluate, load_experiment, train
from rollyard.tracking.errors import UserError
from rollyard.tracking.ledger import Ledger, trial_run
from rollyard.tracking.run import Run
from rollyard.tuning import sweep
from rollyard.tuning.trial import Job, Pause, run_job
from support import (
    ROOT,
    Background,
    assert_same,
    command,
    experiment,
    experiment_file,
    rows,
    wait_for,
    wandb_records,
)
from wandb_server import Server

LR = {"algorithm.lr": {"loguniform": [1e-4, 1e-2]}}
# Five trials of ten rows. The last raises after its fourth.
ONE_FAILS = {
    "env": "tiny:Faulty",
    "env_args": {"fault": "raise", "after": 10**6},
    "stop": {"steps": 2560},
    "search": {
        "method": "grid",
        "scheduler": "none",
        "space": {"env_args.after": {"choice": [1000, 2000, 3000, 4000, 150]}},
        "finalists": 0,
    },
}


@pytest.fixture
def server(tmp_path):
    server = Server()
    server.env = os.environ | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "k" * 40}
    server.env["HOME"] = str(tmp_path)
    yield server
    server.stop()


def trials():
    return Ledger.read(Run("run")).trials if Path("run/sweep.json").exists() else []


def assert_every_row_arrived(server):
    ledger = Ledger.read(Run("run"))
    for trial in ledger.trials:
        run_id, logged = f"{ledger.id}-{trial.name}", trial_run(Run("run"), trial).metrics()
        assert [row["env_steps"] for row in server.history(run_id)] == [
            r["env_steps"] for r in logged
        ]
        if logged:
            assert server.runs[run_id]["exit_code"] == (trial.state in ("failed", "running"))


def test_a_killed_sweep_resumes_to_exactly_its_trials_and_a_winner_that_runs(tmp_path):
    space = LR | {"policy.hidden": {"layers": [1, 2], "width": [4, 16]}}
    search = {"trials": 8, "space": space, "cost": "latency", "finalists": 2, "final_seeds": 2}
    file = experiment_file(
        tmp_path, search=search, stop={"steps": 4608}, checkpoints={"seconds": 0}
    )
    with Background("sweep", file, "--out", "run") as job:
        wait_for(lambda: len(trials()) >= 6 and rows("run/trials/004"))
        job.process.kill()
        wait_for(lambda: not job.family(), 30)
    before = {trial.name: (trial.state, rows(f"run/trials/{trial.name}")) for trial in trials()}
    saved = {name: Run(f"run/trials/{name}").checkpoints.last(("counters",)) for name in before}

    done = command("resume", "run", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert len({str(trial.overrides) for trial in trials()}) == len(trials()) == 8
    assert set(result["trials"]) == {"finished", "stopped"}
    assert {state for state, _ in before.values()} > {"running"}
    for name, (state, history) in before.items():
        now = rows(f"run/trials/{name}")
        kept = saved[name]["counters"]["updates"] if saved[name] else 0
        assert now[:kept] == history[:kept] and (state == "running" or now == history)
        assert [row["updates"] for row in now] == list(range(1, len(now) + 1))

    assert result["best"] == result["finalists"][0] and len(result["best"]["returns"]) == 2
    assert 0 < result["front"][0]["cost"] < 0.01
    best = load_experiment("run/best.yaml")
    assert (best.search, best.algorithm.lr) == (None, result["best"]["overrides"]["algorithm.lr"])
    assert train("run/best.yaml", out="again").last["return_mean"] in result["best"]["returns"]
    assert evaluate("run")["return_mean"] > 3
    page = Path("run/report.html").read_text()
    assert all(
        f'alt="{title}' in page for title in ("Curves", "Score against", "Parameter", "Parallel")
    )


def test_a_diverging_trial_fails_alone_and_offline_runs_sync_later(tmp_path, server):
    keys = ONE_FAILS | {"env_args": {"fault": "obs", "after": 10**6}, "wandb": None}
    done = command("sweep", experiment_file(tmp_path, **keys), "--out", "run", "--json")
    assert json.loads(done.stdout)["trials"] == {"finished": 4, "failed": 1}, done.stderr
    (failed,) = (trial for trial in trials() if trial.state == "failed")
    assert "NaN or infinite observation" in failed.error and "TrainingError" not in done.stderr
    assert done.stderr.count("Traceback") == done.stderr.count("Exception ignored in")
    assert "Configuration for experiment" not in done.stderr

    records = list(wandb_records("run"))
    runs = [record.run for record in records if record.HasField("run")]
    assert {run.run_group for run in runs} == {"run"}
    assert sorted(run.display_name for run in runs) == [
        *(f"run-00{i}" for i in range(5)),
        "run-summary",
    ]
    assert sorted(r.exit.exit_code for r in records if r.HasField("exit")) == [0] * 5 + [1]
    assert sum(record.HasField("history") for record in records) == 4 * 10 + 4 + 1

    folders = list(Path("run/wandb").glob("offline-run-*"))
    sync = [Path(sys.executable).with_name("wandb"), "sync", *folders]
    subprocess.run(sync, env=server.env | {"WANDB_ERROR_REPORTING": "false"}, capture_output=True)
    assert_every_row_arrived(server)
    assert {"policy.onnx", "best.yaml"} <= {path.split("/")[1] for path in server.uploads}
    assert any("leaderboard" in path for path in server.uploads)


def test_every_row_reaches_a_slow_server_that_restarts(tmp_path, server):
    server.delay = 0.2
    file = experiment_file(tmp_path, **ONE_FAILS, wandb={"project": "lab"})
    with Background("sweep", file, "--out", "run", env=server.env) as job:
        wait_for(lambda: server.runs)
        server.stop()
        time.sleep(2)
        server.start()
        _, errors = job.process.communicate(timeout=120)
    assert job.process.returncode == 0, errors
    assert_every_row_arrived(server)
    assert len(server.runs) == 6 and {run["groupName"] for run in server.runs.values()} == {"run"}


def test_ctrl_c_returns_promptly_even_if_the_server_hangs(tmp_path, server):
    keys = {"search": {"space": LR}, "stop": {"steps": 10**9}, "wandb": {"project": "lab"}}
    with Background(
        "sweep", experiment_file(tmp_path, **keys), "--out", "run", env=server.env
    ) as job:
        wait_for(lambda: server.runs and len(rows("run/trials/000")) > 20)
        server.delay = 600
        os.killpg(job.process.pid, signal.SIGINT)
        _, errors = job.process.communicate(timeout=25)
        wait_for(lambda: not job.family(), 20)
    assert job.process.returncode == 130
    assert "rollyard resume" in errors and "Traceback" not in errors
    saved = Run("run/trials/000").checkpoints.last()["counters"]
    assert saved["env_steps"] == rows("run/trials/000")[-1]["env_steps"]


def test_trials_may_have_workers_but_not_more_than_the_cluster_has_cpus():
    from rollyard.cluster.local_ray import connected

    search = {"trials": 2, "space": LR, "scheduler": "none", "finalists": 0}
    with connected(None, 2):
        with pytest.raises(UserError, match=r"needs 4 CPUs for its workers.*the cluster has 2"):
            sweep(experiment(workers=4, search=search), out="run")
        # The learner is the user's own, and the id is known only to this process.
        gymnasium.register(
            "OnlyHere-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=200
        )
        keys = {
            "env": "OnlyHere-v0",
            "workers": 2,
            "wandb.mode": "disabled",
            "stop": {"steps": 500},
        }
        keys["search"] = search | {"space": {"algorithm.sigma": {"uniform": [0.1, 1]}}}
        assert sweep(ROOT / "examples/cross_entropy.yaml", keys, out="run").trials == {
            "finished": 2
        }


def test_a_process_carries_nothing_over_from_its_last_trial():
    def trained(name, **keys):
        job = Job(name, Run(name), load_experiment(experiment(**keys)), Pause(), "none")
        assert run_job(job, lambda: None).finished
        return job.run.checkpoints.last()["learner"]

    first = trained("first")
    trained("other", env="Hopper-v5", algorithm={"name": "sac", "warmup": 1000}, seed=5, threads=2)
    assert_same(first, trained("again"))
