"""What is left after `kill -9` and Ctrl-C."""

import os
import signal

import numpy as np
import pytest
from rollyard.cluster import evaluate, resume
from rollyard.tracking.checkpoints import read_state
from rollyard.tracking.run import Run
from support import Background, experiment_file, rows, wait_for, wandb_records

ENDLESS = {"stop": {"steps": 10**9}, "wandb": {"mode": "offline"}}


def last_steps(run):
    return rows(run)[-1]["env_steps"] if rows(run) else 0


def test_after_kill_9_nothing_is_left_and_the_run_resumes_whole(tmp_path):
    file = experiment_file(tmp_path, workers=2, checkpoints={"seconds": 0}, **ENDLESS)
    with Background("train", file, "--out", "run") as job:
        wait_for(lambda: last_steps("run") > 6000)
        assert len(job.family()) > 4
        job.process.kill()
        wait_for(lambda: not job.family(), 20)
    saved, before = Run("run").checkpoints.last(), evaluate("run", checkpoint="last", episodes=50)
    steps = saved["counters"]["env_steps"]
    assert before["return_mean"] > 4.3

    resume("run", {"stop.steps": steps + 256, "workers": 0, "algorithm.lr": 1e-4})
    after = Run("run").checkpoints.last()
    assert [row["env_steps"] for row in rows("run")] == list(range(256, steps + 257, 256))
    assert after["counters"]["seconds"] > saved["counters"]["seconds"]
    assert after["learner"]["normalizer"]["count"] == steps + 256
    assert after["learner"]["networks"]["step"] == saved["learner"]["networks"]["step"] + 20
    assert (
        evaluate("run", checkpoint="last", episodes=50)["return_mean"] > before["return_mean"] - 0.1
    )


def test_kill_9_in_the_middle_of_a_save_loses_no_checkpoint(tmp_path):
    # Replayed images make each checkpoint large enough to catch unfinished.
    algorithm = {"name": "dqn", "warmup": 10**9, "collect": 4000, "buffer": 40000}
    file = experiment_file(tmp_path, env="tiny:Spot", algorithm=algorithm, stop={"steps": 10**9})
    checkpoints = Run("run").checkpoints

    def unfinished():
        return [p for p in checkpoints.folder.glob("*") if p.suffix != ".safetensors"]

    def freeze_while_saving():
        if len(checkpoints.newest_first()) > 1 and unfinished():
            job.process.send_signal(signal.SIGSTOP)
            os.waitpid(job.process.pid, os.WUNTRACED)
            return unfinished() or job.process.send_signal(signal.SIGCONT)
        return False

    with Background("train", file, "checkpoints.seconds=0", "--out", "run") as job:
        wait_for(freeze_while_saving)
    states = [read_state(path) for path in checkpoints.newest_first()]
    steps = states[0]["counters"]["env_steps"]
    assert unfinished() and np.sum(states[0]["learner"]["replay"]["written"]) == steps
    assert resume("run", {"stop.steps": steps + 1}).env_steps == steps + 4000
    assert not unfinished()


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)])
def test_ctrl_c_saves_and_exits(tmp_path, number, workers):
    with Background(
        "train", experiment_file(tmp_path, workers=workers, **ENDLESS), "--out", "run"
    ) as job:
        wait_for(lambda: last_steps("run") > 5000 and any(tmp_path.glob("run/wandb/*/*.wandb")))
        os.killpg(job.process.pid, number)
        _, errors = job.process.communicate(timeout=60)
        wait_for(lambda: not job.family(), 20)
    assert job.process.returncode == 130
    assert "rollyard resume" in errors and "Traceback" not in errors
    assert Run("run").checkpoints.last()["counters"]["env_steps"] == last_steps("run")
    if number == signal.SIGINT:
        assert sum(record.HasField("history") for record in wandb_records("run")) == len(
            rows("run")
        )
