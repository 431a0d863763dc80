"""A cluster of test hosts with private storage. The tests share it, and run in this order."""

import sys
from contextlib import suppress
from pathlib import Path

import hosts
import pytest
from lab import BUCKET, ENDLESS, SWEEP, TARGET, Lab, refused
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
    print(shared.logs())


def test_a_client_without_the_token_can_do_nothing(lab):
    assert [name for name, is_refused in lab.without_token().items() if not is_refused] == []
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
    assert host.processes() == []


def test_a_mixed_job_with_the_users_own_files_trains_to_its_target(lab):
    # However fast the machine is, the robot gets the time to take part.
    keys = [f"robots=[{lab.rig.name}]", "env_args.pause=0.008"]
    job = lab.submit(*keys, f"stop={{score: {TARGET}, steps: 2e5}}")
    with lab.attended():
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
    lab.rig.arm()
    lab.submit(*ENDLESS, f"robots=[{lab.rig.name}]", "--out", BUCKET)
    folder = lab.folder_of("endless")
    lab.await_row(folder, lambda row: row["workers"] == 2)
    lab.await_driven()
    assert BUCKET in lab.status()["robots"][0]["leased_to"]

    assert lab.seconds_to_safety(lab.arm.cut) < 2
    lab.arm.mend()
    lab.await_rejoined(folder)

    assert [row for row in lab.node_faults(folder) if row["pause"] > 10] == []
    assert rows(folder)[-1]["dropped_steps"] > 0
    lab.late.kill()

    run, facts = lab.lose_head()
    safe, saved, resumed, recorded, uploaded, learned = facts.values()
    assert safe < 2 and resumed == saved > 0 and learned == recorded > uploaded
    history = run.metrics()
    assert run.last_session()["host"] == "second"
    assert [row["updates"] for row in history] == list(range(1, len(history) + 1))
    assert run.checkpoints.last(("counters",))["counters"]["updates"] == len(history)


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
    assert {host.name: sent for host in lab.hosts[1:] if (sent := host.stray_packets())} == {}


def test_down_ends_only_what_was_started(lab):
    lab.head.start(sys.executable, "-c", "import time; time.sleep(600)", "raylet")
    for host in (lab.arm, lab.head):
        assert host.rollyard("cluster", "down")["address"] == lab.address

    def left(host):
        return [p.cmdline()[-1] for p in host.processes()]

    wait_for(lambda: (left(lab.head), left(lab.arm)) == (["raylet"], []))
    assert lab.rig.status() and lab.head.rollyard("cluster", "down")["address"] is None
