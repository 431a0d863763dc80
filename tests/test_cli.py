"""The commands as a user types them, and what W&B gets from them."""

import json
import os
import pty
import socket
import subprocess

import imageio_ffmpeg
import numpy as np
import onnx
import pytest
from support import ROLLYARD, ROOT, command, experiment_file, rows, wandb_records

SHORT = ["workers=0", "envs=4", "algorithm.batch=256", "algorithm.minibatch=64", "stop.steps=512"]
HEADLESS = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "WANDB_MODE")}


def result(*arguments):
    done = command(*arguments, "--json", env=HEADLESS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_moving(video):
    _, *frames = imageio_ffmpeg.read_frames(str(video))
    first, later = (np.frombuffer(frames[i], np.uint8).astype(int) for i in (0, 40))
    assert first.std() > 10 and np.abs(first - later).max() > 50


def test_the_main_job_from_training_to_export(tmp_path):
    run = tmp_path / "my r\u00fcn"
    trained = result("train", "arm-reach", *SHORT, "eval.episodes=4", "--out", run)
    assert (trained["env_steps"], trained["stopped_by"]) == (512, "steps")
    assert_moving(run / "video.mp4")

    records = list(wandb_records(run))
    history = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    assert [row.get("env_steps") for row in history[:2]] == [256, 512]
    assert history[1]["eval_success_rate"] == rows(run)[1]["eval_success_rate"]
    assert "video" in history[2]
    config = next(record.run.config.update for record in records if record.HasField("run"))
    assert {item.key: json.loads(item.value_json) for item in config}["algorithm"]["batch"] == 256
    assert "policy.onnx" in {file.path for record in records for file in record.files.files}
    (sent,) = run.glob("wandb/offline-run-*/files/policy.onnx")
    assert sent.read_bytes() == (run / "policy.onnx").read_bytes()

    scores = result("eval", run, "--episodes", 5, "--seed", 3)
    assert scores["return_interval"][0] < scores["return_mean"] < scores["return_interval"][1]
    assert scores["episodes"] == 5 and 0 <= scores["success_rate"] <= 1 and scores["error_mean"] > 0
    model = onnx.load(result("export", run)["policy"])
    facts = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (facts["joints"], facts["dt"]) == (["base", "shoulder", "elbow", "wrist"], 0.05)
    assert result("report", run) == {"report": str(run / "report.html")}


def test_a_users_own_task_trains_and_is_filmed_without_a_display(tmp_path):
    result("train", ROOT / "examples/pendulum.yaml", *SHORT, "eval.video=false", "--out", "run")
    assert not (tmp_path / "run/video.mp4").exists()
    assert_moving(result("eval", "run", "--video")["video"])
    assert "pendulum.xml" in (tmp_path / "run/run.json").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"run"}


def test_list_shows_presets_algorithms_and_parameters():
    listed = result("list")
    assert "arm-reach" in listed["presets"] and "ppo" in listed["algorithms"]
    assert listed["environments"]["rollyard/ArmReach-v0"]["gravity"]["nominal"] == {"all": 9.81}
    assert "thigh=" in command("list", "Hopper-v5").stdout


@pytest.mark.parametrize(
    "arguments",
    [["train", "arm-reach", "randomize.mass.scale=[1,2]"], ["eval", "absent"], ["train", "a.yaml"]],
)
def test_a_mistake_is_one_line_and_status_2(arguments):
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("key", [None, "k" * 40], ids=["no login", "no server"])
def test_on_a_terminal_there_is_a_bar_and_wandb_neither_asks_nor_stops_training(tmp_path, key):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
    env = HEADLESS | {
        "HOME": str(tmp_path),
        "WANDB_BASE_URL": url,
        "TERM": "xterm",
        "COLUMNS": "120",
    }
    env |= {"WANDB_API_KEY": key} if key else {}
    screen, terminal = pty.openpty()
    file = experiment_file(tmp_path, wandb={"project": "lab"})
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen([*ROLLYARD, "train", file, "--out", "run"], env=env, **streams)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(screen, 4096)
    assert process.wait() == 0, shown
    assert b"100%" in shown and b"1,024 steps" in shown and b"W&B stays offline" in shown
    assert sum(record.HasField("history") for record in wandb_records("run")) == 4
