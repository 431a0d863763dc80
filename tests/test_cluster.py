"""A cluster of test hosts with private storage. The tests share it, and run in this order."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import hosts
import pytest
from lab import ENDLESS, PATIENCE, SWEEP, TARGET, Lab
from rollyard.envs.recording import load_recording
from rollyard.tracking.run import Run
from support import rows, wait_for

pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def shared():
    if reason := hosts.unavailable():
        pytest.skip(reason)
    with Lab() as lab:
        yield lab


@pytest.fixture
def lab(shared, _away_from_real_robots, monkeypatch):
    monkeypatch.setenv("ROLLYARD_RUNTIME_DIR", str(shared.arm.guards))
    yield shared
    monkeypatch.undo()


def refused(done, message):
    return done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_client_without_the_token_can_do_nothing(lab):
    stranger, robot = lab.host("stranger"), f"robots=[{lab.rig.name}]"
    assert refused(stranger.attempt("cluster", "join", lab.address), "wants its token")
    # Neither another token nor switching authentication off is of any use.
    for variables, words in (
        ({}, ["job", "submit", "pendulum-td3", "--address", lab.up["job_address"]]),
        (
            {"RAY_AUTH_TOKEN": "other"},
            ["job", "submit", "arm-mixed", robot, "--address", lab.address],
        ),
        ({"RAY_AUTH_MODE": "disabled"}, ["train", "arm-mixed", robot, "--address", lab.address]),
    ):
        done = stranger.attempt(*words, env=variables)
        assert refused(done, "wants its token"), done.stderr
    status = lab.status()
    assert status["jobs"] == [] and lab.rig.events(kinds=["goal"])[1:] == []
    assert sorted(node["host"] for node in status["nodes"]) == ["head", "robot", "sim"]
    assert status["resources"]["cpus"] == 2
    assert [(r["host"], r["state"]) for r in status["robots"]] == [("robot", "armed and free")]


def test_a_node_with_other_versions_is_refused(lab):
    host = lab.host("stale")
    (host.home / "onnx-0.1.dist-info").mkdir()
    (host.home / "onnx-0.1.dist-info/METADATA").write_text("Name: onnx\nVersion: 0.1\n")
    hosts.give_token(lab.head, host)
    path = ":".join(filter(None, [host.env["HOME"], host.env.get("PYTHONPATH")]))
    done = host.attempt("cluster", "join", lab.address, env={"PYTHONPATH": path})
    assert refused(done, "onnx 0.1 instead of"), done.stderr
    assert [p for p in host.processes() if p.name() != "sleep" and p.status() != "zombie"] == []


def test_a_mixed_job_with_the_users_own_files_trains_to_its_target(lab):
    job = lab.submit(f"robots=[{lab.rig.name}]", f"stop={{score: {TARGET}, steps: 2e5}}")
    assert "Reached stop.score" in lab.await_success(job)
    fetched = lab.fetch(job)
    last = rows(fetched)[-1]
    assert last["workers"] == 2 and last["robot_steps"] > 0
    assert (fetched / "policy.onnx").exists() and lab.spool() == []
    lab.remove_project()
    scores = lab.laptop.rollyard("eval", f"runs/{job}", "--episodes", 20)
    lab.write_project()
    assert scores["return_mean"] > 1.4 * TARGET


def test_a_sweep_spreads_over_the_nodes(lab):
    job = lab.submit(*SWEEP)
    lab.await_success(job)
    fetched = lab.fetch(job)
    trials = [Run.open(path) for path in fetched.glob("trials/*")]
    assert len(trials) == 6
    assert {s["host"] for run in trials for s in run.record()["sessions"]} == {"head", "sim"}
    for run in trials:
        assert [row["updates"] for row in run.metrics()] == list(range(1, len(run.metrics()) + 1))
        assert "directory: ../../files\n" in run.experiment_file.read_text()
    assert "directory: files\n" in (fetched / "best.yaml").read_text()


def test_a_run_outlives_its_nodes_and_its_head(lab):
    lab.start_s3()
    job = lab.submit(*ENDLESS, f"robots=[{lab.rig.name}]", "--out", "s3://runs/endless")
    folder = lab.folder_of("endless")
    lab.await_row(folder, lambda row: row["workers"] == 2)
    lab.await_driven()
    assert "s3://runs/endless" in lab.status()["robots"][0]["leased_to"]

    lab.sim.freeze()
    assert lab.await_row(folder, lambda row: row["workers"] == 1)["dropped_steps"] > 0
    lab.sim.kill()
    lab.join(late := lab.host("late"))
    lab.await_row(folder, lambda row: row["workers"] == 2)
    late.kill()
    lab.await_row(folder, lambda row: row["workers"] == 1)

    lab.await_driven()
    since = time.monotonic()
    lab.arm.cut()
    assert lab.rig.seconds_to_safety(since) < 2
    saved = Run(folder).checkpoints.last(("counters",))["counters"]["updates"]
    lab.new_head()
    lab.arm.mend()
    (spooled,) = lab.spool()
    recording = spooled.read_bytes()
    assert len(recording) > (folder / "robots" / spooled.name).stat().st_size

    # The robot's node finds the new head by itself. Arming is for a person.
    wait_for(lambda: not lab.rig.status()["leased_to"], PATIENCE)
    lab.rig.arm()
    log = next(lab.arm.home.glob(".local/state/rollyard/*.log"))
    wait_for(
        lambda: log.read_text().endswith("armed and free\n") and lab.status()["robots"], PATIENCE
    )
    job = lab.job("resume", "s3://runs/endless")["id"]
    steps = load_recording(spooled).steps
    lab.await_row(lab.folder_of("endless"), lambda row: row["robot_steps"] >= steps)
    assert lab.job("stop", job)["status"] == "STOPPED"

    fetched = lab.fetch("s3://runs/endless")
    history, (_, second) = rows(fetched), Run(fetched).record()["sessions"]
    assert (fetched / "robots" / spooled.name).read_bytes() == recording
    assert second["host"] == "second" and second["env_steps"] > 0 and saved > 0
    assert [row["updates"] for row in history] == list(range(1, len(history) + 1))
    assert Run(fetched).checkpoints.last(("counters",))["counters"]["updates"] == len(history)


def test_the_token_is_in_no_log_and_nothing_calls_out(lab):
    token = lab.token.encode()
    for host in lab.hosts:
        for path in host.disk.rglob("*"):
            if path.is_file() and not path.is_symlink() and path.name != "auth_token":
                assert token not in path.read_bytes(), path
        if host.alive:
            for process in host.processes():
                for part in ("cmdline", "environ"):
                    with suppress(OSError):
                        assert token not in Path(f"/proc/{process.pid}/{part}").read_bytes()
    assert [host.stray_packets() for host in (lab.head, lab.arm)] == [0, 0]


def test_down_ends_only_what_was_started(lab):
    lab.head.start(sys.executable, "-c", "import time; time.sleep(600)", "raylet")
    for host in (lab.arm, lab.head):
        assert host.rollyard("cluster", "down")["address"] == lab.address

    def left(host):
        return [p.cmdline()[-1] for p in host.processes() if p.name() != "sleep"]

    wait_for(lambda: (left(lab.head), left(lab.arm)) == (["raylet"], []))
    assert lab.rig.status() and lab.head.rollyard("cluster", "down")["address"] is None
