"""What jobs are made of, without a cluster: parcels, mirrored run folders, and the examples."""

import io
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
from rollyard.cli.main import app
from rollyard.cli.stop import stop_robots
from rollyard.cluster import evaluate, job_folder, jobs, machines, parcel, resume, train
from rollyard.cluster.auth import install_token, node_environment, on_probation
from rollyard.cluster.identification import _simulate
from rollyard.cluster.parcel import Files, identity
from rollyard.envs.recipe import EnvRecipe
from rollyard.tracking import mirror
from rollyard.tracking.errors import BusyError, StorageError, UserError
from rollyard.tracking.files import read_yaml
from rollyard.tracking.run import Run
from rollyard.tracking.storage import FolderStore, as_url
from support import ROOT, experiment, rows
from typer.testing import CliRunner

EXAMPLES = ROOT / "examples/clusters"


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def carried(**keys):
    packed = Files({"directory": str(Path("project").resolve()), **keys}).parcel
    names = ZipFile(io.BytesIO(packed.archive)).namelist()
    return {name for name in names if not name.endswith(".keep")}, packed


def test_a_parcel_holds_what_the_experiment_needs_and_nothing_private():
    run = ["run.json", "experiment.yaml", "checkpoints/step-1", "checkpoints/step-2", "wandb/log"]
    others = [".env", ".git/config", "venv/pyvenv.cfg", "__pycache__/a", "videos/a.mp4"]
    write(*(f"project/{name}" for name in ["task.py", "meshes/a.stl", *others]), "shared/arm.urdf")
    write(*(f"project/runs/{folder}/{name}" for folder in ("old", "base") for name in run))
    Path("project/.rollyardignore").write_text("# large\nvideos/\n")
    assert carried(env="Pendulum-v1")[0] == set()
    assert carried(env="task:make")[0] == {"task.py", "meshes/a.stl"}
    assert carried(env="Pendulum-v1", prior={"base": "runs/base"})[0] == {
        f"runs/base/{name}" for name in ("run.json", "experiment.yaml", "checkpoints/step-2")
    }
    for path in ("../shared/arm.urdf", str(Path("shared/arm.urdf").resolve())):
        _, packed = carried(env="task:make", env_args={"urdf": path, "logs": "/var"})
        moved = packed.relocated({"urdf": path, "logs": "/var"})
        directory = packed.unpack(Path("elsewhere"))
        assert (directory / moved["urdf"]).read_text() == "shared/arm.urdf"
        assert moved == {"urdf": "../shared/arm.urdf", "logs": "/var"}


def test_a_copy_of_the_token_does_not_travel(caplog):
    token = Path(node_environment(create=True)["RAY_AUTH_TOKEN_PATH"]).read_text()
    write("project/task.py")
    Path("project/join.sh").write_text(f"export RAY_AUTH_TOKEN={token}\n")
    assert carried(env="task:make")[0] == {"task.py"}
    assert "join.sh holds the cluster's token" in caplog.text and token not in caplog.text


def test_too_large_a_parcel_is_refused_with_its_largest_file(monkeypatch):
    write("project/task.py", "project/a-rather-long-name.stl")
    monkeypatch.setattr(parcel, "LARGEST", 30)
    with pytest.raises(UserError, match=r"largest are \S*a-rather-long-name.*rollyardignore"):
        carried(env="task:make")


class Flaky(FolderStore):
    """Fails from a set write on, as when the machine or the link dies."""

    writes = 10**9

    def put(self, name, data):
        self.writes -= name != mirror.WRITER
        if self.writes < 0 and name != mirror.WRITER:
            raise StorageError("the link is down")
        super().put(name, data)


def test_an_upload_that_is_cut_off_anywhere_leaves_a_run_that_resumes(monkeypatch):
    monkeypatch.setattr(mirror, "PUSH_SECONDS", 1e6)
    data = experiment(algorithm={"name": "ars"}, checkpoints={"seconds": 0, "keep": 1})
    early = train(data, {"stop": {"updates": 1}}, out="early").run
    late = shutil.copytree(early, "late")
    resume(late, {"stop.updates": 2})
    for allowed in range(5):
        store = Flaky(bucket := shutil.copytree(early, Path(f"bucket-{allowed}")))
        store.writes = allowed
        with (
            pytest.raises(StorageError, match="whole run is in"),
            Run(f"head-{allowed}", store).locked(),
        ):
            shutil.rmtree(f"head-{allowed}/checkpoints")
            shutil.copytree(late, f"head-{allowed}", dirs_exist_ok=True)
        saved = Run(bucket).checkpoints.last(("counters",))["counters"]["updates"]
        assert len(rows(bucket)) >= saved >= 1
    # The machine that has the newer state does not lose it to the store's older one.
    store.writes = 10**9
    with Run("head-4", store).locked():
        pass
    assert rows(bucket) == rows(late) and len(Run(bucket).checkpoints.newest_first()) == 1


def test_work_that_never_reached_the_store_is_not_lost(monkeypatch):
    monkeypatch.setattr(mirror, "PUSH_SECONDS", 1e6)
    store = Flaky(Path("bucket"))

    def session(machine, text, writes=10**9):
        store.writes = writes
        with suppress(StorageError), (run := Run(machine, store)).locked():
            run.begin_session({}, {"text": text})
            (run.path / "robot.jsonl").write_text(text)
        store.writes = 10**9

    session("first", "one", writes=0)
    assert store.listing() == {}
    with Run("first", store).locked():
        assert Path("first/robot.jsonl").read_text() == "one"
    session("first", "two", writes=0)
    session("second", "three")
    with Run("first", store).locked():
        assert Path("first/robot.jsonl").read_text() == "three"
    (aside,) = Path().glob("first-unsent-*/robot.jsonl")
    assert aside.read_text() == "two" and store.get("robot.jsonl") == b"three"


def test_what_is_added_to_a_copy_outlasts_the_next_pull():
    store = FolderStore(Path("bucket"))
    with (run := Run("copy", store)).locked():
        run.begin_session({}, {})
    write("copy/robots/eval.jsonl", "copy/adversary.json", "copy/checkpoints/step-1")
    with Run("copy", store).locked():
        pass
    assert {"robots/eval.jsonl", "adversary.json"} < store.listing().keys()
    assert not Path("copy/checkpoints/step-1").exists()
    # A run that is removed from the store makes room for another, and keeps its recordings.
    shutil.rmtree("bucket")
    with Run("copy", store).locked():
        assert FolderStore(Path("copy")).listing() == {}
    assert len(list(Path().glob("copy-unsent-*/robots/eval.jsonl"))) == 1


@pytest.fixture
def sent(monkeypatch):
    """Jobs go no further than their package, which is unpacked into `job`."""

    def send(job, scratch, location, changes, address):
        shutil.rmtree("job", ignore_errors=True)
        ZipFile(job_folder.package(job, scratch, location, changes)).extractall("job")
        return {"id": job, "status": "PENDING"}

    monkeypatch.setattr(jobs, "_send", send)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return Path("job").resolve()


def test_a_job_is_checked_before_it_leaves_and_its_id_leads_to_its_run(sent, tmp_path):
    run = train(experiment(algorithm={"name": "ars"}, stop={"updates": 1}), out="run").run
    words = ["job", "submit", "run/experiment.yaml", "workers=1", "--address", "127.0.0.1:1"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert (sent / "run/experiment.yaml").exists() and not (sent / "run/sweep.json").exists()
    for where, mistake in ((run, "stop.stepz"), (run, "policy.hidden"), ("s3://a/b", "stoop")):
        with pytest.raises(UserError, match=mistake.partition(".")[0]):
            jobs.resume(where, {mistake: [3]}, address="127.0.0.1:1")
    Path("arm.yaml").write_text("{name: arm-7, model: so101, port: tty}")
    changes = ["robots=[arm.yaml]", "workers=1"]
    job = jobs.resume(run, changes, out=tmp_path / "there", address="127.0.0.1:1")
    os.chdir(sent)
    assert job_folder.receive()[:2] == (tmp_path / "there", {"robots": ["arm-7"], "workers": 1})
    assert job_folder.place_on_head(job["id"]) == tmp_path / "there"


@pytest.mark.parametrize(
    ("own", "other", "device", "pinned", "learner"),
    [
        ({"GPU": 1}, {"CPU": 4}, "auto", False, {"CPU": 1}),
        ({"GPU": 1}, {"CPU": 4}, "cuda", False, {"GPU": 0.5}),
        ({}, {"CPU": 4, "GPU": 2}, "auto", False, {"CPU": 1, "GPU": 1}),
        ({}, {"CPU": 4, "GPU": 2}, "auto", True, {"node:here": 0.001}),
    ],
)
def test_a_trial_reserves_only_what_some_node_has(own, other, device, pinned, learner, monkeypatch):
    from rollyard.tuning.on_tune import ray, reserve

    nodes = [{"Alive": True, "Resources": r} for r in (own | {"node:here": 1}, other)]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    monkeypatch.setattr(ray, "cluster_resources", lambda: own | other)
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "here")
    reserved, at_once = reserve([SimpleNamespace(workers=1, threads=1, device=device)], pinned)
    assert (reserved.bundles, at_once) == ([learner, {"CPU": 1}], 2)


def test_identification_takes_the_users_files_along():
    write("project/arm.urdf")
    files = Files({"directory": str(Path("project").resolve()), "env_args": {"arm": "arm.urdf"}})
    parcel, seen = files.parcel, identity(files.directory)
    shutil.rmtree("project")

    @dataclass
    class Reader:
        recipe: EnvRecipe

        def __call__(self, share):
            return (self.recipe.directory / share).read_text()

    playback = Reader(EnvRecipe("task:make", directory=files.directory))
    assert _simulate(playback, "arm.urdf", seen, None) is None
    assert _simulate(playback, "arm.urdf", seen, parcel) == "project/arm.urdf"


def test_a_stop_that_reaches_no_robot_fails(capsys):
    with pytest.raises(SystemExit, match="1"):
        stop_robots(["arm-1"], False)
    assert "NOT stopped" in capsys.readouterr().err


def test_an_offline_run_resumes_with_each_row_once():
    prior = {"expert": "random", "episodes": 4}
    data = experiment(algorithm={"name": "bc", "gradient_steps": 2}, prior=prior)
    run = Run(train(data, {"stop": {"updates": 2}}, out="run").run)
    (checkpoint,) = run.checkpoints.newest_first()
    early, kept = checkpoint.read_bytes(), rows("run")
    resume("run", {"stop.updates": 4})
    checkpoint.write_bytes(early)
    resume("run", {"stop.updates": 5})
    assert [(r["env_steps"], r["updates"]) for r in rows("run")] == [(0, n) for n in range(1, 6)]
    assert rows("run")[:2] == kept

    # Its checkpoints all have one name, and none may reach a store before its rows.
    class Overtaken(FolderStore):
        def put(self, name, data):
            super().put(name, data)
            if name == "metrics.jsonl":
                checkpoint.write_bytes(early + b" ")

    store = Overtaken(Path("bucket"))
    mirror.Mirror(run.path, store, "bucket").push()
    assert "metrics.jsonl" in store.listing() and not Run("bucket").checkpoints.newest_first()


def test_a_checkpoint_from_a_trial_with_larger_batches_keeps_the_rows_before_it():
    (run := Run("run")).path.mkdir()
    for update in range(1, 10):
        run.log({"env_steps": 100 * update, "updates": update})
    run.rewind(850, 2)
    assert len(run.metrics()) == 8


def test_one_machine_at_a_time_writes_to_a_store(monkeypatch):
    monkeypatch.setattr(mirror, "BEAT_SECONDS", 0.05)
    store, first = FolderStore(Path("bucket")), None
    with pytest.raises(BusyError, match="taken over"), (first := Run("first", store)).locked():
        with pytest.raises(BusyError, match="is being trained on"), Run("second", store).locked():
            pass
        # The first one hangs for so long that another takes over.
        with monkeypatch.context() as patch:
            patch.setattr(first._mirror, "_ticket", "an old ticket")
            first.record_file.write_text("{}")
            assert not first.upload()
    assert store.listing() == {}


def test_a_run_lives_in_a_bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    try:
        (client := boto3.client("s3", region_name="us-east-1")).create_bucket(Bucket="lab")
        data, url = experiment(algorithm={"name": "ars"}, stop={"updates": 2}), "s3://lab/a/run"
        assert train(data, out=Path(url)).url == url
        for taken, message in ((url, "already holds a run"), ("s3://lab/a", "holds no run")):
            with pytest.raises(UserError, match=message):
                train(data, out=taken)
        with pytest.raises(StorageError, match="s3://missing/run"):
            train(data, out="s3://missing/run")
        monkeypatch.setenv("HOME", str(Path("another machine").resolve()))
        resume(url, {"stop.updates": 4})
        body = client.get_object(Bucket="lab", Key="a/run/metrics.jsonl")["Body"].read()
        assert [json.loads(line)["updates"] for line in body.splitlines()] == [1, 2, 3, 4]
        assert evaluate(url) == evaluate(jobs.fetch(url, out="copy"))
        resume("copy", {"stop.updates": 5})
        with pytest.raises(UserError, match="trained here since"):
            jobs.fetch(url, out="copy")
    finally:
        server.stop()


def test_mistakes_are_refused_before_anything_starts():
    for location in ("gs://bucket/run", "s3://bucket", "s3://key:secret@bucket/run", "s3://b/../c"):
        with pytest.raises(UserError, match="s3://BUCKET/FOLDER"):
            as_url(location)
    for call, message in (
        (lambda: machines.up("127.0.0.1", cpus=-1), "--cpus"),
        (lambda: machines.up("127.0.0.1", port=70000), "--port"),
        (lambda: machines.join("head"), "HOST:PORT"),
        (lambda: machines.join("127.0.0.1:1", robots=["emulated:so101"]), "--robot"),
        (machines.status, "in no cluster"),
        (lambda: jobs.submit(experiment(), out="here", address="127.0.0.1:1"), "--out"),
        (lambda: jobs.submit(experiment(envz=1), address="127.0.0.1:1"), "envz"),
    ):
        with pytest.raises(UserError, match=message):
            call()
    assert machines.down() == {"address": None, "stopped_jobs": []}


def test_nodes_get_the_token_from_a_private_file_whatever_the_shell_says(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    path = Path(node_environment(create=True)["RAY_AUTH_TOKEN_PATH"])
    made = path.read_text()
    Path("given").write_text("from-the-head\n")
    with pytest.raises(UserError), on_probation():
        install_token("given")
        raise UserError("the head refuses it")
    assert path.read_text() == made
    monkeypatch.setenv("RAY_AUTH_TOKEN", "stale")
    install_token("given")
    node_environment(create=False)
    assert path.read_text() == "from-the-head"
    assert path.with_name("auth_token.previous").read_text() == made and len(made) == 64
    monkeypatch.setenv("RAY_AUTH_TOKEN", "from-the-shell")
    variables = node_environment(create=False)
    assert variables["RAY_AUTH_MODE"] == "token" and "from-the-shell" not in variables.values()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("from-the-shell", 0o600)


def test_the_examples_fit_their_schemas():
    import jsonschema
    import ray.autoscaler
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr as as_ray_reads_it,
    )

    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    jsonschema.validate(read_yaml(EXAMPLES / "launcher.yaml"), schema)
    cluster = read_yaml(EXAMPLES / "kuberay.yaml")
    cluster["metadata"]["namespace"] = "default"
    jsonschema.validate(derived := as_ray_reads_it(cluster), schema)
    assert derived["available_node_types"]["simulators"]["resources"]["CPU"] == 8
    assert cluster["spec"]["rayVersion"] == ray.__version__
    subprocess.run(["bash", "-n", EXAMPLES / "slurm.sh"], check=True)
